"""What `fit` and `show` say about a model, as JSON or as text."""

import json
import math
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from fastgmm.cli.columns import column_names
from fastgmm.cli.messages import printable
from fastgmm.io.base import abridge

_MOST_COLUMNS, _WIDTH, _RUNNERS_UP = 24, 100, 3
_DEGENERACIES = {
    "starved": "it has no rows",
    "collapsed": "it has about one value in some column",
    "rank-deficient": "it has too few rows, or columns that depend on each other",
}


def _values_at_the_floor(model: Any, collapsed: list[int]) -> Iterator[str]:
    if not collapsed or not hasattr(model, "floors_"):
        return
    from fastgmm.estimators.reporting import collapsed_value  # too slow an import for --help

    names, floors = column_names(model), model.floors_
    values = (
        f"{names[j]} = {collapsed_value(model.means_[k, j], floors[k, j])}"
        for k in collapsed
        for j in np.flatnonzero(floors[k])
    )
    if found := list(dict.fromkeys(values)):
        yield f"It is {abridge(found)}. For a constant, a flag or a code, exclude the column."


def _trouble(model: Any) -> Iterator[str]:
    if getattr(model, "n_iter_", 0) and not model.converged_:
        yield f"EM did not converge in {model.n_iter_} iterations. Raise --max-iter."
    degenerate = getattr(model, "degenerate_components_", {})
    for reason in dict.fromkeys(degenerate.values()):
        found = abridge(str(k) for k, own in degenerate.items() if own == reason)
        yield f"Component {found}: {reason} ({_DEGENERACIES[reason]})."
    yield from _values_at_the_floor(model, [k for k in degenerate if degenerate[k] == "collapsed"])
    tried = getattr(model, "results_", {}).get("n_components", [0])
    if min(tried) < max(tried) == model.best_params_["n_components"]:
        yield "The best K is the largest that was tried, so a larger one may be better."


def describe(model: Any) -> dict[str, Any]:
    """Return the facts of any fitted estimator. Those that it does not have are None."""
    mixture = model._mixture()
    weights, means, covariances = (array[0] for array in mixture.arrays)
    results = getattr(model, "results_", {})
    rows = zip(*results.values(), strict=True)
    return {
        "estimator": type(model).__name__,
        "n_components": len(weights),
        "family": mixture.name,
        "columns": column_names(model),
        "missing": model.missing,
        "total_weight": getattr(model, "n_samples_seen_", None),
        "converged": getattr(model, "converged_", None),
        "iterations": getattr(model, "n_iter_", None),
        "lower_bound": getattr(model, "lower_bound_", None),
        "weights": weights,
        "means": means,
        "standard_deviations": np.sqrt(mixture.variances[0]),
        "covariances": mixture.form.to_public(covariances, len(weights)),
        "criterion": getattr(model, "criterion", None),
        "candidates": [dict(zip(results, row, strict=True)) for row in rows],
        "trouble": list(_trouble(model)),
    }


def _strict(value: Any) -> Any:
    """Return plain data, with None for NaN and infinity, which JSON lacks."""
    match value:
        case np.ndarray() | np.generic():
            return _strict(value.tolist())
        case dict():
            return {key: _strict(item) for key, item in value.items()}
        case list():
            return list(map(_strict, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _ranking(summary: dict[str, Any], criterion: str) -> str:
    """List the chosen model and the runners-up, with a tilde before each estimate."""
    chosen = summary["family"], summary["n_components"]

    def rank(c: dict[str, Any]) -> tuple[bool, float]:
        is_other = (c["covariance_type"], c["n_components"]) != chosen
        return is_other, c[criterion]

    fitted = [c for c in summary["candidates"] if math.isfinite(c[criterion])]
    scores = (
        f"{c['covariance_type']} K={c['n_components']}: "
        + (f"{c[criterion]:.1f}" if c["status"] == "finished" else f"~{c[criterion]:.0f}")
        for c in sorted(fitted, key=rank)[: 1 + _RUNNERS_UP]
    )
    return f"{', '.join(scores)} (of {len(summary['candidates'])} tried)"


def _facts(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if "rows" in summary:
        files = summary["files"]
        source = files[0] if len(files) == 1 else f"{len(files):,} files"
        yield "rows", f"{summary['rows']:,} from {source}"
    if summary["total_weight"] not in (None, summary.get("rows")):
        yield "weight", f"{summary['total_weight']:,.12g} in all rows"
    yield "columns", abridge(summary["columns"])
    if left_out := summary.get("left_out"):
        yield "left out", abridge(f"{name} ({reason})" for name, reason in left_out.items())
    yield "model", f"{summary['estimator']}, {summary['family']}, K={summary['n_components']}"
    if name := summary["criterion"]:
        yield name.upper(), _ranking(summary, name)
    if iterations := summary["iterations"]:
        is_bayesian = summary["estimator"] == "BayesianGaussianMixture"
        measure = "lower bound" if is_bayesian else "log-likelihood per row"
        ending = "converged" if summary["converged"] else "stopped"
        yield "fit", f"{measure} {summary['lower_bound']:.6g}, {ending} at iteration {iterations}"


def _mean_and_spread(mean: float, spread: float) -> str:
    # Enough digits to show the spread, however far from zero the mean is.
    ratio = abs(mean) / spread if spread else 1e3
    digits = min(3 + math.ceil(math.log10(max(ratio, 1))), 15)
    return f"{mean:.{digits}g} ± {spread:.3g}"


def _aligned(heading: str, cells: list[str]) -> list[str]:
    column = [printable(heading), *cells]
    return [cell.rjust(max(map(len, column))) for cell in column]


def _table(summary: dict[str, Any]) -> Iterator[str]:
    """Yield a line per component, in as many blocks as the columns need."""
    weights, means, spreads = (summary[key] for key in ("weights", "means", "standard_deviations"))
    d = means.shape[1]
    names = summary["columns"]
    if len(names) != d:  # one column of lists
        names = [f"{names[0]}[{j}]" for j in range(d)]
    numbers = _aligned("component", [str(k) for k in range(len(weights))])
    blocks = [[numbers, _aligned("weight", [f"{weight:.3g}" for weight in weights])]]
    for j, name in enumerate(names[:_MOST_COLUMNS]):
        column = _aligned(name, list(map(_mean_and_spread, means[:, j], spreads[:, j])))
        if j and sum(len(each[0]) + 3 for each in [*blocks[-1], column]) > _WIDTH:
            blocks.append([numbers])
        blocks[-1].append(column)
    for block in blocks:
        yield ""
        yield from map("   ".join, zip(*block, strict=True))
    if d > _MOST_COLUMNS:
        yield f"... and {d - _MOST_COLUMNS:,} more columns, which --json gives."


def print_summary(summary: dict[str, Any], as_json: bool) -> None:
    """Write what `describe` gave, and what `fit` added, to standard output."""
    if as_json:
        click.echo(json.dumps(_strict(summary), allow_nan=False))
        return
    lines = [f"{label + ':':9} {printable(text)}" for label, text in _facts(summary)]
    lines += [f"trouble:  {line}" for line in summary["trouble"]]
    click.echo("\n".join([*lines, *_table(summary)]))
