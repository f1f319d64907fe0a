"""Nested values as a versioned ``.npz`` archive, without pickle. docs/formats.md describes it."""

import json
import math
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fastgmm.io.atomic import replacing

_HEADER = "header.json"
_ENTRY_HEADER = struct.Struct("<26x2H")  # ends with the lengths of the two fields that follow it
_NPY_HEADER = re.compile(
    rb"(?s)\x93NUMPY.{4}\{'descr': '(.+?)', 'fortran_order': (\w+), 'shape': \((.*?)\), \} *\n"
)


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


def _read_entry(file: BinaryIO, entry: zipfile.ZipInfo) -> memoryview:
    """Return an entry's bytes in writable memory, without the copies that zipfile makes."""
    file.seek(entry.header_offset)
    file.seek(sum(_ENTRY_HEADER.unpack(file.read(_ENTRY_HEADER.size))), os.SEEK_CUR)
    if entry.file_size != entry.compress_size:
        raise ValueError(f"{entry.filename} has two sizes")
    data = np.empty(entry.file_size, np.uint8).data
    if file.readinto(data) != len(data) or zlib.crc32(data) != entry.CRC:  # type: ignore[attr-defined]
        raise ValueError(f"{entry.filename} does not match its checksum")
    return data


def _as_array(data: memoryview) -> np.ndarray:
    """View a .npy entry. NumPy's reader would copy it, and compile its header as Python."""
    if (header := _NPY_HEADER.match(data)) is None:
        raise ValueError("an entry is not a plain array")
    dtype, by_column, sizes = header.groups()
    values = np.frombuffer(data, dtype.decode(), offset=header.end())  # refuses objects
    shape = [int(size) for size in sizes.split(b",") if size]
    return values.reshape(shape, order="F" if by_column == b"True" else "C")


def _write_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
        header = np.lib.format.header_data_from_array_1_0(array)
        np.lib.format.write_array_header_1_0(entry, header)
        entry.write(array.ravel("F" if header["fortran_order"] else "C").view(np.uint8).data)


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

                def read(name: str) -> memoryview:
                    if (entry := archive.getinfo(name)).compress_type == zipfile.ZIP_STORED:
                        return _read_entry(file, entry)
                    return memoryview(bytearray(archive.read(entry)))  # someone has packed it anew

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
