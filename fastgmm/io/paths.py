"""From paths, globs and folders to a list of data files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from pathlib import Path

import pyarrow as pa

from fastgmm.io.base import DataFile, abridge, logger
from fastgmm.io.table_formats import refuse_managed_tables

PathLike = str | os.PathLike[str]

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_FORMAT = re.compile(
    r"(?i)\.(?:(?P<parquet>parquet|pq|parq)|(?P<csv>(csv|tsv|txt)(\.gz|\.bz2|\.zst)?)|(?P<npy>npy))$"
)
# Parquet has these names too. In a folder, one such as t.parquet.bak would double the rows.
_MAYBE_PARQUET = re.compile(r"[^.]*|.*\.(gz|gzip|snappy|zst|zstd|br|brotli|lz4|pqt|c\d+)", re.I)
_PART = re.compile(r"part[-_.].*|\d{6}_\d+(\..*)?")  # as Spark and Hive name their output
_SUPPORTED = "Parquet (.parquet), CSV (.csv, .tsv, .txt; also .gz, .bz2, .zst) or .npy"


def format_of(path: Path) -> str | None:
    """Return "parquet", "csv" or "npy" by the extension, or else by Parquet's first bytes."""
    if found := _FORMAT.search(path.name):
        return found.lastgroup
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return "parquet" if file.read(4) == b"PAR1" else None


def _is_empty_part(path: Path) -> bool:
    """Tell whether a job wrote this file for a partition that had no rows."""
    if not (_PART.fullmatch(path.name) and format_of(path) == "csv"):
        return False
    with DataFile(path).reading(), open_bytes(path) as stream:
        return not stream.read(1)


def open_bytes(path: Path) -> pa.NativeFile:
    """Open a file, decompressed."""
    return pa.input_stream(path, _COMPRESSIONS.get(path.suffix.lower()))


def find_files(path_or_glob: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the files of each entry in natural order, and the entries in the order given."""
    entries = [path_or_glob] if isinstance(path_or_glob, str | os.PathLike) else list(path_or_glob)
    if not entries:
        raise ValueError("The list of files is empty.")
    files = [path for entry in entries for path in _expand(os.path.expanduser(entry))]
    parquet = (path for path in files if format_of(path) == "parquet")
    refuse_managed_tables({(p.resolve() if p.is_symlink() else p).parent for p in parquet})
    return list(filterfalse(_is_empty_part, files)) or files


def _expand(entry: str) -> list[Path]:
    if "://" in entry:
        raise ValueError(f"{entry} is a URL. Only local files can be read.")
    if os.path.isfile(entry):
        if format_of(Path(entry)) is None:
            refuse_managed_tables([Path(entry).parent])
            raise ValueError(f"{entry} does not have the extension of a {_SUPPORTED} file.")
        return [Path(entry)]
    if os.path.isdir(entry):
        root, found = Path(entry), set(_walk(Path(entry)))
    elif glob.escape(entry) != entry:
        root = next(path for path in Path(entry).parents if glob.escape(str(path)) == str(path))
        matches = map(Path, glob.glob(entry, recursive=True, include_hidden=True))
        found = {path for match in matches for path in _walk(match)}
    else:
        raise FileNotFoundError(f"{entry} does not exist.")

    asks_for_hidden = _is_hidden(Path(entry).relative_to(root))
    files, skipped = [], []
    for path in sorted(found, key=_natural_key):
        is_hidden = not asks_for_hidden and _is_hidden(path.relative_to(root))
        is_worth_opening = not is_hidden and _MAYBE_PARQUET.fullmatch(path.name)
        is_data = format_of(path) if is_worth_opening else _FORMAT.search(path.name)
        if is_data and not is_hidden:
            files.append(path)
        elif is_data or not is_hidden:  # only the likes of _SUCCESS go without a word
            skipped.append(str(path))
    if not files:
        refuse_managed_tables([root])
        others = f" It has only {abridge(skipped)}." if skipped else ""
        raise FileNotFoundError(f"No {_SUPPORTED} file was found in {entry}.{others}")
    if skipped:
        logger.warning("Skipped files that are hidden or of no known format: %s", abridge(skipped))
    return _once_each(files)


def _once_each(files: list[Path]) -> list[Path]:
    """Of the ways to one folder, keep the one with the fewest links, and then the first."""
    ways: dict[Path, Path] = {}
    for folder in sorted(dict.fromkeys(path.parent for path in files), key=_count_links):
        ways.setdefault(folder.resolve(), folder)
    kept = set(ways.values())
    return [path for path in files if path.parent in kept]


def _count_links(folder: Path) -> int:
    return sum(step.is_symlink() for step in (folder, *folder.parents))


def _walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    # Unlike os.walk and rglob, this raises for a folder that cannot be listed.
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:  # a link may lead back up
        for child in path.iterdir():
            yield from _walk(child, (*above, real))


def _is_hidden(relative: Path) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in relative.parts)


def _natural_key(path: Path) -> tuple[list[list[str | int]], str]:
    parts = [re.split(r"([0-9]+)", part) for part in path.parts]
    return [[int(run) if i % 2 else run for i, run in enumerate(p)] for p in parts], str(path)
