"""The automatic solver's search for a good optimum, on samples of the rows.

Several starts race. The best then "breathes": some components are split, EM runs, the cheapest
pairs are merged, EM runs again, and the result is kept if it is better. The sample then grows.
"""

import math

import numpy as np

from fastgmm.data.table import Table
from fastgmm.data.worst_rows import WorstRows
from fastgmm.fitting import moves, starts
from fastgmm.fitting.degeneracy import Referee
from fastgmm.fitting.em import Pace, Run, run_em
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.scales import Scales, overall_spread, within_components
from fastgmm.model.families import Family
from fastgmm.model.mixture import Mixture, Ridge, estimate

import os


def P(name, default):
    return float(os.environ.get(name, default))


_GROWTH = 8  # from one sample to the next
_MOST_STARTS = int(P("STARTS", 12))
_MOST_VARIANTS = int(P("VARIANTS", 4))
_MOST_FAILURES = int(P("FAILS", 4))
_RACE_ITERATIONS = int(P("RACE", 15))
_BREATH_ITERATIONS = int(P("BREATH", 8))
# Effort is counted in arithmetic, never in time, so that a seed always gives the same model.
_LEAST_EFFORT = P("EFFORT", 1e9)
_EFFORT_IN_PASSES = P("PASSES", 2)


def sample_size(family: Family, k: int, d: int) -> int:
    """Return the number of rows on which the search begins."""
    return max(8192, k * (100 if family.diagonal or family.shared else max(100, 6 * d)), 20 * d)


def _pass_cost(family: Family, n: int, k: int, d: int) -> float:
    matrices = 0 if family.diagonal else 1 if family.shared else k
    return n * (k * (4 * d + 30) + matrices * d * d) + 4 * matrices * d**3


class Search:
    """Holds the best model so far, and the sample on which it was judged."""

    best: Run
    scales: Scales

    def __init__(
        self,
        table: Table,
        family: Family,
        k: int,
        least_floor: float,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> None:
        self._table, self._family, self._k = table, family, k
        self._least_floor, self._rng, self._monitor = least_floor, rng, monitor
        full_pass = _pass_cost(family, table.n_weighted, k, table.n_features)
        self._effort = _LEAST_EFFORT + _EFFORT_IN_PASSES * full_pass
        self._n_parameters = family.n_parameters(k, table.n_features)
        self._score, self._settled = -math.inf, False

    def use(self, sample: Table) -> None:
        """Go on with other rows, on which earlier scores mean nothing."""
        sample.coarse_share = 0.4  # a few collapsed candidates need no float64
        self.sample, self._referee, self._score = sample, Referee(sample), -math.inf
        self._pass = _pass_cost(self._family, sample.n_rows, self._k, sample.n_features)
        # On a sample, gains far below its own overfit (half a nat a parameter) are noise.
        is_whole = sample.n_rows >= self._table.n_weighted
        self._negligible = (
            (P("NEGW", 2e-3) if is_whole else P("NEGS", 0.05)) * self._n_parameters / sample.n_rows
        )

    def _run(self, start: Mixture, max_iter: int) -> Run:
        floor, relative = self.scales.ridge
        ridge = Ridge(np.maximum(floor, self._least_floor), relative)
        return run_em(self.sample, start, ridge, Pace(max_iter, self._negligible), self._monitor)

    def _scores(self, run: Run) -> np.ndarray:
        return run.likelihoods - self._referee.penalties(run.statistics, self.scales)

    def compete(self, candidates: Mixture, max_iter: int) -> np.ndarray:
        """Run EM from the candidates, keep the winner if it is the best yet, and return the scores."""
        run = self._run(candidates, max_iter)
        scores = self._scores(run)
        if not run.converged and len(scores) > 3:  # the leaders go on, since some are slow starters
            run = self._run(
                run.mixture.select(np.argsort(-scores)[: len(scores) // 3]), 2 * max_iter
            )
            scores = self._scores(run)
        winner = int(scores.argmax())
        if scores[winner] > self._score:
            self.best, self._score = run.select(slice(winner, winner + 1)), float(scores[winner])
        return scores

    def _affordable(self, passes: int, most: int) -> int:
        return int(min(self._effort / (passes * self._pass), most))

    def race(self, method: str) -> None:
        """Race k-means partitions, rougher ones for variety, and one from the user's ``method``."""
        sample, family, k, rng = self.sample, self._family, self._k, self._rng
        scale = overall_spread(sample.read(0, sample.n_rows, sample.dtype))
        if family.isotropic:
            scale = np.full_like(scale, scale.max())
        n_starts = max(self._affordable(4 * _RACE_ITERATIONS, _MOST_STARTS), 1)
        means = starts.spread_seeds(sample, k, scale, n_starts, rng)
        polished = (n_starts + 1) // 2
        means[:polished] = starts.kmeans(
            sample, means[:polished], scale, int(P("LLOYD", 4)), 1e-3 * k
        )
        statistics = starts.partition(sample, family, means, scale)
        self.scales = within_components(statistics.select(slice(1)), sample.dtype)
        candidates = [estimate(statistics, self.scales.ridge)]
        if method != "kmeans":
            chosen = starts.initial_statistics(method, sample, sample, family, k, scale, rng)
            candidates.append(estimate(chosen, self.scales.ridge))
        scores = self.compete(Mixture.concatenate(candidates), _RACE_ITERATIONS)
        agreeing = np.count_nonzero(scores > self._score - self._negligible)
        self._settled = agreeing > _MOST_STARTS // 2

    def _exhale(self, larger: Mixture) -> bool:
        """Fit larger models and merge them back, and say whether that gave a clear gain."""
        before = self._score
        grown = self._run(larger, _BREATH_ITERATIONS).mixture
        self.compete(
            moves.merge(grown, self._k, self.scales.variances, self.sample), _BREATH_ITERATIONS
        )
        return self._score > before + 2 * self._negligible

    def breathe(self, least_failures: int) -> None:
        """Split and merge until several rounds in a row, as many as we can afford, gain nothing."""
        rounds = self._affordable(3 * _BREATH_ITERATIONS, _MOST_FAILURES * _MOST_VARIANTS)
        patience = max(min(rounds, _MOST_FAILURES), least_failures)
        n_variants, failures = max(rounds // _MOST_FAILURES, 1), 0
        for _ in range(10 + self._k):
            if failures >= patience or self._settled or self._monitor.stopped:
                return
            count = max(self._k >> failures, 1)
            larger = moves.split(
                self.best.mixture, count, n_variants, self.scales.variances, self._rng
            )
            failures = 0 if self._exhale(larger) else failures + 1

    def grow(self) -> None:
        """Refine the best model on ever larger samples, short of all rows."""
        size = self.sample.n_rows * _GROWTH
        while 3 * size <= self._table.n_weighted and not self._monitor.stopped:
            self.use(self._table.sample(size, self._rng))
            self.compete(self.best.mixture, 4 * _RACE_ITERATIONS)
            self.breathe(0)
            size *= _GROWTH

    def outlier_watch(self) -> WorstRows:
        """Return a collector for rows that lie farther out than any normal tail would reach."""
        mixture, d = self.best.mixture, self._table.n_features
        rarity = math.log(self._table.n_weighted) + 5
        limit = float(self.best.likelihoods[0]) - rarity - math.sqrt(d * rarity)
        return WorstRows(2048, limit)

    def adopt(self, worst: WorstRows) -> bool:
        """Try new components among the worst-explained of all rows, and say whether one stayed.

        Those rows join a sample of the others, weighted down to their true share.
        """
        table, n_worst = self._table, len(worst.positions)
        drawn, weights = table.draw(sample_size(self._family, self._k, table.n_features), self._rng)
        weights = np.ones(len(drawn)) if weights is None else weights
        worst_weights = (
            np.ones(n_worst) if table.weights is None else table.weights.take(worst.positions)
        )
        worst_weights = worst_weights * (weights.sum() / table.total_weight)
        # Of a row that is in both, `unique` keeps the first mention.
        rows, first = np.unique(np.concatenate([worst.positions, drawn]), return_index=True)
        matrix = table.take(rows)
        outliers = table.with_rows(matrix[first < n_worst], None)

        self.use(table.with_rows(matrix, np.concatenate([worst_weights, weights])[first]))
        start = self.best.mixture
        self.compete(start, _RACE_ITERATIONS)
        scale = np.sqrt(self.scales.variances)
        points = starts.spread_seeds(outliers, min(self._k, 4, n_worst), scale, 1, self._rng)[0]
        return self._exhale(
            moves.insert(start, points, worst_weights.sum() / weights.sum() / len(points))
        )
