"""Nested values as a versioned ``.npz`` archive, without pickle. docs/formats.md describes it."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fastgmm.storage.atomic import replacing

_HEADER = "header.json"


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    match value:
        case np.generic():
            return _encode(value.item(), arrays)
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(item, arrays) for item in value]
        case tuple():
            return {"$tuple": _encode(list(value), arrays)}
        case dict() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, arrays) for key, item in value.items()}
        case dict():
            return {"$pairs": _encode([list(pair) for pair in value.items()], arrays)}
        case np.ndarray() if value.dtype == object:
            return {"$objects": _encode(value.tolist(), arrays)}
        case np.ndarray():
            arrays.append(value)
            return {"$array": f"{len(arrays) - 1}.npy"}
    raise TypeError(f"A {type(value).__name__} cannot be saved.")


def _decode(item: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    match item:
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(items)
        case {"$pairs": pairs}:
            return dict(pairs)
        case {"$objects": items}:
            return np.array(items, object)
        case {"$array": name}:
            # Read whole, so that the checksum is verified before a shape is trusted.
            return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
    return item


class _WrongFormatError(ValueError):
    pass


class Format(NamedTuple):
    """A kind of archive, and the version of it that is written."""

    name: str
    version: int

    def write(self, file: BinaryIO, content: dict[str, Any]) -> None:
        """Write an archive to an open file."""
        arrays: list[np.ndarray] = []
        header = {"format": self.name, "version": self.version} | _encode(content, arrays)
        with zipfile.ZipFile(file, "w") as archive:
            # A `ZipInfo` has a fixed date, so equal content gives equal bytes.
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
            for number, array in enumerate(arrays):
                with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, array, allow_pickle=False)

    def save(self, path: str | os.PathLike[str], content: dict[str, Any]) -> None:
        """Write an archive atomically."""
        with replacing(path) as file:
            self.write(file, content)

    @contextmanager
    def reading(self, file: BinaryIO, label: str) -> Iterator[dict[str, Any]]:
        """Give an archive's content. An error in reading or using it names ``label``."""
        try:
            with zipfile.ZipFile(file) as archive:
                text = archive.read(_HEADER)
                header = json.loads(text)
                if header["format"] != self.name:
                    raise _WrongFormatError(f"{label} is a {header['format']}, not a {self.name}.")
                if header["version"] > self.version:
                    raise _WrongFormatError(
                        f"{label} has format version {header['version']}, which is newer than "
                        f"version {self.version} that this fastgmm reads. Upgrade fastgmm."
                    )
                yield json.loads(text, object_hook=lambda item: _decode(item, archive))
        except (_WrongFormatError, MemoryError):
            raise
        except Exception as error:  # zipfile alone raises seven types on damaged bytes
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"{label} is damaged, or is not a {self.name} ({cause}).") from error
