"""Where a command may write. All of it is checked before the work starts."""

import glob
import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from itertools import filterfalse
from pathlib import Path
from typing import Any

import click

from fastgmm.cli.messages import printable


class Output(click.Path):
    """A file that can be written atomically. With ``allow_dash``, "-" becomes None."""

    def __init__(self, *suffixes: str, allow_dash: bool = False) -> None:
        super().__init__(dir_okay=False, readable=False, writable=True, path_type=Path)
        self._suffixes, self._allow_dash = suffixes, allow_dash

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Check the name and the folder."""
        if value == "-":
            return None if self._allow_dash else self.fail("Name a file.", param, ctx)
        if os.path.basename(value) == "":
            self.fail("Name a file, not a folder.", param, ctx)
        path = Path(str(super().convert(os.path.expanduser(value), param, ctx)))
        folder = Path(os.path.realpath(path)).parent
        if self._suffixes and path.suffix.lower() not in self._suffixes:
            self.fail(f"The name must end in one of {', '.join(self._suffixes)}.", param, ctx)
        if path.exists() and not path.is_file():
            self.fail(f"{str(path)!r} is not a regular file.", param, ctx)
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            self.fail(f"The folder {str(folder)!r} does not exist or is read-only.", param, ctx)
        return path


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def require_distinct(output: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuse an output that is one of the command's other files, under whatever name."""
    for other in filter(None, inputs):
        if output is not None and _same_file(output, other):
            message = f"Writing {output} would replace {other}, which this command also uses."
            raise click.UsageError(printable(message))


def _matching_folders(pattern: str) -> list[Path]:
    matches = [pattern, *glob.glob(pattern, recursive=True, include_hidden=True)]
    return [Path(match).resolve() for match in matches if os.path.isdir(match)]


def require_outside(output: Path | None, data: Sequence[str]) -> None:
    """Refuse a table that the next run would read as input, through a folder or a glob."""
    if output is None or output.name.startswith((".", "_")):  # `scan` skips such names
        return
    target = output.resolve()
    for entry in filterfalse(os.path.isfile, data):
        pattern = os.path.join(os.curdir, os.path.expanduser(entry))
        folders, name = os.path.split(pattern)
        if any(map(target.is_relative_to, _matching_folders(pattern))) or (
            fnmatch(target.name, name) and target.parent in _matching_folders(folders)
        ):
            message = (
                f"{output} would become part of the input {entry}. Write it elsewhere, or start "
                "its name with an underscore."
            )
            raise click.UsageError(printable(message))
