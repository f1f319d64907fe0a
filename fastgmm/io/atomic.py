"""Replacing a file all at once."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a draft that becomes ``path`` if the block ends well, and is removed if it does not."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot write {path}: it exists, and is not a regular file.")
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.draft")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)  # a private file stays private
            yield file
        with draft.open("r+b") as file:  # anew, since a writer may have closed it
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
