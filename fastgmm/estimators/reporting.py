"""Telling the user what was wrong with a fit, and what to do about it."""

import warnings
from collections.abc import Mapping

from sklearn.exceptions import ConvergenceWarning

from fastgmm.em.fit import Fit
from fastgmm.io.base import abridge
from fastgmm.models.degeneracy import Degeneracy

_MOST_FAULTS = 4  # that one warning spells out
_ADVICE = {
    "starved": "A starved component keeps its mean and covariance; use fewer, unless its rows will "
    "come back.",
    "collapsed": "If such a value is a constant, a flag, or a code for a missing value, drop the "
    "column or those rows. If it is a true point mass or an outlier, the fit is right.",
    "rank-deficient": "Drop columns that follow from others; with too few rows, use fewer "
    "components or covariance_type='diag'.",
}


class DegenerateComponentWarning(ConvergenceWarning):
    """A fit has starved, collapsed or rank-deficient components."""


def warn_about_convergence(fit: Fit, was_stopped: bool, stacklevel: int) -> None:
    """Warn if EM ran out of iterations."""
    if fit.history and not (fit.converged or was_stopped):
        warnings.warn(
            "Best performing initialization did not converge. Try different init parameters, or "
            "increase max_iter, tol, or check for degenerate data.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )


def collapsed_value(mean: float, variance: float) -> str:
    """Show the value that a component sits on, without what leaks in from the rows beside 0."""
    return f"{0.0 if abs(mean) < variance**0.5 / 4 else mean:.6g}"


def _describe(fit: Fit, k: int, names: list[str] | None) -> str:
    (reason, columns), means = fit.degenerate[k], fit.mixture.means[0, k]

    def name(j: int) -> str:
        return f"column {j if names is None else repr(names[j])}"

    if reason == "starved":
        return "starved (it has no rows)"
    if reason == "collapsed":
        variances = fit.mixture.variances[0, k]
        values = (f"{name(j)} = {collapsed_value(means[j], variances[j])}" for j in columns)
        return f"collapsed (on {abridge(values)})" if columns else reason
    return (
        f"{reason} (in its rows, {name(columns[0])} follows from those before it)"
        if columns
        else reason
    )


def warn_about_components(
    fit: Fit,
    names: list[str] | None,
    stacklevel: int,
    known: Mapping[int, Degeneracy] | None = None,
) -> None:
    """Warn about a fit's degenerate components, unless all were ``known`` to be so before."""
    reasons = {k: found.reason for k, found in fit.degenerate.items()}
    if reasons.items() <= {k: found.reason for k, found in (known or {}).items()}.items():
        return
    faults: dict[str, list[str]] = {}
    for k in reasons:
        faults.setdefault(_describe(fit, k, names), []).append(str(k))
    parts = [f"component {abridge(found)}: {fault}" for fault, found in faults.items()]
    if len(parts) > _MOST_FAULTS:
        parts[_MOST_FAULTS:] = ["and more"]
    advice = " ".join(text for reason, text in _ADVICE.items() if reason in reasons.values())
    message = f"Degenerate fit; {'; '.join(parts)}. {advice} See degenerate_components_."
    warnings.warn(message, DegenerateComponentWarning, stacklevel=stacklevel)
