"""The on-disk cache of compiled kernels.

Numba's own cache raises without a writable folder, ignores a read-only one, misses edits to
callees and can be corrupted by concurrent writers. Here each build is one immutable file, named
by a hash of all that it depends on, with a checksum, and moved into place atomically.
"""

import hashlib
import os
import pickle
import sys
import uuid
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, config, serialize
from platformdirs import user_cache_path


def _code(paths: list[PurePath]) -> list[PurePath]:
    """Return the source files, or the bytecode of a package that is shipped without them."""
    sources = [path for path in paths if path.suffix == ".py"]
    return sorted(sources or (path for path in paths if path.suffix == ".pyc"))


@cache
def hash_sources(folder: Path) -> str:
    """Hash a package. It is done at import, so that no later edit is filed under running code."""
    # Spark's addPyFile and Dask's upload_file ship the package as a zip file.
    if archive := next((above for above in folder.parents if above.is_file()), None):
        with zipfile.ZipFile(archive) as members:
            paths = (PurePath(archive, name) for name in members.namelist())
            code = _code([path for path in paths if folder in path.parents])
            contents = [members.read(path.relative_to(archive).as_posix()) for path in code]
    else:
        contents = [Path(path).read_bytes() for path in _code(list(folder.rglob("*.py*")))]
    return hashlib.sha256(b"".join(contents)).hexdigest()


_PACKAGE = Path(__file__).parents[1]
SOURCES = hash_sources(_PACKAGE)
_CODE_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folders() -> list[Path]:
    """Return the cache folders. All are read, and the first that allows it is written."""
    if chosen := getattr(config, "CACHE_DIR", ""):
        return [Path(chosen, "fastgmm")]
    found = [_PACKAGE / "__pycache__"]
    with suppress(RuntimeError):  # a container's user may have no home at all
        found.append(user_cache_path("fastgmm"))
    return [folder for folder in found if folder.is_absolute()]


def read(file_name: str) -> bytes | None:
    """Return a stored build, or None if there is no sound one."""
    for folder in folders():
        with suppress(OSError):
            stored = (folder / file_name).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                return payload
    return None


def write(file_name: str, payload: bytes) -> None:
    """Store a build, if any folder can be written."""
    for folder in folders():
        draft = folder / f"{uuid.uuid4().hex}.draft"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(folder / file_name)
            return
        except OSError:
            with suppress(OSError):
                os.unlink(draft)


class KernelCache(caching.NullCache):
    """Stores the one build of a dispatcher, and calls ``on_miss`` before it is compiled."""

    def __init__(self, name: str, sources: str, on_miss: Callable[[], None]) -> None:
        self._name, self._sources, self._on_miss = name, sources, on_miss

    def _file_name(self, context: Any) -> str:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        settings = [getattr(config, name) for name in _CODE_SETTINGS]
        key = repr((SOURCES, self._sources, versions, settings, context.codegen().magic_tuple()))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.kernel"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the stored build, if there is one."""
        if (payload := read(self._file_name(target_context))) is None:
            return self._on_miss()
        target_context.refresh()
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store the build."""
        write(self._file_name(cres.target_context), serialize.dumps(cres._reduce()))
