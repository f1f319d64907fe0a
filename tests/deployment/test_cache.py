"""The cache of compiled kernels, in real processes."""

import os
import pty
import shutil
import sys

import pytest

from tests.deployment.process import finish, run, start
from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses POSIX permissions")

# Prints whether anything was compiled, and then the result of a small kernel.
PROBE = """
from numba.core import event
from fastgmm.kernels.cpu.cholesky import inverse_cholesky
with event.install_recorder("numba:run_pass") as passes:
    factors, _ = inverse_cholesky(4 * np.eye(20)[None, None] + 0.1)
print(bool(passes.buffer), round(factors[0, 0, -1, -1], 4))
"""
COMPILED, LOADED = "True 0.4958", "False 0.4958"


@pytest.fixture
def install(tmp_path):
    """A copy of the package without a cache, and the environment that runs it with no home."""
    site = tmp_path / "site"
    shutil.copytree(
        ROOT / "fastgmm", site / "fastgmm", ignore=shutil.ignore_patterns("__pycache__")
    )
    return site, {
        "PYTHONPATH": site,
        "NUMBA_CACHE_DIR": None,
        "XDG_CACHE_HOME": None,
        "HOME": "/proc/none",
    }


def test_a_read_only_install_works_and_reads_a_cache_made_earlier(tmp_path, install):
    site, env = install
    # Root ignores permissions unless it gives up that capability.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if prefix and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to be bound by permissions")

    def run_read_only():
        folders = [site, *(path for path in site.rglob("*") if path.is_dir())]
        for folder in folders:
            folder.chmod(0o555)
        try:
            return run(tmp_path, PROBE, prefix=prefix, **env)
        finally:
            for folder in folders:
                folder.chmod(0o755)

    assert run_read_only() == COMPILED
    assert not list(site.rglob("*.kernel"))
    assert run(tmp_path, PROBE, **env) == COMPILED
    assert run_read_only() == LOADED


def test_a_damaged_cache_costs_one_compilation(tmp_path):
    env = {"NUMBA_CACHE_DIR": tmp_path / "cache"}
    assert run(tmp_path, PROBE, **env) == COMPILED
    (file,) = (tmp_path / "cache").rglob("*.kernel")
    sound = file.read_bytes()
    for damaged in b"", sound[:999], sound[:2000] + bytes(range(99)) + sound[2099:]:
        file.write_bytes(damaged)
        assert run(tmp_path, PROBE, **env) == COMPILED
    assert run(tmp_path, PROBE, **env) == LOADED


def test_an_edit_to_a_callee_is_never_served_from_the_cache(tmp_path, install):
    site, env = install
    assert run(tmp_path, PROBE, **env) == COMPILED
    callee = site / "fastgmm" / "kernels" / "cpu" / "products.py"
    callee.write_text(
        callee.read_text().replace("add_to(out, width, sums)", "add_to(out, width, sums * 0)")
    )
    compiled, result = run(tmp_path, PROBE, **env).split()
    assert compiled == "True"
    assert result != COMPILED.split()[1]


def test_four_processes_fill_it_at_once_and_only_with_what_they_need(tmp_path):
    body = """
    from numba.core import event
    X = X.astype(os.environ["DTYPE"])
    with event.install_recorder("numba:run_pass") as passes:
        result = answer()
    print(bool(passes.buffer), hash(tuple(result[0])))
    """
    cache, dtypes = tmp_path / "cache", ["f8", "f4", "f8", "f4"]
    processes = [start(tmp_path, body, NUMBA_CACHE_DIR=cache, DTYPE=dtype) for dtype in dtypes]
    for dtype, cold in zip(dtypes, list(map(finish, processes)), strict=True):
        assert run(tmp_path, body, NUMBA_CACHE_DIR=cache, DTYPE=dtype) == f"False {cold.split()[1]}"
    stages = sorted(path.name.split("-")[0] for path in cache.rglob("accumulate*"))
    assert stages == ["accumulate_float32_0_False", "accumulate_float64_0_False"]  # diagonal alone


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
@pytest.mark.parametrize("first", [(1, 2), (3, 2)])
def test_nothing_more_is_built_for_another_d_or_k(tmp_path, family, first):
    body = f"""
    from numba.core import event
    from fastgmm import GaussianMixture

    def use(d, k):
        rows = rng.normal(size=(30_000, d)) + 9 * rng.integers(k, size=(30_000, 1))
        model = GaussianMixture(k, covariance_type="{family}", random_state=0).fit(rows)
        model.predict(np.asfortranarray(rows))

    use{first}
    with event.install_recorder("numba:compiler_lock") as builds:
        for d, k in (1, 3), (7, 9), (40, 2):
            use(d, k)
    assert not builds.buffer
    """
    run(tmp_path, body)


def test_after_warmup_nothing_is_built(tmp_path):
    body = """
    import fastgmm
    from numba.core import event
    fastgmm.warmup()
    with event.install_recorder("numba:compiler_lock") as builds:
        for rows in X, X.astype("f4"):
            fastgmm.GaussianMixtureIC((2, 3)).fit(rows).predict_proba(rows)
            fastgmm.MultivariateNormal().fit(rows).mahalanobis(rows)
    assert not builds.buffer
    """
    run(tmp_path, body)


def test_warming_up_full_covariances_covers_correlated_columns(tmp_path):
    body = """
    import fastgmm, numpy
    from numba.core import event
    fastgmm.warmup(["float64"], ["full"])
    rng = numpy.random.default_rng(0)
    rows = rng.normal(size=(2000, 8)) + 30 * rng.normal(size=(2000, 1))
    with event.install_recorder("numba:compiler_lock") as builds:
        fastgmm.GaussianMixture(2, random_state=0).fit(rows)
    assert not builds.buffer
    """
    run(tmp_path, body)


def test_only_a_person_at_a_terminal_is_told_of_compilation(tmp_path):
    terminal, device = pty.openpty()
    run(tmp_path, PROBE, options={"stderr": device}, NUMBA_CACHE_DIR=tmp_path / "a")
    assert b"fastgmm: compiling" in os.read(terminal, 1000)
    os.close(terminal), os.close(device)
    assert start(tmp_path, PROBE, NUMBA_CACHE_DIR=tmp_path / "b").communicate()[1] == ""
