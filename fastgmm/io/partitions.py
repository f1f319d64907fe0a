"""Columns that live in folder names, such as ``year=2024``."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from fastgmm.io.base import DataFile
from fastgmm.io.lossless import LosslessType, restore


def find_partition_keys(files: Sequence[DataFile]) -> dict[str, pa.Array]:
    """Return each key's value for each file, as text; null where a file's path lacks the key."""
    paths = [Path(file.label) for file in files]
    folders = (name for path in paths for name in path.parent.parts if name.find("=") > 0)
    schema = pa.schema({unquote(name.partition("=")[0]): pa.string() for name in folders})
    if not schema:
        return {}
    import pyarrow.dataset as ds  # slow to import

    # As text, since the types that Arrow infers would turn month=01 into 1.
    hive, rows = ds.HivePartitioning(schema), []
    for file, path in zip(files, paths, strict=True):
        with file.reading():
            rows.append(ds.get_partition_keys(hive.parse(path.as_posix())))
    return {name: pa.array([row.get(name) for row in rows], pa.string()) for name in schema.names}


def typed_key(cells: pa.Array, as_number: bool) -> pa.Array:
    """Return a key's values in a type that loses nothing, or as numbers in any case."""
    lossless = LosslessType()
    lossless.observe(cells, ".")
    is_text = lossless.type == pa.string()
    return restore(cells, pa.float64() if as_number and is_text else lossless.type)
