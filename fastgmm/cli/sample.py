"""``fastgmm sample``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import fastgmm
from fastgmm.cli import options
from fastgmm.cli.columns import column_names
from fastgmm.cli.outputs import require_distinct

_BATCH_VALUES = 2**20  # changing it changes what a seed gives


def _batches(model: Any, n_rows: int, seed: int | None, label: str) -> Iterator[Any]:
    import numpy as np
    import pyarrow as pa

    names, rng = column_names(model), np.random.default_rng(seed)
    is_mixture = hasattr(model, "weights_")
    if is_mixture and label in names:
        raise ValueError(f"The model has a column {label!r}. Rename the added one with --prefix.")
    step = max(_BATCH_VALUES // len(names), 1)
    for start in range(0, n_rows, step):
        drawn = model.sample(min(step, n_rows - start), rng)
        rows, added = (drawn[0], {label: drawn[1]}) if is_mixture else (drawn, {})
        yield pa.RecordBatch.from_pydict(dict(zip(names, rows.T, strict=True)) | added)


@click.command()
@options.model
@click.option("-n", "n_rows", type=click.IntRange(1), required=True, help="The number of rows.")
@options.table_output
@options.seed
@options.prefix
def sample(
    model_path: Path, n_rows: int, output: Path | None, seed: int | None, prefix: str
) -> None:
    """Draw random rows from a model, with their labels."""
    require_distinct(output, [model_path])

    from fastgmm.cli.tables import write_table

    write_table(_batches(fastgmm.load(model_path), n_rows, seed, prefix + "label"), output, n_rows)
