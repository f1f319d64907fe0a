"""Local moves: ways to split each component in two, and what each gains on that component's rows.

Each row is given to one component at random, by its responsibilities. If a component is right, its
rows are then exactly normal, and what a split gains on them the whole mixture gains too. All
components and all ways are tried in one batch, at a cost that does not grow with K.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastgmm.data.groups import Groups
from fastgmm.em.loop import run_em
from fastgmm.em.stopping import StoppingRule
from fastgmm.engine.engine import Engine
from fastgmm.models.densities import Densities
from fastgmm.models.mixture import Mixture
from fastgmm.models.update import Update
from fastgmm.search import constants as c
from fastgmm.search import directions


class Cells:
    """The rows of C components, each with the one normal that fits them."""

    def __init__(
        self,
        rows: Groups,
        start: Mixture,
        update: Update,
        scale: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.groups, self.rows, self.update, self.scale, self.rng = (
            rows,
            Engine(rows),
            update,
            scale,
            rng,
        )
        self.parents = update(self.rows.e_step(start.densities()), start).mixture
        self.centres = self.parents.means[:, 0]
        self.spreads = np.sqrt(self.parents.variances[:, 0])
        self.log_densities = self.rows.per_row("log_densities", self.parents.densities())

    @cached_property
    def least(self) -> np.ndarray:
        """The (C, D) floor of each component's variances."""
        assert self.update.floor is not None
        return self.update.floor.at(self.parents.means, 0 * self.parents.covariances)[0][:, 0]

    @cached_property
    def standard(self) -> tuple[np.ndarray, np.ndarray]:
        """A bounded number of each component's rows in its own units, and their weights."""
        n_cells, d = self.centres.shape
        count = min(
            self.groups.rows_per_model, c.LOCAL_ROWS, max(c.LOCAL_VALUES // (n_cells * d), 64)
        )
        rows, weights = self.groups.stacked(count)
        rows = (rows - self.centres[:, None]) / self.spreads[:, None]
        weights = weights / weights.sum(axis=1, keepdims=True)
        if self.groups.has_missing:
            rows = np.nan_to_num(rows)
        # Noise as wide as the floor hides the gaps in a lattice, which no split may profit by.
        noise = np.sqrt(self.least) / self.spreads
        if len(coarse := np.flatnonzero(noise.max(axis=0) > 0.1)):
            dither = self.rng.standard_normal((n_cells, count, len(coarse)))
            rows[..., coarse] += dither * noise[:, None, coarse]
        return rows - weights[:, None] @ rows, weights

    @cached_property
    def white(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Those rows without the correlations that the family can model, and what removed them."""
        rows, weights = self.standard
        if not self.parents.form.correlated or rows.shape[1] < 4 * rows.shape[2]:
            return rows.astype(np.float32), None
        matrices = directions.whitening(rows, weights)
        return (rows @ matrices).astype(np.float32), matrices

    def cut(self, normals: np.ndarray) -> Densities:
        """Return the best cut across any of (C, D, R) directions in the standard rows."""
        rows, weights = self.standard
        best, thresholds = directions.best_cuts(rows @ normals, weights)
        normals, thresholds = normals[np.arange(len(rows)), :, best], thresholds[:, None]
        # A plane is the border between two points that mirror each other in it.
        lengths = np.sqrt(np.square(normals).sum(axis=1, keepdims=True)) + 1e-300
        steps = (thresholds / lengths + np.array([-1, 1]))[..., None] * (normals / lengths)[:, None]
        means = self.centres[:, None] + steps * self.spreads[:, None]
        return Densities.nearest_mean(self.parents.form, means, self.spreads)


def telling_column(cells: Cells) -> Densities:
    """Cut the column that one cut divides best, which does not depend on units."""
    rows, weights = cells.standard
    columns = directions.unimodality(rows, weights).argsort(axis=1)[:, None, : c.SORTED_COLUMNS]
    return cells.cut(1.0 * (np.arange(rows.shape[2])[:, None] == columns))


def telling_direction(cells: Cells) -> Densities | None:
    """Cut across a direction in which the rows are least Gaussian."""
    white, whitening = cells.white
    if whitening is None or white.shape[2] == 1:
        return None
    return cells.cut(
        whitening @ directions.independent_directions(white, cells.standard[1], cells.rng)
    )


def principal_axis(cells: Cells) -> Densities:
    """Cut across a long axis, as k-means would."""
    (rows, weights), ratios = cells.standard, cells.spreads / cells.scale
    ratios /= ratios.max(axis=1, keepdims=True)
    axes = ratios * directions.principal_direction(rows * ratios[:, None], weights, cells.rng)
    return cells.cut(axes[..., None])


def core_and_tails(cells: Cells) -> Densities:
    """Part the inner rows from the outer ones, which gathers heavy tails and scattered outliers."""
    return cells.parents.with_newborn(cells.centres, 1.1)


def farthest_row(cells: Cells) -> Densities:
    """Start a component at the least likely row."""
    groups = cells.groups
    positions, values = groups.positions(), cells.log_densities[groups.positions()]
    firsts = groups.sizes.cumsum() - groups.sizes
    is_least = ~(values > np.minimum.reduceat(values, firsts).repeat(groups.sizes))
    rows = groups.rows[np.maximum.reduceat(positions * is_least, firsts)]
    return cells.parents.with_newborn(np.where(rows == rows, rows, cells.centres), 1.0)


def dense_spot(cells: Cells) -> Densities:
    """Start a narrow component where the rows are denser than the normal."""
    rows, weights = cells.standard
    at, spreads = directions.densest_spots(cells.white[0], weights, cells.rows, cells.rng)
    means = cells.centres + rows[np.arange(len(rows)), at] * cells.spreads
    return cells.parents.with_newborn(means, spreads.clip(1e-3, 0.7)[:, None])


def point_mass(cells: Cells) -> Densities | None:
    """Start a component on the point mass that holds most of the rows."""
    floor, groups = cells.update.floor, cells.groups
    assert floor is not None
    values = np.broadcast_to(floor.profile.point_masses[floor.owners], cells.centres.shape)
    if np.isnan(values).all():
        return None
    is_on = groups.rows[groups.positions()] == values.repeat(groups.sizes, axis=0)
    counts = np.add.reduceat(is_on, groups.sizes.cumsum() - groups.sizes, dtype=np.intp)
    counts[(counts == groups.sizes[:, None]) | (cells.least > 0.01 * np.square(cells.spreads))] = 0
    chosen = (np.arange(counts.shape[1]) == counts.argmax(axis=1)[:, None]) & (counts > 0)
    return cells.parents.with_newborn(
        np.where(chosen, values, cells.centres), np.where(chosen, 1e-3, 1)
    )


WAYS: list[Callable[[Cells], Densities | None]] = [
    telling_column,
    telling_direction,
    principal_axis,
    core_and_tails,
    farthest_row,
    dense_spot,
    point_mass,
]


class Splits(NamedTuple):
    """For each of K components of G models, W pairs that could take its place."""

    pairs: Mixture  # G * K * W models of two components
    gains: np.ndarray  # (G, K, W), per row of the whole model

    def apply(
        self, mixture: Mixture, models: np.ndarray, appeal: np.ndarray, count: int
    ) -> Mixture:
        """Return the (B,) ``models`` with the ``count`` splits of most (B, K, W) appeal made."""
        parents = np.argsort(-appeal.max(axis=2), axis=1)[:, :count]
        ways = np.take_along_axis(appeal.argmax(axis=2), parents, axis=1)
        at = np.ravel_multi_index((models[:, None], parents, ways), self.gains.shape)
        return mixture.select(models).split(parents, self.pairs.select(at.ravel()))


def _random_labels(rows: Engine, densities: Densities, rng: np.random.Generator) -> np.ndarray:
    """Draw a component for each row, by its responsibilities."""
    table, k = rows.table, densities.means.shape[1]
    if not rows.is_grouped and table.n_rows > (step := max(c.LOCAL_VALUES // k, 1)):
        values = table.read(0, table.n_rows, table.dtype)
        parts = (
            rows.on(table.with_rows(values[i : i + step])) for i in range(0, len(values), step)
        )
        return np.concatenate([_random_labels(part, densities, rng) for part in parts])
    probabilities = rows.per_row("probabilities", densities)
    if isinstance(table, Groups):
        probabilities = probabilities[table.positions()]
    labels, draws = probabilities.argmax(axis=1), rng.random(len(probabilities))
    # Most rows keep their best component, and need no running sum.
    cells = np.arange(len(labels))
    moved = np.flatnonzero(draws > probabilities[cells, labels])
    others = probabilities[moved]
    draws = draws[moved] - others[cells[: len(moved)], labels[moved]]
    others[cells[: len(moved)], labels[moved]] = 0
    labels[moved] = np.minimum((others.cumsum(axis=1) < draws[:, None]).sum(axis=1), k - 1)
    return labels


def _sort_by_component(rows: Engine, mixture: Mixture, rng: np.random.Generator) -> Groups:
    table, k = rows.table, mixture.n_components
    labels = _random_labels(rows, mixture.densities(), rng)
    if isinstance(table, Groups):
        labels += k * table.owners()
    order = labels.astype(np.min_scalar_type(len(mixture) * k)).argsort(kind="stable")
    order = table.positions()[order] if isinstance(table, Groups) else order
    sides = {name: values[order] for name, values in table.sides.items()}
    sizes = np.bincount(labels, minlength=len(mixture) * k)
    values = table.read(0, table.n_rows, table.dtype)[order]
    return Groups(values, sides, sizes, table.threads, table.has_missing)


def find_splits(
    rows: Engine,
    mixture: Mixture,
    update: Update,
    scale: np.ndarray,
    iterations: int,
    rng: np.random.Generator,
) -> Splits:
    """Try every way of splitting every component of G models, whose units are the (G, D) scale."""
    (n_models, k), everything = mixture.weights.shape, _sort_by_component(rows, mixture, rng)
    live = np.flatnonzero(everything.sizes > 1)
    if not len(live):
        live = np.flatnonzero(everything.sizes)
    owners, groups = live // k, everything.select(live)
    start = mixture.pick((live % k)[:, None], owners[:, None]).replace(
        weights=np.ones((len(live), 1))
    )
    cells = Cells(groups, start, update.select(owners), scale[owners], rng)
    ways = [found for way in WAYS if (found := way(cells)) is not None]

    each = np.tile(np.arange(len(live)), len(ways))
    tries, update = cells.rows.select(each), cells.update.select(each)
    first = tries.e_step(Densities.concatenate(ways), hard=True)
    pairs = update(first, cells.parents.pick(np.zeros((1, 2), np.intp), each[:, None])).mixture
    if iterations:
        pairs = run_em(tries, pairs, update, StoppingRule(iterations, 0.0, False, False)).mixture
    after = tries.likelihood(pairs.densities())[0].reshape(len(ways), -1).T
    weights = groups.row_weights(0, groups.n_rows)[groups.positions()]
    before = np.bincount(groups.owners(), weights * cells.log_densities[groups.positions()])

    gains, places = (
        np.full((n_models * k, len(ways)), -np.inf),
        np.zeros((n_models * k, len(ways)), np.intp),
    )
    totals = np.bincount(np.arange(n_models).repeat(k), everything.model_weights)
    gains[live] = (after - before[:, None]) / totals[owners, None]
    places[live] = np.arange(len(each)).reshape(len(ways), -1).T
    return Splits(pairs.select(places.ravel()), gains.reshape(n_models, k, -1))
