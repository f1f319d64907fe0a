"""What a picture of components shows: some columns of a model, and of a sample of rows."""

import copy
from typing import Any, NamedTuple

import numpy as np

from fastgmm.engine.devices import is_on_gpu
from fastgmm.estimators import checks
from fastgmm.models.families import Full

_MOST_ROWS, _MOST_VALUES = 500_000, 2**23
_LONGEST_LABEL = 30


class Scene(NamedTuple):
    """K components and N rows, in the D columns that are drawn."""

    labels: list[str]
    shown: list[int]  # the components that are drawn
    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, D)
    covariances: np.ndarray  # (K, D, D), whatever the family
    rows: np.ndarray  # (N, D), with NaN where a value is missing; N is 0 without data
    row_weights: np.ndarray  # (N,)
    limits: np.ndarray  # (D, 2), of the view

    def observed(self, *columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that have all of some columns, and their weights."""
        rows = self.rows[:, columns]
        complete = ~np.isnan(rows).any(axis=1)
        return rows[complete], self.row_weights[complete]

    def share_outside(self) -> float:
        """Return the share of the rows that lie beyond the view in some column."""
        outside = ((self.rows < self.limits[:, 0]) | (self.rows > self.limits[:, 1])).any(axis=1)
        return float(np.average(outside, weights=self.row_weights)) if outside.size else 0.0

    def bin_edges(self, column: int, n_bins: int) -> np.ndarray:
        """Cut a column's view into about ``n_bins``."""
        low, high = self.limits[column]
        width, values = (high - low) / n_bins, self.rows[:, column]
        values = np.unique(values[(low <= values) & (values <= high)])
        # Rounded values would show stripes, unless each bin spans equally many possible ones.
        step = np.diff(values).min() if len(values) > 2 else 0
        if width / 20 < step < (high - low) / 10:
            width = step * max(round(width / step), 1)
            low = values[0] - step / 2 - width * np.ceil((values[0] - low) / width)
        return low + width * np.arange(np.ceil((high - low) / width) + 1)


def most_telling(model: Any, count: int) -> list[int]:
    """Return the columns in which the components differ most, in the model's order."""
    mixture = model._mixture()
    weights, means = mixture.weights[0], mixture.means[0]
    between = weights @ np.square(means - weights @ means)
    within = weights @ mixture.variances[0]
    ratios = between / np.where(within > 0, within, 1)
    return sorted(np.argsort(-ratios, kind="stable")[:count].tolist())


def _bulk(values: np.ndarray, weights: np.ndarray | None = None) -> list[float]:
    """Return the range of the values without far outliers, which would squeeze the rest."""
    if not (seen := ~np.isnan(values)).any():
        return []
    values, weights = values[seen], None if weights is None else weights[seen]
    low, high = np.quantile(values, [0.05, 0.95], weights=weights, method="inverted_cdf")
    reach = 2 * (high - low) or np.inf
    near = values[(low - reach <= values) & (values <= high + reach)]
    return np.quantile(near, [1e-4, 1 - 1e-4]).tolist()


def _view(ends: list[float]) -> tuple[float, float]:
    margin = 0.04 * (max(ends) - min(ends)) or 0.5 * max(abs(ends[0]), 1)
    return min(ends) - margin, max(ends) + margin


def _label(name: str) -> str:
    text = name if name.isprintable() else repr(name)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _occupied(model: Any) -> list[int]:
    """Leave out the components of a Bayesian mixture that have no rows, and show only its prior."""
    if not hasattr(model, "mean_precision_"):
        return list(range(model._mixture().n_components))
    counts = model.mean_precision_ - model.mean_precision_prior_
    return np.flatnonzero(counts > 1e-6 * counts.sum()).tolist()


def open_scene(model: Any, X: Any, columns: Any, sample_weight: Any) -> Scene:
    """Gather what is drawn. The same arguments give the same scene."""
    whole, names, rng = model._mixture(), model._names(), np.random.default_rng(0)
    d = whole.means.shape[2]
    chosen = checks.columns(columns, names, d)
    mixture = whole.marginal(chosen)
    rows, row_weights = np.empty((0, len(chosen))), np.empty(0)
    if X is not None:
        size = min(_MOST_ROWS, _MOST_VALUES // d)
        viewer = copy.copy(model)
        if not is_on_gpu(X):  # drawing a sample needs no GPU
            viewer.device = "cpu"
        source = viewer._open_known(
            X, d, sample_weight, [], marginalize=viewer.device == "cpu"
        ).source
        batch = source.for_fitting(size, rng).draw(size, rng)
        rows = batch.rows[:, chosen].astype(float)
        row_weights = batch.weights
    # The view holds both the rows and the model, so that a misfit shows.
    typical = mixture.sample(1000, rng)[0]
    limits = [
        _view(_bulk(a) + _bulk(b, row_weights)) for a, b in zip(typical.T, rows.T, strict=True)
    ]
    labels = [_label(names[j]) if names else f"x{j}" for j in chosen]
    weights, means, covariances = (array[0] for array in mixture.relax(Full).arrays)
    return Scene(
        labels, _occupied(model), weights, means, covariances, rows, row_weights, np.array(limits)
    )
