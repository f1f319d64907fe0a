"""The package as Spark's addPyFile and Dask's upload_file ship it."""

import zipfile

import pytest

from fastgmm.kernels.runtime.cache import hash_sources


@pytest.mark.parametrize("suffix", [".py", ".pyc"])
def test_code_in_an_archive_is_hashed_as_in_a_folder(tmp_path, suffix):
    hashes = set()
    for version in "old", "new":
        members = {f"kernels/a{suffix}": "same", f"kernels/cpu/b{suffix}": version}
        with zipfile.ZipFile(path := tmp_path / f"{version}.zip", "w") as archive:
            for name, code in (members | {"kernels_too/c.py": "unrelated"}).items():
                archive.writestr(name, code)
            archive.extractall(tmp_path / version)
        hashes.add(found := hash_sources(path / "kernels"))
        assert found == hash_sources(tmp_path / version / "kernels")
    assert len(hashes) == 2
