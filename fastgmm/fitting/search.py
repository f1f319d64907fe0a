"""The automatic solver's search for a good optimum, on samples of the rows.

Several starts race. The best then "breathes": components are split, EM runs, the cheapest pairs
are merged, EM runs again, and the result is kept if it is better. The sample then grows.
"""

import math

import numpy as np

from fastgmm.data.passes import likelihood_and_entropy
from fastgmm.data.row_results import evaluate
from fastgmm.data.shortlist import Picked
from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.fitting import moves, starts
from fastgmm.fitting.contest import BREATH_ITERATIONS, RACE_ITERATIONS, Contest
from fastgmm.fitting.correlation import apt_families, whitened_starts
from fastgmm.fitting.degeneracy import AMPLE_ROWS
from fastgmm.fitting.em import Pace, Run
from fastgmm.fitting.guide import Guide
from fastgmm.fitting.outliers import Look, look_at, outliers_in, start_on_the_bulk, tiny_components
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.samples import sample_sizes, sample_with
from fastgmm.fitting.settings import Settings
from fastgmm.model.families import DIAG, FULL, TIED, Family
from fastgmm.model.mixture import Mixture, estimate
from fastgmm.model.statistics import Statistics

_MOST_STARTS, _MOST_VARIANTS, _MOST_SWEEPS = 10, 3, 3
_OVERLAP_ENTROPY = 0.1  # per row
_GUIDED_STEPS = 6, 18  # at least and at most, after each pass
# Effort is counted in arithmetic, never in time, so that a seed always gives the same model.
_LEAST_EFFORT = 4e9
_EFFORT_IN_PASSES = 2


def _pass_cost(family: Family, n: int, k: int, d: int) -> float:
    matrices = 0 if family.diagonal else 1 if family.shared else k
    return n * (k * (4 * d + 30) + matrices * d * d) + 4 * matrices * d**3


class Search(Contest):
    """Thinks up the models that compete."""

    def __init__(
        self, source: Source, settings: Settings, rng: np.random.Generator, monitor: Monitor
    ) -> None:
        super().__init__(source, settings, monitor)
        self._rng = rng
        full_pass = _pass_cost(settings.family, source.n_weighted, self._k, self._d)
        # What one phase may spend without a gain. More components have more ways to go wrong.
        self.effort = _LEAST_EFFORT * max(self._k / 20, 1) + _EFFORT_IN_PASSES * full_pass
        self._settled = self._k == 1
        self._adopted: list[Picked] = []
        self._last_look: tuple[Run, Look] | None = None

    def run(self) -> None:
        """Search on ever larger samples, for as long as they can tell us more."""
        first, *later = sample_sizes(self._source, self._k)
        self.race(self._source.sample(first, self._rng))
        is_noisy = later and self._apt is DIAG and self._is_too_small_for(self._family)
        if is_noisy and self._overlaps():
            # These clusters are mostly the sample's noise. k-means has fewer ways to overfit.
            means = self._first_means
            while later and self._is_too_small_for(self._family):
                self._use(self._source.sample(later.pop(0), self._rng))
                means = starts.kmeans(self.sample, means, self._spread, 12, 1e-4 * self._k)
            if self._is_too_small_for(self._family):  # so EM on any sample would do harm
                self._partition_all_rows(means)
                return
            statistics = starts.partition(self.sample, self._family, means, self._spread)
            self.compete(estimate(statistics, self.scales.ridge))
        self.breathe(least_rounds=1)
        for size in later:
            if self._monitor.stopped:
                return
            was_thin = self.best.mixture.weights.min() * self.sample.n_rows < AMPLE_ROWS
            self.move_to(self._source.sample(size, self._rng))
            overlaps = self._overlaps()
            if overlaps or was_thin:
                self.breathe()
            if not overlaps:
                return  # EM on all rows will be done at once

    def race(self, sample: Table) -> None:
        """Race k-means partitions, rougher ones for variety, and one from ``init_params``."""
        self._use(sample)
        self._survey()
        k, rng, spread = self._k, self._rng, self._spread
        means = starts.spread_seeds(sample, k, spread, self._n_starts(self._family), rng)
        polished = (len(means) + 1) // 2
        means[:polished] = starts.kmeans(sample, means[:polished], spread, 3, 1e-3 * k)
        self._first_means = means[:1]
        statistics = self._partition(means)
        correlated = self._choose_apt_family(statistics.select(slice(1)))
        if (family := self._family) is not statistics.family:
            statistics = self._partition(means[: self._n_starts(family)])
        candidates = estimate(statistics, self.scales.ridge)
        if (method := self.settings.init_params) != "kmeans":
            chosen = starts.initial_statistics(method, sample, sample, family, k, spread, rng)
            candidates = Mixture.concatenate([candidates, estimate(chosen, self.scales.ridge)])
        scores = self.compete(candidates)
        if correlated is not None:
            self._race_whitened(correlated)
        self._sweep_up_outliers()
        if fresh := start_on_the_bulk(sample, self.best.mixture, spread, self.scales, rng):
            self.compete(fresh)
        agreeing = int(np.count_nonzero(scores > self.score - self._negligible))
        # Outliers draw the seeds of every start, whose agreement then proves nothing.
        is_even = not tiny_components(self.best.mixture).any()
        self._settled |= self._is_whole and agreeing > _MOST_STARTS // 2 and is_even

    def _n_starts(self, family: Family, most: int = _MOST_STARTS) -> int:
        return 1 if self._settled else max(self._affordable(4 * RACE_ITERATIONS, most, family), 1)

    def _choose_apt_family(self, partition: Statistics) -> Statistics | None:
        """Return the first partition with its correlations, if they are strong."""
        if self.settings.family.diagonal or self._settled or self._d == 1:
            return None
        if partition.family.diagonal:
            partition = starts.partition(self.sample, FULL, self._first_means, self._spread)
        (self._apt,) = apt_families(partition, self.scales.ridge)
        self._use(self.sample)
        return None if self._apt is DIAG else partition

    def _race_whitened(self, partition: Statistics) -> None:
        """Race more starts as tied models, which are cheap, and let the winner compete."""
        count = max(self._n_starts(TIED, _MOST_STARTS // 2), 2)
        seeds = starts.spread_seeds(self.sample, self._k, self._spread, count, self._rng)
        if (tied := whitened_starts(self.sample, partition, seeds, self.scales.ridge)) is not None:
            run = self._run(tied, Pace(RACE_ITERATIONS, self._negligible), TIED)
            self.compete(run.mixture.select(np.argsort(-run.likelihoods)[:1]))

    def breathe(self, least_rounds: int = 0) -> None:
        """Split and merge until several rounds in a row, as many as we can afford, gain nothing.

        A first round splits every component. Those after a failure split fewer and fewer, which
        disturbs the rest less, and favour the cuts that gained most. Some add components among the
        worst-explained rows instead, since no cut frees a small cluster from a large one's tail.
        """
        k, rng = self._k, self._rng
        wanted = 1 if k < 4 else k.bit_length() + k // 8
        rounds = self._affordable(3 * BREATH_ITERATIONS, wanted * _MOST_VARIANTS, self._family)
        patience = max(min(rounds, wanted), least_rounds)
        n_variants, failures, appeal = max(rounds // wanted, 1), 0, np.zeros(k)
        for _ in range(10 + k):
            if failures >= patience or self._settled or self._monitor.stopped:
                return
            count = max(int(k / 3 * 0.7**failures), 1)
            mixture, variances = self.best.mixture, self.scales.variances
            if failures % 4 == 2:
                larger = self._insert_among(mixture, self._worst_in_sample(), count)
            elif failures % 4 == 3:
                larger = moves.quarter_largest(mixture, count, n_variants, variances, rng)
            else:
                order = np.argsort(-appeal - rng.gumbel(size=(n_variants, k)))
                larger = moves.split(
                    mixture, order[:, :count] if failures else np.sort(order), variances, rng
                )
            larger = self._inhale(larger)
            if self.offer_larger(larger):
                failures = 0
                continue
            if not failures:
                appeal = np.log(np.maximum(moves.split_gains(larger), 1e-12))
            failures += 1

    def guide(self) -> Guide | None:
        """Offer the sample to steer EM on all rows, if that will be slow and the sample is apt."""
        source, sample = self._source, self.sample
        if self._is_whole or self._is_too_small_for(self.settings.family):
            return None
        # In memory, the steps may cost half a pass. Elsewhere a pass costs more than its rows.
        steps = source.n_weighted // (2 * sample.n_rows) if isinstance(source, Table) else math.inf
        overlaps = self.best.statistics.entropy[0] > _OVERLAP_ENTROPY * sample.total_weight
        if not overlaps or steps < _GUIDED_STEPS[0]:
            return None
        return Guide(sample, int(min(steps, _GUIDED_STEPS[1])))

    def look(self, rare_weight: float = 0.0) -> Look:
        """Make a first pass over all rows under the best model, unless that has been done."""
        if self._last_look is None or self._last_look[0] is not self.best:
            start, typical = self.handover().relax(self.settings.family), self.best.likelihoods[0]
            self._last_look = self.best, look_at(self._source, start, typical, rare_weight)
        return self._last_look[1]

    def adopt(self, rows: Picked) -> bool:
        """Try new components among outlying rows, and say whether that gave a better model."""
        self._adopted.append(rows)  # the earlier ones stay, or they would lose their components
        return self._adopt_in(
            *sample_with(self._source, self._adopted, self.sample.n_rows, self._rng)
        )

    def adopt_magnified(self, rows: Picked, sample: Table, magnified: Table, rare: Table) -> None:
        """Search where rare rows weigh as much as others, and judge the result at their share.

        At their share, a sample's noise offers a spare component more than they do.
        """
        self._adopted, before = [rows], self.handover()
        if not self._adopt_in(magnified, rare):
            self.breathe(least_rounds=1)
        rivals = Mixture.concatenate([before, self.handover()])
        self._use(sample)
        self.compete(rivals, 2)  # enough to mend the weights, and too few to overfit

    def _adopt_in(self, sample: Table, outliers: Table) -> bool:
        start = self.handover()
        self.move_to(sample)
        before = self.best
        self._sweep_up_outliers()
        self.offer_larger(self._inhale(self._insert_among(start, outliers, min(self._k, 4))))
        if self.best is not before:  # the other components must now share their rows anew
            self.breathe(least_rounds=1)
        return self.best is not before

    def _sweep_up_outliers(self) -> None:
        """Try one broad component for all of them, as wild cells in many columns need."""
        for _ in range(0 if self._family.shared or self._k == 1 else _MOST_SWEEPS):
            mixture = self.best.mixture
            if (rows := outliers_in(self.sample, mixture, self.best.likelihoods[0])) is None:
                return
            share = rows.total_weight / self.sample.total_weight
            larger = moves.insert_around(mixture, rows, share, self.scales.variances)
            if not self.offer_larger(self._inhale(larger)):
                return

    def _partition_all_rows(self, means: np.ndarray) -> None:
        means = starts.kmeans(self._source, means, self._spread, 18, 1e-4 * self._k)
        statistics = starts.partition(self._source, self._family, means, self._spread)
        mixture = estimate(statistics, self.scales.ridge)
        self.best = self.best._replace(mixture=mixture, statistics=statistics)

    def _worst_in_sample(self) -> Table:
        sample = self.sample
        values = evaluate("log_densities", self.best.mixture.densities(), sample.dtype, sample)
        worst = np.sort(values.argsort()[: 1 + sample.n_rows // 200])
        return sample.with_rows(*sample.pick(worst)[1:])

    def _insert_among(self, mixture: Mixture, rows: Table, count: int) -> Mixture:
        count = min(count, rows.n_rows)
        points = starts.spread_seeds(rows, count, np.sqrt(self.scales.variances), 1, self._rng)
        return moves.insert(
            mixture, points[0], rows.total_weight / self.sample.total_weight / count
        )

    def _overlaps(self) -> bool:
        """Say whether fresh rows are often in doubt between the best model's components."""
        fresh = self._source.sample(2048, self._rng)
        fresh.coarse_share = self.sample.coarse_share
        _, entropy = likelihood_and_entropy(fresh, self.best.mixture.densities(), fresh.dtype)
        return entropy > _OVERLAP_ENTROPY * fresh.total_weight

    def _affordable(self, passes: int, most: int, family: Family) -> int:
        cost = passes * _pass_cost(family, self.sample.n_rows, self._k, self._d)
        return int(min(self.effort / cost, most))
