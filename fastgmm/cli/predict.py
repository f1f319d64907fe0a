"""``fastgmm predict``."""

from pathlib import Path
from typing import Any

import click

import fastgmm
from fastgmm.cli import options
from fastgmm.cli.outputs import require_distinct, require_outside


@click.command()
@options.model
@click.argument("data", nargs=-1, required=True)
@options.table_output
@options.names("--keep", "Columns of DATA to copy to the output.")
@options.prefix
@options.names("--columns", "The features, if the model or DATA has no names to find them by.")
@options.missing
@options.threads
@options.device
@options.reading
def predict(
    model_path: Path,
    data: tuple[str, ...],
    output: Path | None,
    keep: list[str],
    prefix: str,
    columns: list[str],
    missing: str | None,
    threads: int | None,
    device: str,
    **reading: Any,
) -> None:
    """Write each row's label, probability and log-density.

    The rows keep the order of DATA: Parquet, CSV or .npy files, folders of them, or globs.
    """
    require_distinct(output, [model_path])
    require_outside(output, data)

    from fastgmm.cli.tables import require_replaceable, write_table

    model = fastgmm.load(model_path)
    model.set_params(missing=missing or model.missing, n_jobs=threads, device=device)
    with fastgmm.scan(data, columns or None, **reading) as files:
        require_distinct(output, files.paths)
        require_replaceable(output, [*files.columns, *files.left_out])
        results = model.annotate(files, keep, prefix=prefix)
        write_table(results, output, files.count_rows()[0])
