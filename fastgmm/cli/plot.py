"""``fastgmm plot``."""

from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import fastgmm
from fastgmm.cli import options
from fastgmm.cli.columns import column_names
from fastgmm.cli.errors import SYSTEM_FAULT, Failure
from fastgmm.cli.messages import tell
from fastgmm.cli.outputs import Output, require_distinct
from fastgmm.io.atomic import replacing


def _draw(kind: str, model: Any, files: Any, columns: list[str], weights: str | None) -> Any:
    if kind != "fit":
        return getattr(fastgmm.plot, kind)(model).figure
    positions = {name: j for j, name in enumerate(column_names(model))}
    chosen = [positions.get(name, name) for name in columns] or None
    return fastgmm.plot.pairs(model, files, chosen, sample_weight=weights)


@click.command()
@options.model
@click.argument("data", nargs=-1)
@click.option(
    "-o",
    "--output",
    type=Output(".png", ".svg", ".pdf"),
    required=True,
    help="A .png, .svg or .pdf file.",
)
@click.option(
    "--kind",
    type=click.Choice(["fit", "criterion", "convergence"]),
    default="fit",
    show_default=True,
    help="The components over DATA, the criterion against K, or the likelihood by iteration.",
)
@options.names("--columns", "The model's columns to draw.  [default: up to five]")
@options.weights
@options.reading
def plot(
    model_path: Path,
    data: tuple[str, ...],
    output: Path,
    kind: str,
    columns: list[str],
    weights: str | None,
    exclude: list[str],
    **reading: Any,
) -> None:
    """Draw a model, over DATA if they are given."""
    if kind != "fit" and (data or columns):
        raise click.UsageError(f"--kind {kind} takes no DATA and no --columns.")
    require_distinct(output, [model_path])
    try:
        import_module("fastgmm.plot")
    except ModuleNotFoundError as error:
        raise Failure(str(error), SYSTEM_FAULT) from None

    import matplotlib.pyplot as plt

    plt.switch_backend("agg")  # a batch job has no display
    model = fastgmm.load(model_path)
    exclude += [weights] if weights else []
    with fastgmm.scan(data, exclude=exclude, **reading) if data else nullcontext() as files:
        require_distinct(output, files.paths if files else [])
        figure = _draw(kind, model, files, columns, weights)
    plt.close(figure)  # pyplot lets go of it, and it can still be saved
    with replacing(output) as file:
        figure.savefig(file, format=output.suffix[1:].lower(), dpi=130)
    tell(f"Wrote {output}.")
