"""A model's components over the rows: curves for one column, and ellipses for two."""

from itertools import product
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patheffects import withStroke
from scipy.stats import chi2, norm

from fastgmm.plot.axes import given_or_new
from fastgmm.plot.scene import Scene, most_telling, open_scene

_RADIUS = np.sqrt(chi2.ppf(0.95, 2))  # an ellipse holds 95% of its component
_MOST_DOTS, _MOST_NUMBERED, _DEFAULT_COLUMNS = 10_000, 20, 5
# One row in a bin stays visible, and the fullest bin stays lighter than the lines.
_SHADES = ListedColormap(mpl.colormaps["Greys"](np.linspace(0.15, 0.68, 128)))
# Grey is the colour of the rows.
_COLOURS = [colour for name, colour in mpl.colors.TABLEAU_COLORS.items() if name != "tab:gray"]


def _colour(component: int) -> Any:
    return _COLOURS[component % len(_COLOURS)]


def _draw_density(ax: Axes, scene: Scene, j: int) -> None:
    low, high = scene.limits[j]
    means = scene.means[:, j]
    spreads = np.maximum(np.sqrt(scene.covariances[:, j, j]), 1e-6 * (high - low))
    # Each component has points of its own, so that no narrow one falls between two.
    own = means + spreads * np.linspace(-4, 4, 41)[:, None]
    grid = np.union1d(np.linspace(low, high, 400), own.clip(low, high))
    curves = scene.weights * norm.pdf(grid[:, None], means, spreads)
    top = curves.sum(axis=1).max()

    rows, weights = scene.observed(j)
    if len(rows):
        edges = scene.bin_edges(j, int(np.clip(2 * np.sqrt(len(rows)), 10, 150)))
        heights = np.histogram(rows, edges, weights=weights[:, None])[0]
        heights = heights / (weights.sum() * np.diff(edges))
        ax.stairs(heights, edges, fill=True, color="0.82")
        top = np.clip(top, heights.max(), 2 * heights.max()) or top  # a spike is cut off
    ax.plot(grid, curves.sum(axis=1), color="black", linewidth=1.8, label="mixture")
    for k in scene.shown:
        label = f"component {k}: {scene.weights[k]:.1%}"
        ax.plot(grid, curves[:, k], color=_colour(k), linewidth=1.1, label=label)
    ax.set(xlim=(low, high), ylim=(0, 1.05 * top), ylabel="density")
    ax.set_xlabel(scene.labels[j], parse_math=False)


def _draw_rows(ax: Axes, scene: Scene, i: int, j: int) -> None:
    rows, weights = scene.observed(i, j)
    if len(rows) > _MOST_DOTS:
        n_bins = int(np.clip(np.sqrt(len(rows)) / 2, 50, 160))
        x, y = scene.bin_edges(i, n_bins), scene.bin_edges(j, n_bins)
        counts = np.histogram2d(rows[:, 0], rows[:, 1], (x, y), weights=weights)[0]
        if counts.any():
            image = np.ma.masked_equal(counts.T, 0)
            ax.pcolormesh(x, y, image, cmap=_SHADES, norm=LogNorm(), rasterized=True)
    elif len(rows):
        areas = np.clip(weights / weights.mean(), 0.1, 15) * (9 if len(rows) < 2000 else 3)
        ax.scatter(rows[:, 0], rows[:, 1], areas, color="0.4", alpha=0.5, linewidths=0)


def _draw_ellipses(ax: Axes, scene: Scene, i: int, j: int) -> None:
    _draw_rows(ax, scene, i, j)
    angles, halo = np.linspace(0, 2 * np.pi, 121), [withStroke(linewidth=2.5, foreground="white")]
    for k in scene.shown:
        mean, covariance = scene.means[k], scene.covariances[k]
        # By spreads and correlation, since eigenvectors are lost between very different units.
        across, up = np.sqrt(covariance[[i, j], [i, j]])
        lag = np.arccos(np.clip(covariance[i, j] / (across * up or 1), -1, 1))
        ax.plot(
            mean[i] + _RADIUS * across * np.cos(angles),
            mean[j] + _RADIUS * up * np.cos(angles - lag),
            color=_colour(k),
            linewidth=0.5 + 1.3 * np.sqrt(scene.weights[k] / scene.weights.max()),
            label=f"component {k}",
        )
        if len(scene.weights) <= _MOST_NUMBERED:
            style: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold"}
            ax.annotate(str(k), (mean[i], mean[j]), color=_colour(k), path_effects=halo, **style)
    ax.set(xlim=scene.limits[i], ylim=scene.limits[j])
    ax.set_xlabel(scene.labels[i], parse_math=False)
    ax.set_ylabel(scene.labels[j], parse_math=False)


def _note_outliers(ax: Axes, scene: Scene) -> None:
    if share := scene.share_outside():
        note = f"{100 * share:.2g}% of rows out of view"
        ax.set_title(note, loc="right", fontsize="small", color="0.35")


def density(
    model: Any,
    X: Any = None,
    column: str | int = 0,
    *,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one column's fitted density and its components, over a histogram of X."""
    scene, ax = open_scene(model, X, [column], sample_weight), given_or_new(ax)
    _draw_density(ax, scene, 0)
    _note_outliers(ax, scene)
    if len(scene.weights) <= len(_COLOURS):
        ax.legend(frameon=False, fontsize="small")
    return ax


def ellipses(
    model: Any,
    X: Any = None,
    columns: Any = (0, 1),
    *,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the ellipse that holds 95% of each component in two columns, over the rows of X."""
    scene = open_scene(model, X, columns, sample_weight)
    if len(scene.labels) != 2:
        raise ValueError(f"Ellipses take two columns, not {columns!r}. See density and pairs.")
    ax = given_or_new(ax)
    _draw_ellipses(ax, scene, 0, 1)
    _note_outliers(ax, scene)
    return ax


def pairs(
    model: Any, X: Any = None, columns: Any = None, *, sample_weight: Any = None, ax: Any = None
) -> Any:
    """Draw `density` for each column and `ellipses` for each pair, and return the figure.

    Without ``columns``, they are the five in which the components differ most. ``ax`` is a square
    array of axes, with a row for each column.
    """
    columns = most_telling(model, _DEFAULT_COLUMNS) if columns is None else columns
    scene = open_scene(model, X, columns, sample_weight)
    d = len(scene.labels)
    if ax is None:
        side = max(2.3 * d, 7)
        ax = plt.subplots(d, d, figsize=(side, side if d > 1 else 4.5), layout="constrained")[1]
    if np.size(ax) != d * d:
        raise ValueError(f"{d} columns take {d} by {d} axes, but ax has {np.size(ax)}.")
    grid = np.reshape(ax, (d, d))
    for row, column in product(range(d), repeat=2):
        panel = grid[row, column]
        if column > row:
            panel.set_axis_off()
            continue
        if column == row:
            _draw_density(panel, scene, row)
            panel.set_yticks([])
        else:
            _draw_ellipses(panel, scene, column, row)
        panel.locator_params(axis="x", nbins=4 if d > 2 else 6)
        panel.tick_params(labelbottom=row == d - 1, labelleft=column == 0)
        panel.xaxis.label.set_visible(row == d - 1)
        panel.yaxis.label.set_visible(column == 0)
    _note_outliers(grid[0, 0], scene)
    if len(scene.weights) <= len(_COLOURS):
        grid[0, -1].legend(*grid[0, 0].get_legend_handles_labels(), frameon=False, fontsize="small")
    return grid[0, 0].figure
