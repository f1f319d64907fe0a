import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_equal

from fastgmm.io.archive import Format

FORMAT = Format("test archive", 1)


def read(file):
    with FORMAT.reading(file, "It") as content:
        return content["values"]


def npy_bytes(array=None, shape=None):
    file = io.BytesIO()
    if shape is None:
        np.save(file, array)
    else:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def archive_of(entry, compression=zipfile.ZIP_STORED, claimed_size=None):
    header = {"format": FORMAT.name, "version": 1, "values": {"$array": "0.npy"}}
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("0.npy", entry)
        if claimed_size:
            info = archive.getinfo("0.npy")
            info.file_size = info.compress_size = claimed_size
    return file


def test_a_large_array_is_never_held_twice():
    values = np.random.default_rng(0).random(1_000_001)
    FORMAT.write(file := io.BytesIO(), {"values": values})
    tracemalloc.start()
    try:
        back, (_, peak) = read(file), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_equal(back, values)
    assert peak < 1.2 * values.nbytes


def test_damage_at_the_end_of_a_large_array_is_found():
    values = np.arange(100_000.0)
    FORMAT.write(file := io.BytesIO(), {"values": values})
    hurt = file.getvalue().replace(values[-2:].tobytes(), bytes(16))
    with pytest.raises(ValueError, match=r"It is damaged.*CRC"):
        read(io.BytesIO(hurt))


def test_an_archive_that_was_compressed_afterwards_opens():
    back = read(archive_of(npy_bytes(np.ones(10_000)), zipfile.ZIP_DEFLATED))
    assert_equal(back, np.ones(10_000))
    assert back.flags.writeable


@pytest.mark.parametrize(
    "file",
    [
        pytest.param(archive_of(npy_bytes(np.ones(3)), claimed_size=2**60), id="huge entry"),
        pytest.param(archive_of(npy_bytes(shape=(2**50,))), id="huge shape"),
        pytest.param(archive_of(npy_bytes(np.ones(3))[:-8]), id="short"),
        pytest.param(archive_of(npy_bytes(np.array([{}]))), id="pickle"),
        pytest.param(archive_of(b"1, 2, 3"), id="text"),
    ],
)
def test_entries_that_are_not_what_they_claim_are_refused(file):
    with pytest.raises(ValueError, match="It is damaged"):
        read(file)
