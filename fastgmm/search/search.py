"""Multi-start EM, then split-and-merge moves (Ueda et al., 2000), on samples of the rows.

There is one loop: propose models, run a few iterations, and keep one that is better. Groups are one
more batch axis, so `fit_groups` searches as `fit` does.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fastgmm.em.loop import Run, run_em
from fastgmm.em.settings import Problem, Settings
from fastgmm.em.stopping import StoppingRule
from fastgmm.models import reduction
from fastgmm.models.families import Tied, equivalent, surrogate
from fastgmm.models.mixture import Family, Mixture
from fastgmm.models.update import Update
from fastgmm.search import constants as c
from fastgmm.search import starts
from fastgmm.search.sample import Sample, sample_sizes
from fastgmm.search.splits import WAYS, Splits, find_splits


class Search:
    """The best model so far for each of G tables, and the ways to find better ones."""

    best: Mixture

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        rng: np.random.Generator,
        sample: Sample,
        screening: bool = False,
    ) -> None:
        self.problem, self.settings, self._rng = problem, settings, rng
        self._own = equivalent(settings.family, problem.source.n_features)
        self.family: Family = self._own  # or its surrogate, while the samples are small
        self._k, self._d = settings.n_components, problem.source.n_features
        self._tables = np.arange(len(sample.points))
        whole = self._own.form.pass_cost(problem.rows.rows_per_model, self._k, self._d)
        share = (c.SCREENING_EFFORT if screening else 1) / len(self._tables) ** 0.5
        self._least_effort = share * c.LEAST_EFFORT * max(self._k / 20, 1)
        self.effort = self._least_effort + share * c.EFFORT_IN_PASSES * whole
        self._most_negligible = c.MOST_NEGLIGIBLE * (1 + self._d / 100)
        self._is_screening = screening
        self._spent = 0.0
        self._use(sample)

    # The loop.

    def _use(self, sample: Sample) -> None:
        self.sample = sample
        self.scale = starts.as_scale(self.family.form.project(sample.variances[..., None])[..., 0])
        self.scale = np.broadcast_to(self.scale, sample.variances.shape)
        self.scores, self.likelihoods = np.full((2, len(self._tables)), -math.inf)

    def _update(self, family: Family | None = None) -> Update:
        ridge, floor = self.settings.reg_covar or 0.0, self.problem.floor
        return Update(family or self.family, ridge, shrinks=True, floor=floor)

    @property
    def _negligible(self) -> np.ndarray:
        """The gain per row that is not worth having. On a sample it is lost in the overfit."""
        nats = c.NEGLIGIBLE_NATS[not self.sample.is_whole]
        return np.minimum(
            nats * self.family.count_parameters(self._k, self._d) / self.sample.n_rows,
            self._most_negligible,
        )

    def _cost(self, k: int) -> float:
        return self.family.form.pass_cost(self.sample.rows.rows_per_model, k, self._d)

    def _em(self, start: Mixture, owners: np.ndarray, rule: StoppingRule) -> Run:
        rows, update = self.sample.rows.select(owners), self._update().select(owners)
        start = start.relax(self.family).copy()
        self.problem.floor.select(owners).impose(start)  # a merge of outliers can be singular
        run = run_em(rows, start, update, rule, self.problem.monitor)
        self._spent += self._cost(start.n_components) * run.n_iter.sum() / len(np.unique(owners))
        return run

    def _score(self, mixture: Mixture, owners: np.ndarray) -> np.ndarray:
        if self.sample.test is self.sample.rows:
            rows = self.sample.rows.select(owners)
            return rows.likelihood(mixture.densities())[0] / rows.source.model_weights
        return self.sample.held_out_score(mixture)

    def offer(self, proposals: Mixture, tables: np.ndarray | None = None) -> np.ndarray:
        """Run EM from as many proposals for each table, and say which tables kept one."""
        tables = self._tables if tables is None else tables
        count, negligible = len(proposals) // len(tables), self._negligible[tables]
        for max_iter in c.SHORT_RUN, max(self._affordable(20, c.LONGEST_RUN), c.LONG_RUN):
            owners = tables.repeat(count)
            rule = StoppingRule(max_iter, negligible.repeat(count), target=self.likelihoods[owners])
            run = self._em(proposals, owners, rule)
            # The leaders go on, since some are slow starters.
            ranks = (
                np.argsort(-run.likelihoods.reshape(-1, count))
                + count * np.arange(len(tables))[:, None]
            )
            if run.converged.all():
                break
            count = -(-count // 2)
            proposals = run.mixture.select(ranks[:, :count].ravel())
        run = run.select(ranks[:, 0])
        scores = self._score(run.mixture, tables)
        gains = scores - np.maximum(self.scores[tables], -1e300)
        is_first = np.isneginf(self.scores[tables])
        if is_first.all() and len(tables) == len(self._tables):
            self.best, kept = run.mixture, is_first
        else:
            self.best = self.best.copy()
            self.best.put(tables[kept := gains > 0], run.mixture.select(kept))
        self.scores[tables[kept]], self.likelihoods[tables[kept]] = (
            scores[kept],
            run.likelihoods[kept],
        )
        return gains > negligible

    # Proposals.

    def start(self) -> None:
        """Offer k-means partitions, rougher ones for variety, and one from ``init_params``."""
        sample, k, rng, coverage = self.sample, self._k, self._rng, self.problem.coverage
        if not self._is_screening and self.needs_more_rows():
            self.family = surrogate(self.family)
        count = self._affordable(4 * c.LONG_RUN, c.MOST_STARTS) if k > 1 else 1
        owners = self._tables.repeat(count)
        means = starts.spread_seeds(sample.points, sample.odds, k, self.scale, count, rng)
        polished = np.flatnonzero(np.arange(len(owners)) % count % 2 == 0)
        rows, scale = sample.rows.select(owners[polished]), self.scale[owners[polished]]
        means[polished] = starts.kmeans(rows, means[polished], scale, c.LLOYD_ITERATIONS, 1e-3 * k)

        def partition(family: Family, chosen: np.ndarray) -> Mixture:
            rows, scale = sample.rows.select(owners[chosen]), self.scale[owners[chosen]]
            statistics = starts.partition(rows, family.form, means[chosen], scale, coverage)
            return self._update(family).select(owners[chosen])(statistics).mixture

        if self.family is not self._own:
            self._choose_family(lambda family: partition(family, self._tables))
            count = min(count, self._affordable(4 * c.LONG_RUN, c.MOST_STARTS))
        proposals = partition(self.family, np.arange(count * len(self._tables)))
        if (method := self.settings.init_params) != "kmeans":
            form, rows = self.family.form, sample.rows
            own = starts.initial_statistics(
                method, rows, rows, form, k, self.scale[0], coverage, rng
            )
            proposals = Mixture.concatenate([proposals, self._update()(own).mixture])
        self.offer(proposals)
        if k > 1:
            self._start_whitened()

    def _start_whitened(self) -> None:
        """Where columns are correlated within components, k-means cuts along their common factors.

        So offer starts from rows without those, refined as tied models, which cannot overfit.
        """
        sample, best, k = self.sample, self.best, self._k
        overfit = best.n_parameters / sample.n_rows
        if not len(tables := np.flatnonzero(best.correlation_gain() > c.CORRELATED + overfit)):
            return
        count = max(self._affordable(4 * c.LONG_RUN, c.MOST_STARTS // 2), 2)
        owners, odds = tables.repeat(count), None if sample.odds is None else sample.odds[tables]
        seeds = starts.spread_seeds(
            sample.points[tables], odds, k, self.scale[tables], count, self._rng
        )
        rows, update = sample.rows.select(owners), self._update(Tied).select(owners)
        overall = (
            best.as_statistics(best.weights * sample.n_rows[:, None], 1.0).joined().select(owners)
        )
        statistics = starts.whitened_kmeans(
            rows, seeds, update(overall._replace(form=Tied.form)).mixture.covariances
        )
        rule = StoppingRule(c.LONG_RUN // 2, self._negligible[owners] / k)
        run = run_em(rows, update(statistics).mixture, update, rule, self.problem.monitor)
        leaders = run.likelihoods.reshape(-1, count).argmax(axis=1) + count * np.arange(len(tables))
        self.offer(run.mixture.select(leaders), tables)

    def splits(self, tables: np.ndarray) -> Splits:
        """Return the splits of some tables' best models."""
        rows, update = self.sample.rows.select(tables), self._update().select(tables)
        form, k = self.family.form, self._k
        cost = len(WAYS) * k * form.pass_cost(rows.rows_per_model // k, 2, self._d)
        iterations = int(np.clip(self.effort / (4 * cost) - 2, 0, c.LOCAL_ITERATIONS))
        self._spent += (iterations + 2) * cost
        return find_splits(
            rows, self.best.select(tables), update, self.scale[tables], iterations, self._rng
        )

    def improve(self, afresh: bool = True) -> bool:
        """Split and merge while that gains and the effort lasts, and say whether it did."""
        self._spent *= not afresh
        tables, improved = self._tables if self._k > 1 else self._tables[:0], False
        while len(tables):
            before, tables = self.scores.sum(), self._move(tables)
            improved |= len(tables) > 0
            is_clear = self.scores.sum() - before > c.CLEAR_GAIN * self._most_negligible * len(
                self._tables
            )
            if not self.may_go_on(c.OVERTIME * self._least_effort * is_clear):
                break
        return improved

    def _move(self, tables: np.ndarray) -> np.ndarray:
        """Try ever fewer splits at once, and return the tables in which some try gained."""
        k, mixture, splits = self._k, self.best.select(tables), self.splits(tables)
        costs = np.sort(reduction.merge_costs(mixture, self.scale[tables])[1].min(axis=2))
        gains = -np.sort(-splits.gains.max(axis=2))
        worthwhile = np.count_nonzero(c.LEEWAY * gains > costs, axis=1)
        waiting, gained = np.flatnonzero(worthwhile), []
        count, least = worthwhile.max(), 1e-3 * self._negligible[tables, None, None]
        appeal = np.log(np.maximum(splits.gains, least))
        appeal[np.isneginf(splits.gains)] = -np.inf
        for attempt in range(1 if self._is_screening else k.bit_length() + 1):
            if not len(waiting) or (attempt and not self.may_go_on()):
                break
            models = waiting.repeat(self._affordable(20 * c.LONG_RUN, c.MOST_VARIANTS))
            owners, noise = tables[models], self._rng.gumbel(size=(len(models), *appeal.shape[1:]))
            larger = splits.apply(
                mixture, models, appeal[models] + noise * min(0.2 + attempt / 2, 1.5), count
            )
            # Only one of the new components may have anything to find, and it starts slowly.
            rule = StoppingRule(c.SHORT_RUN, self._negligible[owners] / k)
            larger = self._em(larger, owners, rule).mixture
            jitter = partial(self._jittered, owners, min(attempt, 2))
            smaller = reduction.reduce(larger, k, self.scale[owners], jitter)
            has_gained = self.offer(smaller, tables[waiting])
            gained += tables[waiting[has_gained]].tolist()
            waiting, count = waiting[~has_gained], max(count // 2, 1)
        return np.array(sorted(gained), np.intp)

    def _jittered(self, owners: np.ndarray, spread: float, costs: np.ndarray) -> np.ndarray:
        """Vary the costs of merges, since the cheapest one may only undo the split."""
        costs = costs + self._negligible[owners, None, None]
        return costs * self._rng.lognormal(0, spread, costs.shape)

    def may_go_on(self, overtime: float = 0) -> bool:
        """Say whether there is effort left."""
        return self._spent < self.effort + overtime and not self.problem.monitor.stopped

    def _affordable(self, passes: int, most: int) -> int:
        return int(np.clip(self.effort / (passes * self._cost(self._k)), 1, most))

    # Samples.

    def needs_more_rows(self) -> bool:
        """Say whether the sample is small for the family's parameters."""
        needed = c.ROWS_PER_PARAMETER * self._own.count_parameters(self._k, self._d)
        return not self.sample.is_whole and self.sample.size < needed

    def _choose_family(self, model_of: Callable[[Family], Mixture]) -> None:
        """Keep the surrogate only while it predicts other rows better than the family does."""
        if self.sample.test is self.sample.rows:
            return
        simple, own = (self._score(model_of(f), self._tables) for f in (self.family, self._own))
        if own > simple:
            self.family = self._own

    def move_to(self, sample: Sample) -> bool:
        """Refine the best model on other rows, and say whether that gained more than overfit."""
        best, family = self.best, self._own
        self._use(sample)

        def stepped(kind: Family) -> Mixture:
            start = best.relax(kind)
            return self._update(kind)(sample.rows.e_step(start.densities()), start).mixture

        if self.family is not family and not self.needs_more_rows():
            self.family = family
        elif self.family is not family:
            self._choose_family(stepped)
        before = sample.rows.likelihood(best.densities())[0] / sample.rows.source.total_weight
        self.offer(best)
        return bool(self.likelihoods - before > 2 * best.n_parameters / sample.n_rows)

    def overlaps(self) -> bool:
        """Say whether rows are often in doubt between the best model's components."""
        test = self.sample.test
        return (
            test.likelihood(self.best.densities())[1][0]
            > c.OVERLAP_ENTROPY * test.source.total_weight
        )

    def has_light_components(self, size: int = 0) -> bool:
        """Say whether a component rests on few of the sample's rows."""
        return self.best.weights.min() * (size or self.sample.size) < c.LIGHT_ROWS

    def grow(self, sizes: list[int]) -> None:
        """Search on ever larger samples, for as long as they can tell us more."""
        for size in sizes:
            is_unsettled = self.overlaps() or self.has_light_components()
            if self.problem.monitor.stopped or not (is_unsettled or self.needs_more_rows()):
                return
            self.move_to(Sample(self.problem, size, self._rng, self.sample.strata))
            if is_unsettled:
                self.improve()


def search(problem: Problem, settings: Settings, rng: np.random.Generator) -> Search:
    """Run the whole search."""
    problem.monitor.stage = "search"
    first, *later = (
        [0] if problem.rows.is_grouped else sample_sizes(problem.source, settings.n_components)
    )
    found = Search(problem, settings, rng, Sample(problem, first, rng))
    found.start()
    found.improve()
    found.grow(later)
    return found
