"""Finding the components that their rows do not determine."""

from typing import NamedTuple

import numpy as np

from fastgmm.models.floor import Floor
from fastgmm.models.forms import diagonals
from fastgmm.models.statistics import Statistics

_COLLAPSED = 0.25  # of the floor: a variance below this is that of about one value


class Degeneracy(NamedTuple):
    """What is wrong with one component."""

    reason: str  # "starved", "collapsed" or "rank-deficient"
    columns: tuple[int, ...] = ()  # those that collapsed, or that depend on the ones before them


def diagnose(statistics: Statistics, floor: Floor, starved: float) -> list[dict[int, Degeneracy]]:
    """Return the degenerate components of each model, judged before any floor or shrinkage."""
    form, (n_models, k, d) = statistics.form, statistics.means.shape
    own = form.project(statistics.scatters) / np.maximum(statistics.masses, 1e-300)[..., None, None]
    # A missing value brings the model's own variance with it, which is the floor.
    shares = 1 - (1 - _COLLAPSED) * (np.ones(d) if floor.seen is None else floor.seen)
    own = own / form.outer(np.sqrt(shares))
    own = np.ascontiguousarray(np.broadcast_to(own, statistics.scatters.shape))
    least, is_breached, above = floor.at(statistics.means, own)
    factors, is_definite = form.factorise(above) if form.correlated else (own, True)
    is_starved = statistics.counts <= starved * statistics.row_weight
    found: list[dict[int, Degeneracy]] = [{} for _ in range(n_models)]
    if is_definite and not (is_breached or is_starved.any()):
        return found
    collapsed = diagonals(own) < (least.min(axis=1, keepdims=True) if form.shared else least)
    collapsed = np.broadcast_to(collapsed, (n_models, k, d))
    dependent = np.broadcast_to(np.isnan(diagonals(factors)), (n_models, k, d))
    for b, c in np.argwhere(is_starved | (collapsed | dependent).any(axis=2)).tolist():
        if is_starved[b, c]:
            found[b][c] = Degeneracy("starved")
        elif collapsed[b, c].any():
            found[b][c] = Degeneracy("collapsed", tuple(np.flatnonzero(collapsed[b, c]).tolist()))
        else:
            found[b][c] = Degeneracy("rank-deficient", (int(dependent[b, c].argmax()),))
    return found
