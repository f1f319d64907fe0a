"""Choosing the number of components and the family by an information criterion.

All candidates are searched on the same growing samples. After each, those that are clearly beaten
are dropped, and the rest are finished on all rows. If those hold outliers or rare clusters, which
can favour any K and family, all candidates are judged again on samples that include them.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import likelihood_and_entropy
from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.fitting.criteria import information_criterion
from fastgmm.fitting.finishing import Fit, collapse_penalty
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.samples import pool_size, sample_sizes, sample_with
from fastgmm.fitting.search import Search
from fastgmm.fitting.settings import Settings
from fastgmm.fitting.solver import finish_search
from fastgmm.model.mixture import Mixture, SingularCovarianceError

_ROWS_PER_PARAMETER = 4  # of the richest candidate, in the first sample
_RARE_ROWS = 30  # a component with fewer in the first sample may be covering several clusters
_SCREENING_EFFORT = 0.1  # of a single fit's
# A fit to n rows overfits by about this many nats a parameter: at least, and at most. Regular
# models give one half; a component too many can give more.
_OVERFIT = 0.5, 2.0


class Candidate:
    """One K and family, with its latest figures. They are means per row, over ``n_rows`` rows."""

    def __init__(self, source: Source, search: Search, criterion: str) -> None:
        self._source, self.search, self._criterion = source, search, criterion
        self.family, self.k = search.settings.family, search.settings.n_components
        self.n_parameters = self.family.n_parameters(self.k, source.n_features)
        self.likelihood, self.entropy, self.penalty, self.n_rows = math.nan, math.nan, 0.0, 0
        self.status = "dropped"
        self.fit: Fit | None = None
        self.saw_outliers = False

    def _measure(self, rows: Source, mixture: Mixture, penalty: float) -> None:
        totals = likelihood_and_entropy(rows, mixture.densities(), rows.dtype)
        self.likelihood, self.entropy = (total / rows.total_weight for total in totals)
        self.penalty, self.n_rows = penalty, rows.n_weighted

    def measure_on_sample(self) -> None:
        """Take the figures of the search's best model."""
        search = self.search
        self._measure(search.sample, search.best.mixture, search.best.likelihoods[0] - search.score)

    def finish(self, monitor: Monitor) -> None:
        """Fit on all rows."""
        try:
            self.fit, self.saw_outliers = finish_search(self._source, self.search, monitor)
        except SingularCovarianceError:  # only with too small a numeric reg_covar
            self.status, self.likelihood = "failed", -math.inf
            return
        self._measure(self._source, self.fit.mixture, collapse_penalty(self.fit, self._source))
        self.status = "finished"

    def value(self, name: str) -> float:
        """Return a criterion, with the figures scaled to all rows."""
        n = self._source.total_weight
        return information_criterion(
            name, n * self.likelihood, n * self.entropy, self.n_parameters, n
        )

    @property
    def loss(self) -> float:
        """The criterion in nats per row, without what a chance collapse gained. Lower wins."""
        return self.value(self._criterion) / (2 * self._source.total_weight) + self.penalty

    @property
    def _scarcity(self) -> float:
        """What a nat of overfit weighs in a row of the sample, beyond a row of the whole."""
        return 1 / self.n_rows - 1 / self._source.n_weighted

    @property
    def expected_loss(self) -> float:
        """The loss without the gain that a regular model has from the sample's being small."""
        return self.loss + _OVERFIT[0] * self.n_parameters * self._scarcity

    def clearly_beats(self, other: "Candidate") -> bool:
        """Say whether a lead on one sample is beyond what overfit and sampling noise can give."""
        extra, n = self.n_parameters - other.n_parameters, self.n_rows
        overfit = _OVERFIT[extra > 0] * extra * self._scarcity
        # The variance of a log-likelihood ratio is about twice its mean.
        noise = 2 * math.sqrt(2 * n * abs(self.likelihood - other.likelihood) + 1) / n
        return other.loss - self.loss - overfit > noise


def _contenders(candidates: list[Candidate]) -> list[Candidate]:
    return [c for c in candidates if not any(rival.clearly_beats(c) for rival in candidates)]


class _Cut(NamedTuple):
    """The expected losses on one sample, of the candidates that went on and of the others."""

    kept: dict[Candidate, float]
    dropped: dict[Candidate, float]


def _narrow(
    running: list[Candidate], sizes: list[int], draw: Callable[[int], Table], monitor: Monitor
) -> list[_Cut]:
    """Drop the beaten among measured candidates, and again on a sample of each size."""
    cuts, later = [], iter(sizes)
    while True:
        kept = {c: c.expected_loss for c in _contenders(running)}
        cuts.append(_Cut(kept, {c: c.expected_loss for c in running if c not in kept}))
        running = list(kept)
        if len(running) == 1 or monitor.stopped or (size := next(later, None)) is None:
            return cuts
        sample = draw(size)
        for candidate in running:
            candidate.search.move_to(sample)
        _share_and_measure(running)


def _screen(
    source: Source,
    candidates: list[Candidate],
    sizes: list[int],
    rng: np.random.Generator,
    monitor: Monitor,
) -> list[_Cut]:
    """Narrow down candidates that were measured on a sample of the first size."""
    cuts = _narrow(candidates, sizes[1:], lambda size: source.sample(size, rng), monitor)
    leader = min(cuts[-1].kept, key=lambda c: c.expected_loss)
    if monitor.stopped or (rare := leader.search.look(_RARE_ROWS / sizes[0]).rare) is None:
        return cuts

    def draw(size: int) -> Table:
        return sample_with(source, [rare], size, rng)[0]

    samples = draw(sizes[0]), *sample_with(source, [rare], sizes[0], rng, magnify=True)
    for candidate in candidates:
        candidate.search.adopt_magnified(rare, *samples)
    _share_and_measure(candidates)
    return _narrow(candidates, sizes[1:], draw, monitor)


def _estimate_dropped(cuts: list[_Cut], winner: Candidate) -> None:
    """Put each dropped candidate as far behind a better one's result as it was on its sample.

    A sample's luck moves all its figures alike, and by far more than good candidates differ.
    """
    for kept, dropped in reversed(cuts):  # the better one may have been dropped later
        for candidate, own in dropped.items():
            if candidate.status == "dropped":
                better = min((c for c in kept if kept[c] <= own), key=lambda c: c.loss)
                base = winner if better.status == "failed" else better
                candidate.penalty = base.penalty  # its own is in the gap
                candidate.likelihood += candidate.loss - (base.loss + own - kept[better])


def _share_and_measure(candidates: list[Candidate]) -> None:
    """Offer each candidate the next larger one of its family, merged down, and measure all."""
    for larger, candidate in zip([None, *candidates], candidates, strict=False):
        if larger is not None and larger.family is candidate.family and candidate.k > 1:
            candidate.search.offer_larger(larger.search.best.mixture)
        candidate.measure_on_sample()


def _first_rows(source: Source, grid: Sequence[Settings]) -> int:
    richest = max(each.family.n_parameters(each.n_components, source.n_features) for each in grid)
    return _ROWS_PER_PARAMETER * richest


def pool_for(source: Source, grid: Sequence[Settings]) -> int:
    """Return the size of one sample from which all those of `select` can be drawn."""
    least = _first_rows(source, grid)
    return max(pool_size(source, each.family, each.n_components, least) for each in grid)


def select(
    source: Source,
    grid: Sequence[Settings],
    criterion: str,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[list[Candidate], Candidate]:
    """Return a candidate for each of ``grid``, and the winner."""
    candidates = [Candidate(source, Search(source, each, rng, monitor), criterion) for each in grid]
    running = sorted(candidates, key=lambda c: (c.family.name, -c.k))
    sizes = sample_sizes(source, max(c.k for c in candidates), _first_rows(source, grid))

    monitor.stage, sample = "search", source.sample(sizes[0], rng)
    for search in (candidate.search for candidate in running):
        search.may_stand_in = False
        search.effort *= _SCREENING_EFFORT
        search.race(sample)
    _share_and_measure(running)
    for candidate in _contenders(running):
        candidate.search.breathe(least_rounds=1)
    _share_and_measure(running)
    cuts = []
    if sizes[0] < source.n_weighted:  # on all rows, the rest of a fit costs little
        cuts = _screen(source, running, sizes, rng, monitor)
        running = list(cuts[-1].kept)

    while running:
        for candidate in running:
            candidate.finish(monitor)
        finished = [c for c in candidates if c.status == "finished"]
        untried = [c for c in candidates if c.status == "dropped"]
        if not finished:
            running = _contenders(untried)
            continue
        winner = min(finished, key=lambda c: (c.loss, c.n_parameters))
        # Outliers that are left even now may be a cluster that needs one more component.
        larger = [c for c in untried if c.family is winner.family and c.k > winner.k]
        is_new = winner in running and winner.saw_outliers
        running = sorted(larger, key=lambda c: c.k)[:is_new]
    if not any(c.status == "finished" for c in candidates):
        raise SingularCovarianceError(
            "No candidate could be fitted: use reg_covar='auto', or a larger one."
        )
    _estimate_dropped(cuts, winner)
    return candidates, winner
