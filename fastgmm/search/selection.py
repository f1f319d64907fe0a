"""Choosing the number of components and the family by an information criterion.

All candidates are screened by a short search on the same growing samples. Those that are not
clearly beaten are then fitted just as they would be alone, and the best of these wins.
"""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from fastgmm.data.batch import Batch
from fastgmm.em.fit import Fit
from fastgmm.em.settings import Given, Problem, Settings
from fastgmm.engine.engine import Engine
from fastgmm.models.mixture import Mixture, SingularCovarianceError
from fastgmm.models.reduction import reduce
from fastgmm.search import constants as c
from fastgmm.search.criteria import information_criterion
from fastgmm.search.sample import Sample, sample_sizes
from fastgmm.search.search import Search
from fastgmm.search.solver import fit_mixture, scan_for_outliers


class Candidate:
    """One K and family, with its latest figures. They are means per row, over ``n_rows`` rows."""

    def __init__(self, search: Search, criterion: str) -> None:
        self.search, self._source, self._criterion = search, search.problem.source, criterion
        self.family, self.k = search.settings.family, search.settings.n_components
        self.n_parameters = self.family.count_parameters(self.k, self._source.n_features)
        self.likelihood, self.entropy, self.n_rows = math.nan, math.nan, 0
        self.status = "dropped"
        self.fit: Fit | None = None

    def _measure(self, rows: Engine, mixture: Mixture) -> None:
        totals = rows.likelihood(mixture.densities())
        self.likelihood, self.entropy = (float(t[0]) / rows.source.total_weight for t in totals)
        self.n_rows = rows.source.n_weighted

    def measure_on_sample(self) -> None:
        """Take the figures of the search's best model."""
        self._measure(self.search.sample.rows, self.search.best)

    def improve(self) -> None:
        """Search further on the sample."""
        self.search.improve()
        self.measure_on_sample()

    def finish(self, rng: np.random.Generator) -> None:
        """Fit on all rows, as a lone fit with this generator would."""
        problem = self.search.problem
        try:
            self.fit = fit_mixture(problem, self.search.settings, Given(), copy.deepcopy(rng))
        except SingularCovarianceError:  # only with too small a numeric reg_covar
            self.status, self.likelihood = "failed", -math.inf
        else:
            self._measure(problem.rows, self.fit.mixture)
            self.status = "finished"

    def value(self, name: str) -> float:
        """Return a criterion, with the figures scaled to all rows."""
        n = self._source.total_weight
        return information_criterion(
            name, n * self.likelihood, n * self.entropy, self.n_parameters, n
        )

    @property
    def loss(self) -> float:
        """The criterion in nats per row. Lower wins."""
        return self.value(self._criterion) / (2 * self._source.total_weight)

    @property
    def _scarcity(self) -> float:
        """What a nat of overfit weighs in a row of the sample, beyond a row of the whole."""
        return 1 / self.n_rows - 1 / self._source.n_weighted

    @property
    def expected_loss(self) -> float:
        """The loss without the gain that a regular model has from the sample's being small."""
        return self.loss + c.OVERFIT[0] * self.n_parameters * self._scarcity

    def clearly_beats(self, other: "Candidate", margin: float = 0.0) -> bool:
        """Say whether a lead on one sample is beyond a margin, overfit and sampling noise."""
        if not self._scarcity:
            return other.loss - self.loss > margin
        extra, n = self.n_parameters - other.n_parameters, self.n_rows
        overfit = c.OVERFIT[extra > 0] * extra * self._scarcity
        # The variance of a log-likelihood ratio is about twice its mean.
        noise = 2 * math.sqrt(2 * n * abs(self.likelihood - other.likelihood) + 1) / n
        return other.loss - self.loss - overfit > noise + margin


def _best_first(candidates: list[Candidate], refine: Callable[[Candidate], None]) -> None:
    """Refine candidates until the rest are behind by twice the most that one has gained."""
    done: list[Candidate] = []
    gained, monitor = 0.0, candidates[0].search.problem.monitor
    for candidate in sorted(candidates, key=lambda each: each.expected_loss):
        nats = c.SCREENING_MARGIN[0] + c.SCREENING_MARGIN[1] * candidate.n_parameters
        margin = 2 * gained + nats / candidate.search.sample.n_rows[0]
        if not any(monitor.stopped or rival.clearly_beats(candidate, margin) for rival in done):
            before = candidate.loss
            refine(candidate)
            gained = max(gained, before - candidate.loss)
            done += [candidate] * (candidate.status != "failed")


def _push_frontier(candidates: list[Candidate]) -> None:
    """In each family, search two sizes beyond the best for as long as one becomes the best.

    Starts alone can miss what more components would find, and by any margin.
    """
    for _, own in groupby(candidates, lambda each: each.family):
        ascending, done = sorted(own, key=lambda each: each.k), set()
        while True:
            at = min(range(len(ascending)), key=lambda i: ascending[i].expected_loss)
            if not (waiting := [each for each in ascending[at : at + 3] if each not in done]):
                break
            waiting[-1].improve()
            done.add(waiting[-1])


def _finish_neighbours(candidates: list[Candidate], rng: np.random.Generator) -> None:
    """Finish the sizes on either side of the best, since screening can miss by any margin."""
    while not candidates[0].search.problem.monitor.stopped:
        best = min(candidates, key=lambda each: each.loss)
        own = [each for each in candidates if each.family is best.family]
        near = own[max(own.index(best) - 1, 0) : own.index(best) + 2]
        if not (waiting := [each for each in near if each.status == "dropped"]):
            return
        for candidate in waiting:
            candidate.finish(rng)


def _share_and_measure(candidates: list[Candidate]) -> None:
    """Offer each candidate the next larger one of its family, merged down, and measure all."""
    for larger, candidate in zip([None, *candidates], candidates, strict=False):
        search = candidate.search
        if larger is not None and larger.family is candidate.family and candidate.k > 1:
            search.offer(reduce(larger.search.best, candidate.k, search.scale))
        candidate.measure_on_sample()


class _Cut(NamedTuple):
    """The expected losses on one sample, of the candidates that went on and of the others."""

    kept: dict[Candidate, float]
    dropped: dict[Candidate, float]


def _narrow(
    running: list[Candidate], sizes: list[int], rng: np.random.Generator, *strata: Batch
) -> list[_Cut]:
    """Drop the beaten on a sample of each size. With ``strata``, the first is drawn anew."""
    cuts: list[_Cut] = []
    problem = running[0].search.problem
    for size in sizes:
        if cuts or strata:
            sample = Sample(problem, size, rng, strata)
            for candidate in running:
                candidate.search.move_to(sample)
            _share_and_measure(running)
        if strata and not cuts:
            _push_frontier(running)
        if not cuts:
            _best_first(running, Candidate.improve)
        losses = {each: each.expected_loss for each in running}
        running = [each for each in running if not any(r.clearly_beats(each) for r in running)]
        cuts.append(_Cut({each: losses.pop(each) for each in running}, losses))
        if len(running) == 1 or problem.monitor.stopped:
            break
    return cuts


def _estimate_dropped(cuts: list[_Cut], winner: Candidate) -> None:
    """Put each dropped candidate as far behind a better one's result as it was on its sample.

    A sample's luck moves all its figures alike, and by far more than good candidates differ.
    """
    for kept, dropped in reversed(cuts):  # the better one may have been dropped later
        for candidate, own in dropped.items():
            if candidate.status == "dropped":
                better = min((each for each in kept if kept[each] <= own), key=lambda e: e.loss)
                base = winner if better.status == "failed" else better
                candidate.likelihood += candidate.loss - (base.loss + own - kept[better])


def select(
    problem: Problem, grid: Sequence[Settings], criterion: str, rng: np.random.Generator
) -> tuple[list[Candidate], Candidate]:
    """Return a candidate for each of ``grid``, and the winner."""
    source, seed, problem.monitor.stage = problem.source, copy.deepcopy(rng), "search"
    richest = max(
        each.family.count_parameters(each.n_components, source.n_features) for each in grid
    )
    sizes = sample_sizes(source, max(each.n_components for each in grid), 4 * richest)
    sample = Sample(problem, sizes[0], rng)
    candidates = [
        Candidate(Search(problem, each, rng, sample, screening=True), criterion) for each in grid
    ]
    running, cuts = sorted(candidates, key=lambda each: (each.family.name, -each.k)), []
    for candidate in running:
        candidate.search.start()
    _share_and_measure(running)
    _push_frontier(running)

    if sample.is_whole:
        _best_first(running, lambda candidate: candidate.finish(seed))
        _finish_neighbours(running, seed)
    else:
        cuts = _narrow(running, sizes, rng)
        leader = min(cuts[-1].kept, key=lambda each: each.expected_loss)
        # Outliers and rare clusters can favour any K and family, so all are judged again.
        if (outliers := scan_for_outliers(leader.search, sizes[0])[2]) is not None:
            cuts = _narrow(running, sizes, rng, outliers)
        for candidate in cuts[-1].kept:
            candidate.finish(seed)
        for candidate in sorted(running, key=lambda each: each.loss):
            if candidate.status == "dropped" and all(each.fit is None for each in running):
                candidate.finish(seed)
    if not (finished := [each for each in candidates if each.status == "finished"]):
        raise SingularCovarianceError(
            "No candidate could be fitted: use reg_covar='auto', or a larger one."
        )
    winner = min(finished, key=lambda each: (round(each.value(criterion), 6), each.n_parameters))
    _estimate_dropped(cuts, winner)
    for larger, smaller in reversed(list(pairwise(running))):  # a full search would get this far
        if larger.status == "dropped" and larger.family is smaller.family:
            larger.likelihood = max(larger.likelihood, smaller.likelihood)
    return candidates, winner
