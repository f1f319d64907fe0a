"""Columns that live in folder names, such as ``year=2024``."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from fastgmm.io.base import DataFile
from fastgmm.io.cells import is_number
from fastgmm.io.lossless import LosslessType, restore

_NULL = "__HIVE_DEFAULT_PARTITION__"


class PartitionKey:
    """One key's value for each file, as text; null where a file's path lacks the key."""

    def __init__(self, values: list[str | None]) -> None:
        self._cells = pa.array(values, pa.string())
        self.is_numeric = all(value is None or is_number(value, ".") for value in values)

    def numbers(self) -> pa.Array:
        """Return the values as numbers."""
        kept = self.kept()
        return restore(kept, pa.float64()) if kept.type == pa.string() else kept

    def kept(self) -> pa.Array:
        """Return the values in a type that loses nothing."""
        lossless = LosslessType()
        lossless.observe(self._cells, ".")
        return restore(self._cells, lossless.type)


def find_partition_keys(files: Sequence[DataFile]) -> dict[str, PartitionKey]:
    """Return the keys in the files' paths."""
    values: dict[str, list[str | None]] = {}
    for position, file in enumerate(files):
        for folder in Path(file.label).parent.parts:
            key, equals, value = map(unquote, folder.partition("="))
            if key and equals:
                if key not in values:
                    values[key] = [None] * len(files)
                values[key][position] = None if value == _NULL else value
    return {key: PartitionKey(cells) for key, cells in values.items()}
