"""The numeric table in one or more files."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, Self

import numpy as np

from fastgmm.io.base import DataFile, Piece, Rows, abridge
from fastgmm.io.choice import Catalogue, Selection, describe_reasons
from fastgmm.io.csv_file import CsvTable
from fastgmm.io.csv_text import CsvOptions
from fastgmm.io.npy_file import NpyTable
from fastgmm.io.parquet_file import ParquetTable
from fastgmm.io.partitions import find_partition_keys, typed_key
from fastgmm.io.paths import PathLike, find_files, format_of
from fastgmm.io.schemas import common_type, conform
from fastgmm.io.spill import Spill

_AnyTable = CsvTable | NpyTable | ParquetTable


def _open_source(file: DataFile, options: CsvOptions) -> _AnyTable:
    found = format_of(file.path)
    if found == "csv":
        return CsvTable(file, options)
    return NpyTable(file) if found == "npy" else ParquetTable(file)


class Scan:
    """Files and the choice of their columns, as :func:`scan` returns them.

    Attributes
    ----------
    paths : list of Path
        The files, in the order of their rows.
    columns : list of str
        The features, unless a fitted model takes its own.
    left_out : dict
        The reason for each other column.
    named : bool
        Whether the files name their columns. If not, they are called "x0", "x1" and so on.
    chosen : bool
        Whether the features were named by the user.
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        options: CsvOptions,
        columns: Selection | None,
        exclude: Selection,
    ) -> None:
        files = [DataFile(path) for path in find_files(paths)]
        sources = [_open_source(file, options) for file in files]
        self._sources, self._catalogue = sources, Catalogue(sources, find_partition_keys(files))
        self._spills: list[Spill] = []
        self.paths = [file.path for file in files]
        self.columns, self.left_out = self._catalogue.choose(columns, exclude)
        self.named = all(source.named for source in sources)
        self.chosen = columns is not None

    def require_features(self, names: Sequence[str]) -> None:
        """Raise unless these columns can be the features together."""
        self._catalogue.require_features(names)

    def count_rows(self) -> tuple[int, np.ndarray]:
        """Count the rows of `pieces`, and those before each empty record that they omit."""
        starts = [0, *accumulate(source.n_rows for source in self._sources)]
        pairs = zip(starts, self._sources, strict=False)
        return starts[-1], np.concatenate([start + source.empty_records for start, source in pairs])

    def pieces(
        self,
        numbers: Sequence[str],
        keep: Sequence[str] = (),
        *,
        as_matrix: bool = False,
        threads: Callable[[], int] = lambda: 1,
    ) -> list[Piece]:
        """Cover all rows, in order, with the columns ``numbers`` and then the rest of ``keep``.

        Numbers keep each file's precision. Kept columns have one type in all files.
        With ``as_matrix``, files that hold rows may give matrices in place of Arrow batches.
        """
        numbers = list(dict.fromkeys(numbers))
        others = [name for name in dict.fromkeys(keep) if name not in numbers]
        self._catalogue.require(numbers, numeric=True)
        self._catalogue.require(others, numeric=False)
        self.verify()
        keys = {
            name: typed_key(key, name in numbers)
            for name, key in self._catalogue.folder_keys.items()
            if name in numbers or name in others
        }
        stored_numbers = [name for name in numbers if name not in keys]
        stored_others = [name for name in others if name not in keys]
        if not stored_numbers and not stored_others:
            stored_others = list(self._sources[0].columns)[:1]  # something must count the rows
        as_matrix = as_matrix and not keep and not keys
        tables = {
            source.file: self._rows(source, stored_numbers, stored_others, as_matrix, threads)
            for source in self._sources
        }
        types = {
            name: common_type(name, tables, name in numbers) for name in keep if name not in keys
        }
        pieces = []
        for position, (file, rows) in enumerate(tables.items()):
            constants = {name: values[position] for name, values in keys.items()}
            pieces += conform(file, rows, numbers + others, constants, types)
        return pieces

    def _rows(
        self,
        source: _AnyTable,
        numbers: list[str],
        others: list[str],
        as_matrix: bool,
        threads: Callable[[], int],
    ) -> Rows:
        if not isinstance(source, CsvTable):
            return source.rows(numbers + others, as_matrix)
        spill = next((spill for spill in self._spills if spill.covers(numbers, others)), None)
        if spill is None:
            sources = [source for source in self._sources if isinstance(source, CsvTable)]
            self._spills.append(spill := Spill(sources, numbers, others, threads))
        return spill.rows(source, numbers, others, as_matrix)

    def verify(self) -> None:
        """Raise if any file is missing or has changed since the scan."""
        for source in self._sources:
            source.file.verify()

    def close(self) -> None:
        """Free the temporary space of parsed CSV files. A later use parses them again."""
        while self._spills:
            self._spills.pop().close()

    def __enter__(self) -> Self:
        """Return the scan, to be closed at the end of the block."""
        return self

    def __exit__(self, *exception: object) -> None:
        """Close the scan."""
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the spills, which belong to this process."""
        return {**vars(self), "_spills": []}

    def __repr__(self) -> str:
        """Show the files, the features, and what was left out."""
        files = abridge((str(source.file) for source in self._sources), 3)
        left_out = f"; left out: {describe_reasons(self.left_out)}" if self.left_out else ""
        return f"<Scan of {files}; columns: {abridge(map(repr, self.columns))}{left_out}>"
