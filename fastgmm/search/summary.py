"""A stream's summary: the statistics of many more small components than the model has.

Each batch is shared among them. Where it has rows that they fit badly, components are born, and the
pairs that are missed least are merged to make room. No row is kept, and order matters little.
"""

import math

import numpy as np

from fastgmm.data.batch import Batch
from fastgmm.em.loop import run_em
from fastgmm.em.stopping import StoppingRule
from fastgmm.engine.engine import Engine
from fastgmm.engine.sums import OutlierScan
from fastgmm.models import reduction
from fastgmm.models.forms import diagonals
from fastgmm.models.mixture import Mixture
from fastgmm.models.shrinkage import ROWS_FOR_A_SIZE, ROWS_FOR_VARIANCES
from fastgmm.models.statistics import Statistics
from fastgmm.models.update import Update
from fastgmm.search import constants as c
from fastgmm.search import starts
from fastgmm.search.sample import outlier_margin


def _newborn(
    rows: Engine, batch: Batch, count: int, update: Update, rng: np.random.Generator
) -> Mixture:
    """Return up to ``count`` components for some rows: k-means++, and a few iterations."""
    assert update.floor is not None
    sample, count = rows.over(batch), min(count, len(batch.rows))
    points, odds = starts.candidates(sample.table, None)
    variances = starts.robust_variances(starts.quantiles(points[0]))
    scale = starts.as_scale(np.maximum(variances, 4 * update.floor.variances[0]))
    seeds = starts.kmeans(
        sample, starts.spread_seeds(points, odds, count, scale, 1, rng), scale, 2, 0
    )
    start = update(starts.partition(sample, update.family.form, seeds, scale, None)).mixture
    return run_em(sample, start, update, StoppingRule(c.SHORT_RUN, 0.01)).mixture


def _has_shifted(model: Mixture, statistics: Statistics) -> bool:
    """Say whether rows' shares and means differ from the model's by far more than chance."""
    counts, (_, k, d) = statistics.counts / statistics.row_weight, model.means.shape
    shares = np.maximum(counts / counts.sum(), 1e-300)
    moves = (np.square(statistics.means - model.means) / model.variances).sum(axis=2)
    evidence = (counts * (np.log(shares / model.weights) + moves / 2)).sum()
    return bool(evidence > min(k, counts.sum()) * (d + 1) + c.SHIFT_NATS)


def _blurred(born: Statistics, variances: np.ndarray, rng: np.random.Generator) -> Statistics:
    """Add noise of a typical width to components of a row or two, which would give those away."""
    is_small = (born.counts < ROWS_FOR_A_SIZE * born.row_weight)[..., None]
    noise = is_small * np.sqrt(variances) * rng.standard_normal(born.means.shape)
    return born._replace(means=born.means + noise / 2).widened(is_small * variances / 4)


def _compressed(summary: Statistics, size: int, update: Update) -> Statistics:
    """Drop empty components, and merge others until at most ``size`` are left."""
    summary = summary.pick(np.flatnonzero(summary.counts[0] > 1e-9 * summary.row_weight))
    while (excess := summary.counts.size - size) > 0:
        model = update(summary).mixture
        costs = reduction.merge_costs(model, np.sqrt(model.weights[0] @ model.variances[0]))
        pairs = reduction.cheapest_pairs(*costs, max(3 * excess // 4, 1))
        merged = summary.pick(pairs[0, 0]).merge(summary.pick(pairs[1, 0]))
        summary = summary.pick(reduction.unpaired(pairs, summary.counts.size)[0]).beside(merged)
    return summary


def absorb(
    summary: Statistics | None, rows: Engine, size: int, update: Update, rng: np.random.Generator
) -> tuple[Statistics, bool]:
    """Return a summary that includes a batch, and whether the batch was unlike those before it."""
    source, models, shares, outliers = rows.source, [], [], None
    n, is_new, past = source.total_weight / source.row_weight, True, 0
    if summary is not None:
        model, past = update(summary).mixture, summary.counts.size
        typical = model.weights * (np.log(model.weights) - model.log_volumes())
        typical = typical.sum() - source.n_features / 2 * math.log(2 * math.pi * math.e)
        margin = outlier_margin(n + summary.counts.sum() / summary.row_weight, source.n_features)
        scan = OutlierScan(c.OUTLIERS, typical - margin) if size > 1 else None
        found, outliers = rows.e_step_and_scan(model.densities(), scan)
        has_room = past < size and source.total_weight > summary.counts.sum() / size
        is_new = size > 1 and (has_room or _has_shifted(model, found))
        if outliers is None and not is_new:
            return summary.merge(found), False
        models, shares = [model], [1.0]

    if is_new:
        count = int(np.clip(n / c.BIRTH_ROWS, 1, size if summary is None else size // 2))
        sample = source.draw(max(c.FIRST_ROWS // 2, 4 * ROWS_FOR_VARIANCES * count), rng)
        models, shares = [*models, _newborn(rows, sample, count, update, rng)], [*shares, 1.0]
        if size > 1 and len(sample.rows) < source.n_weighted:  # a rare cluster may not be in it
            densities = models[-1].densities()
            typical = rows.over(sample).likelihood(densities)[0][0] / sample.weights.sum()
            limit = typical - outlier_margin(n, source.n_features)
            outliers = rows.e_step_and_scan(densities, OutlierScan(c.OUTLIERS, limit))[1]
        else:
            outliers = None
    if outliers is not None:
        models, shares = (
            [*models, _newborn(rows, outliers, size // 4, update, rng)],
            [*shares, outliers.weights.sum() / source.total_weight],
        )
    model = Mixture.concatenate(
        [m.replace(weights=m.weights * s) for m, s in zip(models, shares, strict=True)], 1
    )
    found = rows.e_step(model.densities())
    born = found.pick(np.arange(past, model.n_components))
    if summary is None:
        return _compressed(
            _blurred(born, born.typical_variances(), rng) if size > 1 else born, size, update
        ), True
    summary = summary.merge(found.pick(np.arange(past)))
    return _compressed(
        summary.beside(_blurred(born, summary.typical_variances(), rng)), size, update
    ), True


def representatives(summary: Statistics, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return weighted rows that have exactly each component's count, mean and covariance."""
    form, (_, m, d) = summary.form, summary.means.shape
    telling = min(d * d, max(c.LOCAL_VALUES // (m * d), 2 * d)) if form.correlated else 0
    half = max(c.SUMMARY_ROWS, telling) // 2
    # Heavy components get several sets of rows, so that no row stands for much.
    sets = np.ceil(summary.counts[0] / summary.counts.sum() * c.FIRST_ROWS / (4 * half)).astype(int)
    shares, summary = sets.repeat(sets), summary.pick(np.arange(m).repeat(sets))
    m = len(shares)
    noise = rng.standard_normal((m, half, d))
    scatters = (
        noise.swapaxes(1, 2) @ noise if form.correlated else np.square(noise).sum(1)[..., None]
    )
    whitening = form.factorise(scatters[None] / half)[0][0]
    roots = form.roots(summary.scatters[0] / summary.counts[0, :, None, None])
    if form.correlated:
        offsets = noise @ (whitening.swapaxes(1, 2) @ roots)
    else:
        offsets = noise * diagonals(whitening * roots)[:, None]
    rows = summary.means[0, :, None] + np.concatenate([offsets, -offsets], axis=1)
    return rows.reshape(-1, d), (summary.counts[0] / shares).repeat(2 * half) / (2 * half)
