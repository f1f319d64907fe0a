"""From paths, globs and folders to a list of data files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastgmm.io.base import abridge, logger

PathLike = str | os.PathLike[str]

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_FORMATS = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **{text + packed: "csv" for text in (".csv", ".tsv", ".txt") for packed in ("", *COMPRESSIONS)},
    ".npy": "npy",
}
_SUPPORTED = "Parquet (.parquet), CSV (.csv, .tsv, .txt; also .gz, .bz2, .zst) or .npy"


def format_of(path: Path) -> str | None:
    """Return "parquet", "csv" or "npy", or None for any other extension."""
    name = path.name.lower()
    return next((found for ending, found in _FORMATS.items() if name.endswith(ending)), None)


def find_files(path_or_glob: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the files of each entry in natural order, and the entries in the order given."""
    entries = [path_or_glob] if isinstance(path_or_glob, str | os.PathLike) else list(path_or_glob)
    if not entries:
        raise ValueError("The list of files is empty.")
    return [path for entry in entries for path in _expand(os.path.expanduser(entry))]


def _expand(entry: str) -> list[Path]:
    if "://" in entry:
        raise ValueError(f"{entry} is a URL. Only local files can be read.")
    if os.path.isfile(entry):
        if format_of(Path(entry)) is None:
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
        is_data = format_of(path) is not None
        is_hidden = not asks_for_hidden and _is_hidden(path.relative_to(root))
        if is_data and not is_hidden:
            files.append(path)
        elif is_data or not is_hidden:  # only the likes of _SUCCESS go without a word
            skipped.append(str(path))
    if not files:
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
