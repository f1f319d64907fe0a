"""How a fit came about: the choice of K, and the course of EM."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastgmm.estimators.bayesian_gaussian_mixture import BayesianGaussianMixture
from fastgmm.plot.axes import given_or_new

_LINEAR_BELOW = 10  # a difference in BIC that is commonly taken as decisive


def criterion(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how far each candidate of a `GaussianMixtureIC` is behind the winner, against K."""
    if not hasattr(model, "results_"):
        raise ValueError("The model was not chosen among several, so it has no criterion to draw.")
    results, ax = model.results_, given_or_new(ax)
    sizes, families = results["n_components"], results["covariance_type"]
    scores = results[model.criterion]
    behind = np.where(np.isfinite(scores), scores - scores[model.best_index_], np.nan)
    for family in dict.fromkeys(families):
        own = np.flatnonzero(families == family)
        own = own[sizes[own].argsort()]
        (line,) = ax.plot(sizes[own], behind[own], marker="o", markersize=5, label=family)
        estimated = own[results["status"][own] == "dropped"]
        ax.scatter(sizes[estimated], behind[estimated], 25, "white", ec=line.get_color(), zorder=3)
    k, family = sizes[model.best_index_], families[model.best_index_]
    ax.scatter(k, 0, 170, fc="none", ec="black", label=f"chosen: {family}, K={k}")
    # Poor candidates are behind by thousands, and the interesting ones by a few.
    ax.set_yscale("symlog", linthresh=_LINEAR_BELOW)
    ax.set_ylim(bottom=min(1.5 * np.nanmin(behind), 0) - 1)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="components", ylabel=f"{model.criterion.upper()} above the chosen model's")
    ax.grid(alpha=0.3)
    ax.legend(frameon=False, fontsize="small")
    return ax


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the rise of the log-likelihood, or the Bayesian bound, over the passes on all rows."""
    if not len(history := getattr(model, "lower_bounds_", [])):
        raise ValueError("The model has no iterations of EM to draw.")
    ax = given_or_new(ax)
    # After the search, the values differ only in late digits, which no axis could show.
    gains = np.subtract(history, history[0])
    ax.plot(np.arange(1, len(gains) + 1), gains, marker="o" if len(gains) <= 60 else "")
    is_bayesian = isinstance(model, BayesianGaussianMixture)
    ax.set(
        xlabel="iteration on all rows",
        ylabel=f"gain in {'lower bound' if is_bayesian else 'log-likelihood per row'}",
        title=f"{'converged' if model.converged_ else 'not converged'}, at {history[-1]:.7g}",
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(alpha=0.3)
    return ax
