"""What can be checked of device="cuda" with no GPU."""

import os
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import fastgmm
from fastgmm import GaussianMixture, MultivariateNormal
from fastgmm.cli.main import main
from fastgmm.kernels.cuda.compiler import machine_code
from fastgmm.kernels.cuda.layout import Limits, make_plan, make_tiling
from fastgmm.kernels.layout import SOFT, Job
from fastgmm.models.families import STANDARD
from fastgmm.models.forms import form_named
from fastgmm.plot.scene import open_scene
from tests.deployment.process import run
from tests.helpers import ROOT, two_groups

H200 = Limits(132, 233_472, 140 * 2**30)
LAPTOP = Limits(20, 102_400, 4 * 2**30)


def tiling(dtype, family, d, k, limits=H200, n_models=1, n_rows=10**7):
    dtype, form = np.dtype(dtype), form_named(family)
    plan = make_plan(Job(dtype, form.scatter, form.isotropic, SOFT, True, False, d, k))
    return make_tiling(plan, dtype, n_models, n_rows, limits)


def test_tiny_cases_in_the_simulator():
    command = [sys.executable, "-m", "pytest", "-q", "-x", "tests/cuda/test_on_device.py"]
    env = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    result = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert " passed" in result.stdout


@pytest.mark.parametrize(
    ("problem", "capability"),
    [
        (("f4", "full", 3, 8), (8, 0)),
        (("f4", "full", 64, 8), (8, 9)),
        (("f8", "full", 8, 8), (8, 0)),
        (("f8", "tied", 16, 8), (9, 0)),
        (("f4", "diag", 8, 8), (12, 0)),
        (("f4", "spherical", 128, 1024), (10, 0)),
    ],
    ids=str,
)
def test_the_kernels_compile(problem, capability):
    pytest.importorskip("numba_cuda")
    for name, variant in ("sweep", tiling(*problem)[:1]), ("fold", ()), ("gather", ()):
        assert machine_code(name, variant, capability).startswith(b"\x7fELF")


@pytest.mark.parametrize("limits", [H200, LAPTOP])
@pytest.mark.parametrize("family", STANDARD)
def test_workers_cover_the_rows_in_memory_that_does_not_follow_them(family, limits):
    rng = np.random.default_rng(0)
    for d, k, n_models, n_rows in (
        np.exp(rng.uniform(0, [6, 6, 2, 16], (200, 4))).astype(int).tolist()
    ):
        variant, found = tiling("f8", family, d, k, limits, n_models, n_rows)
        assert 0 <= found.workers * found.worker_rows - n_rows < found.worker_rows
        shared_bytes = variant.shared * 8 * found.scratch_size
        assert variant.residents * (shared_bytes + 1024) <= limits.shared_bytes
        each = 8 * n_models * (found.copies * found.sums_size + found.scratch_size)
        assert found.workers == 1 or found.workers * each <= limits.memory_bytes / 8


def test_a_device_that_is_not_there_is_an_error(tmp_path):
    body = """
    from fastgmm import GaussianMixture
    model = GaussianMixture(2).fit(X)
    assert not [name for name in sys.modules if name.startswith(("cuda", "numba.cuda"))]
    for call in model.set_params(device="cuda").predict, model.fit:
        try:
            call(X)
        except (ImportError, RuntimeError) as error:
            print(error)
    """
    lines = run(tmp_path, body, CUDA_VISIBLE_DEVICES="", NUMBA_ENABLE_CUDASIM=None).splitlines()
    assert len(lines) == 2
    assert all(line.startswith(("device='cuda' needs", "device='cuda' found no")) for line in lines)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CUDA", 0, None])
def test_a_wrong_name_is_refused(device):
    with pytest.raises(ValueError, match="'device' parameter"):
        MultivariateNormal(device=device).fit(two_groups())


def test_what_the_device_lacks_is_refused():
    X = two_groups()
    with pytest.raises(ValueError, match="need device='cpu'"):
        GaussianMixture(missing="marginalize", device="cuda").fit(X)
    with pytest.raises(ValueError, match="need device='cpu'"):
        GaussianMixture().fit(X).set_params(device="cuda").impute(X)
    with pytest.raises(ValueError, match="fit_groups needs an estimator with device='cpu'"):
        fastgmm.fit_groups(GaussianMixture(device="cuda"), X, np.arange(400) % 2)


def test_an_array_on_a_device_is_not_copied_in_silence():
    elsewhere = type("Elsewhere", (), {"__cuda_array_interface__": {}})()
    with pytest.raises(TypeError, match="X is on a GPU"):
        GaussianMixture().fit(elsewhere)
    with pytest.raises(TypeError, match="sample_weight is on a GPU"):
        GaussianMixture().fit(two_groups(), sample_weight=elsewhere)


def test_a_model_file_and_a_plot_need_no_device(tmp_path):
    model, rows = str(tmp_path / "model"), str(tmp_path / "rows.npy")
    np.save(rows, two_groups())
    fitted = GaussianMixture(2).fit(two_groups()).set_params(device="cuda")
    fitted.save(model)
    assert len(open_scene(fitted, two_groups(), [0, 1], None).rows) == 400
    assert fastgmm.load(model).device == "cpu"
    for options, code in ([], 0), (["--device", "gpu"], 2), (["--device", "cuda:99"], 4):
        result = CliRunner().invoke(main, ["predict", model, rows, *options])
        assert result.exit_code == code, result.output
