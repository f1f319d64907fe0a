"""``fastgmm fit``."""

import math
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import click

import fastgmm
from fastgmm.cli import options
from fastgmm.cli.columns import columns_read
from fastgmm.cli.outputs import Output, require_distinct

FAMILIES = ("full", "tied", "diag", "spherical")
_MOST_SIZES = 1000  # more values of K than this are a slip of the finger


def _sizes(ctx: click.Context, param: click.Parameter, value: str | None) -> list[int]:
    sizes: set[int] = set()
    for part in value.split(",") if value is not None else ():
        bounds = re.fullmatch(r"([0-9]{1,9})(?:\.\.([0-9]{1,9}))?", part.strip())
        span = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else range(0)
        if not 0 < len(span) <= _MOST_SIZES or 0 in span:
            raise click.BadParameter(f"{value!r} is not like 8, 1..12 or 2,4,8.")
        sizes.update(span)
    return sorted(sizes)


def _floor(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
    if value in (None, "auto"):
        return value
    if not 0 <= (number := click.FLOAT.convert(value, param, ctx)) < math.inf:
        raise click.BadParameter("Give auto, or a finite number of at least 0.")
    return number


def _new_estimator(sizes: list[int], families: tuple[str, ...]) -> Any:
    if len(sizes) > 1 or len(set(families)) > 1:
        return fastgmm.GaussianMixtureIC(sizes, covariance_type=families or FAMILIES)
    return fastgmm.GaussianMixture(sizes[0], covariance_type=families[0] if families else "full")


def _resumed_estimator(start: Path, sizes: list[int], families: tuple[str, ...]) -> Any:
    model = fastgmm.load(start)
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "warm_start"):
        raise ValueError(f"--start takes a mixture, and {start} is a {type(model).__name__}.")
    k, family = model.n_components, model.covariance_type
    if {*sizes, *families} - {k, family}:
        raise click.UsageError(f"--start sets K={k} and {family}. Leave out -k and --family.")
    return model.set_params(warm_start=True)


def _forget_the_run(model: Any) -> None:
    """Reset the settings that whoever loads the model should not inherit."""
    for each in (model, getattr(model, "best_estimator_", model)):
        each.set_params(verbose=0, n_jobs=None, checkpoint=None)
        if hasattr(each, "warm_start"):
            each.set_params(warm_start=False)


def _describe_input(model: Any, files: Any, weights: str | None) -> dict[str, Any]:
    used = columns_read(model, files)
    reasons = dict.fromkeys(files.columns, "not in the model") | files.left_out
    reasons |= {weights: "weights"} if weights else {}
    return {
        "files": list(map(str, files.paths)),
        "rows": files.count_rows()[0],
        "columns": used,
        "left_out": {name: reason for name, reason in reasons.items() if name not in used},
    }


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option(
    "-k",
    "sizes",
    metavar="K",
    callback=_sizes,
    help="The number of components. Of several, as in 1..12 or 2,4,8, BIC chooses one.",
)
@click.option("-o", "--output", type=Output(), required=True, help="The model file to write.")
@click.option(
    "--family",
    "families",
    type=click.Choice(FAMILIES),
    multiple=True,
    help="The covariances' form; may be repeated.  [default: full for one K, all for several]",
)
@options.names("--columns", "The features.  [default: the numeric columns, less row counters]")
@options.weights
@options.missing
@click.option("--start", type=options.FILE, metavar="MODEL", help="A model to go on from.")
@click.option("--checkpoint", type=Output(), help="A file from which a killed fit goes on.")
@click.option("--max-iter", type=click.IntRange(1), help="The most iterations.  [default: 1000]")
@click.option("--reg-covar", metavar="NUMBER", callback=_floor, help="Added to the variances.")
@options.seed
@options.threads
@options.device
@options.as_json
@options.reading
def fit(
    data: tuple[str, ...],
    sizes: list[int],
    output: Path,
    families: tuple[str, ...],
    columns: list[str],
    weights: str | None,
    missing: str | None,
    start: Path | None,
    checkpoint: Path | None,
    max_iter: int | None,
    reg_covar: float | str | None,
    seed: int | None,
    threads: int | None,
    device: str,
    as_json: bool,
    exclude: list[str],
    **reading: Any,
) -> None:
    """Fit a mixture to DATA, and save it.

    DATA are Parquet, CSV or .npy files, folders of them, or globs.
    """
    if not sizes and start is None:
        raise click.UsageError("Give the number of components with -k, or a model with --start.")
    require_distinct(output, [start, checkpoint])
    require_distinct(checkpoint, [start])

    from sklearn.exceptions import ConvergenceWarning

    from fastgmm.cli.summary import describe, print_summary
    from fastgmm.io.paths import format_of

    # Every input has such a name. So has the first file of `-o *.csv`, which is not among them.
    for path in filter(None, [output, checkpoint]):
        if format_of(path):
            raise click.UsageError(f"{str(path)!r} is named like data. Use a name like model.npz.")

    model = _resumed_estimator(start, sizes, families) if start else _new_estimator(sizes, families)
    given = {"missing": missing, "max_iter": max_iter, "reg_covar": reg_covar, "random_state": seed}
    model.set_params(**{name: value for name, value in given.items() if value is not None})
    model.set_params(verbose=int(sys.stderr.isatty()), checkpoint=checkpoint)
    model.set_params(n_jobs=threads, device=device)

    exclude += [weights] if weights else []
    with fastgmm.scan(data, columns or None, exclude=exclude, **reading) as files:
        require_distinct(output, files.paths)
        require_distinct(checkpoint, files.paths)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(files, sample_weight=weights)  # the summary tells of that trouble
        _forget_the_run(model)
        model.save(output)
        print_summary(describe(model) | _describe_input(model, files, weights), as_json)
