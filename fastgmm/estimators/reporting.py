"""Telling the user what was wrong with a fit."""

import warnings

from sklearn.exceptions import ConvergenceWarning

from fastgmm.fitting.finishing import Fit


class DegenerateComponentWarning(ConvergenceWarning):
    """A fit has starved, collapsed or rank-deficient components."""


def warn_about(fit: Fit, stopped: bool, stacklevel: int) -> None:
    """Give at most one warning for a fit's convergence, and one for its components."""
    if fit.history and not (fit.converged or stopped):
        warnings.warn(
            "Best performing initialization did not converge. Try different init parameters, or "
            "increase max_iter, tol, or check for degenerate data.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )
    warn_about_components(fit, stacklevel + 1, known={})


def warn_about_components(fit: Fit, stacklevel: int, known: dict[int, str]) -> None:
    """Warn about a fit's degenerate components, unless all were ``known`` to be so before."""
    if fit.degenerate.items() <= known.items():
        return
    explanations = {
        "starved": "no rows, so mean and covariance are kept",
        "collapsed": "about one value in some column, whose variance is at the floor",
        "rank-deficient": "too few rows or dependent columns, so some direction is at the floor",
    }
    parts = []
    for reason, explanation in explanations.items():
        if found := [str(k) for k, own in fit.degenerate.items() if own == reason]:
            listed = ", ".join(found[:8]) + (
                f" and {len(found) - 8} more" if len(found) > 8 else ""
            )
            parts.append(f"component {listed}: {reason} ({explanation})")
    message = f"Degenerate fit; {'; '.join(parts)}. See degenerate_components_."
    warnings.warn(message, DegenerateComponentWarning, stacklevel=stacklevel)
