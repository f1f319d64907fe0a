"""Information criteria. Lower is better."""

import math

CRITERIA = ("bic", "icl", "aic")


def information_criterion(
    name: str, log_likelihood: float, entropy: float, n_parameters: int, n_rows: float
) -> float:
    """Return one of `CRITERIA`, from a fit's total log-likelihood and responsibility entropy."""
    per_parameter = 2.0 if name == "aic" else math.log(n_rows)
    return (
        -2 * log_likelihood + per_parameter * n_parameters + (2 * entropy if name == "icl" else 0)
    )
