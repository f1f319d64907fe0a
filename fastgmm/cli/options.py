"""Arguments and options that several commands share."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fastgmm.cli.errors import SYSTEM_FAULT, Failure
from fastgmm.cli.outputs import Output

Command = Callable[..., None]
FILE = click.Path(readable=False, path_type=Path)  # a missing file has an exit code of its own


def _split_names(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    if param.name == "columns" and not all(map(str.strip, values)):  # as from an unset variable
        raise click.BadParameter("Name at least one column.")
    try:
        return [name for row in csv.reader(values, skipinitialspace=True) for name in row]
    except csv.Error:
        raise click.BadParameter("Put a name that has a line break in double quotes.") from None


def names(flag: str, help: str) -> Callable[[Command], Command]:
    """Return an option for columns, which may be repeated or list several as a CSV row does."""
    return click.option(flag, metavar="A,B", multiple=True, callback=_split_names, help=help)


def _separator(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value in ("tab", r"\t"):
        return "\t"
    if value is not None and len(value) != 1 and value != "  ":
        raise click.BadParameter("Give one character, the word tab, or two spaces.")
    return value


def _device(ctx: click.Context, param: click.Parameter, value: str) -> str:
    if value != "cpu":
        from fastgmm.estimators import checks
        from fastgmm.kernels.cuda.device import open_gpu

        try:
            open_gpu(checks.device(value))
        except ValueError:
            raise click.BadParameter("Give cpu, cuda, or a device as in cuda:1.") from None
        except (ImportError, RuntimeError) as error:
            raise Failure(str(error), SYSTEM_FAULT) from None
    return value


def reading(command: Command) -> Command:
    """Add the options that a command hands to `fastgmm.scan` as they are."""
    options: list[Any] = [
        names("--exclude", "Columns of DATA that are not features."),
        click.option("--separator", metavar="CHAR", callback=_separator, help="CSV: such as ';'."),
        click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark."),
        click.option("--header/--no-header", default=None, help="CSV: whether a row has names."),
        click.option("--skip-rows", type=click.IntRange(0), help="CSV: lines above the table."),
        click.option("--encoding", default="utf-8", show_default=True, help="CSV: the encoding."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


model = click.argument("model_path", metavar="MODEL", type=FILE)
weights = click.option("--weights", metavar="COLUMN", help="The column of row weights.")
missing = click.option(
    "--missing",
    type=click.Choice(["error", "marginalize"]),
    help="Refuse missing values, or go by the observed ones.  [default: the model's, or error]",
)
prefix = click.option("--prefix", default="", help="Goes before the names of the added columns.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Makes a run repeatable.")
threads = click.option("--threads", type=click.IntRange(1), help="Every core by default.")
device = click.option(
    "--device", default="cpu", metavar="NAME", callback=_device, help="cuda runs it on a GPU."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
table_output = click.option(
    "-o",
    "--output",
    type=Output(".parquet", ".pq", ".parq", ".csv", allow_dash=True),
    help="A .parquet or .csv file.  [default: CSV on standard output]",
)
