"""Nested values as a versioned ``.npz`` archive, without pickle. docs/formats.md describes it."""

import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from fastgmm.io.atomic import replacing

_HEADER = "header.json"
_CHUNK_BYTES = 2**18  # read at a time, so that no entry is ever held twice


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


def _read_entry(archive: zipfile.ZipFile, archive_bytes: int, name: str) -> memoryview:
    """Return an entry's bytes in writable memory. zipfile checks their CRC."""
    info = archive.getinfo(name)
    if info.compress_type != zipfile.ZIP_STORED:  # someone has packed it anew
        return memoryview(bytearray(archive.read(info)))
    if info.file_size > archive_bytes:
        raise ValueError(f"{name} claims to be larger than the whole file")
    data = np.empty(info.file_size, np.uint8).data
    with archive.open(info) as entry:
        for start in range(0, len(data), _CHUNK_BYTES):
            data[start : start + _CHUNK_BYTES] = entry.read(_CHUNK_BYTES)
    return data


@lru_cache(maxsize=256)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return a .npy header's shape, order and dtype. NumPy compiles it as Python, which is slow."""
    if npy.read_magic(file := io.BytesIO(header)) != (1, 0):
        raise ValueError("an entry is not a plain array")
    return npy.read_array_header_1_0(file)


def _as_array(data: memoryview) -> np.ndarray:
    """View a .npy entry. `numpy.load` would copy it, into whatever size its header claims."""
    start = npy.MAGIC_LEN + 2  # after the two bytes that give the header's length
    start += int.from_bytes(data[npy.MAGIC_LEN : start], "little")
    shape, by_column, dtype = _parse_header(bytes(data[:start]))
    values = np.frombuffer(data, dtype, offset=start)  # refuses objects
    return values.reshape(shape, order="F" if by_column else "C")


def _write_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
        npy.write_array(entry, array, version=(1, 0), allow_pickle=False)


def _decode(item: dict[str, Any], read: Callable[[str], memoryview]) -> Any:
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
            return _as_array(read(name))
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
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
            for number, array in enumerate(arrays):
                _write_array(archive, f"{number}.npy", array)

    def save(self, path: str | os.PathLike[str], content: dict[str, Any]) -> None:
        """Write an archive atomically."""
        with replacing(path) as file:
            self.write(file, content)

    @contextmanager
    def reading(self, file: BinaryIO, label: str) -> Iterator[dict[str, Any]]:
        """Give an archive's content. An error in reading or using it names ``label``."""
        try:
            with zipfile.ZipFile(file) as archive:
                read = partial(_read_entry, archive, file.seek(0, os.SEEK_END))
                text = str(read(_HEADER), "utf-8")
                header = json.loads(text)
                if header["format"] != self.name:
                    raise _WrongFormatError(f"{label} is a {header['format']}, not a {self.name}.")
                if header["version"] > self.version:
                    raise _WrongFormatError(
                        f"{label} has format version {header['version']}, which is newer than "
                        f"version {self.version} that this fastgmm reads. Upgrade fastgmm."
                    )
                yield json.loads(text, object_hook=lambda item: _decode(item, read))
        except (_WrongFormatError, MemoryError):
            raise
        except Exception as error:  # zipfile alone raises seven types on damaged bytes
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"{label} is damaged, or is not a {self.name} ({cause}).") from error
