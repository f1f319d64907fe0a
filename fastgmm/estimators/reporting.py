"""Telling the user how a fit is going, and what was wrong with it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastgmm.data.table import Table
from fastgmm.estimators import checks
from fastgmm.fitting.finishing import Fit
from fastgmm.fitting.progress import Monitor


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
    if parts:
        message = f"Degenerate fit; {'; '.join(parts)}. See degenerate_components_."
        warnings.warn(message, DegenerateComponentWarning, stacklevel=stacklevel)


@contextmanager
def monitoring(table: Table, callback: Any, verbose: Any, interval: Any = 10) -> Iterator[Monitor]:
    """Check the progress parameters, and follow a fit on ``table``."""
    if callback is not None and not callable(callback):
        raise checks.refuse("callback", callback, "None or callable")
    level = int(verbose) if isinstance(verbose, np.bool_) else checks.integer("verbose", verbose, 0)
    monitor = Monitor(callback, level, checks.integer("verbose_interval", interval, 1))
    if level:
        table.on_wave = lambda done: monitor.show_pass(done / table.n_rows)
    try:
        yield monitor
    finally:
        table.on_wave = None
        monitor.close()
