import signal
import subprocess
import sys

import numpy as np
import pytest

from fastgmm import GaussianMixture, GaussianMixtureIC, batches
from tests.helpers import ROOT, assert_close, parameters, problem

X = problem(30_000, 3, 4, "full", spread=3)[0]
KILLED = """
import os, sys
import fastgmm.em.checkpoint
from fastgmm import GaussianMixture
from tests.helpers import problem

def kill(progress):
    if (progress.stage, progress.iteration) == (sys.argv[2], 3):
        os.kill(os.getpid(), 9)

fastgmm.em.checkpoint._WORK_PER_WRITE = -1
X = problem(30_000, 3, 4, "full", spread=3)[0]
GaussianMixture(4, tol=1e-7, random_state=1, checkpoint=sys.argv[1], callback=kill).fit(X)
"""


class CrashError(Exception):
    pass


def crash(model, rows=X, after=3, **kwargs):
    """Run a fit until it has made some iterations on all rows."""
    seen = []

    def callback(progress):
        seen.extend([progress] * (progress.stage == "em"))
        if len(seen) == after:
            raise CrashError

    with pytest.raises(CrashError):
        model.set_params(callback=callback).fit(rows, **kwargs)
    return model.set_params(callback=None)


@pytest.mark.parametrize(("stage", "first"), [("em", 4), ("search", 1)])
def test_a_killed_fit_resumes_and_ends_with_the_same_model(tmp_path, stage, first):
    path, seen = tmp_path / "fit.checkpoint", []
    killed = subprocess.run([sys.executable, "-c", KILLED, path, stage], cwd=ROOT, check=False)
    assert killed.returncode == -signal.SIGKILL
    resumed = GaussianMixture(4, tol=1e-7, random_state=1, checkpoint=path, callback=seen.append)
    expected = GaussianMixture(4, tol=1e-7, random_state=1).fit(X)
    assert_close(parameters(resumed.fit(X)), parameters(expected), 0)
    assert resumed.lower_bounds_ == expected.lower_bounds_
    assert next(p.iteration for p in seen if p.stage == "em") == first
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "make",
    [
        lambda **more: GaussianMixture(4, solver="em", tol=1e-4, n_init=3, **more),
        lambda **more: GaussianMixture(4, tol=1e-5, n_init=3, **more),
        lambda **more: GaussianMixtureIC([3, 4, 9], covariance_type="diag", tol=1e-7, **more),
    ],
)
def test_fits_of_several_runs_resume_too(tmp_path, make):
    seen = []
    expected = make(random_state=0, callback=seen.append).fit(X)
    last = sum(progress.stage == "em" for progress in seen) - 1
    resumed = crash(make(random_state=0, checkpoint=tmp_path / "c"), after=last).fit(X)
    assert_close(parameters(resumed), parameters(expected), 0)


def test_a_fresh_seed_is_kept(tmp_path):
    path = tmp_path / "c"
    model = crash(GaussianMixture(4, tol=1e-7, checkpoint=path))
    stored, first = path.read_bytes(), parameters(model.fit(X))
    path.write_bytes(stored)
    assert_close(parameters(model.fit(X)), first, 0)


def test_a_fit_stopped_by_its_callback_keeps_its_checkpoint(tmp_path):
    params = {"n_components": 4, "tol": 1e-7, "random_state": 0}
    model = GaussianMixture(**params, checkpoint=tmp_path / "c")
    model.set_params(callback=lambda p: p.stage == "em" and p.iteration == 2).fit(X)
    assert (tmp_path / "c").exists()
    model.set_params(callback=None).fit(X)
    assert model.lower_bounds_ == GaussianMixture(**params).fit(X).lower_bounds_


def test_other_data_or_settings_are_refused_and_the_file_is_kept(tmp_path):
    path, changed = tmp_path / "c", X.copy()
    model = crash(GaussianMixture(4, tol=1e-7, random_state=0, checkpoint=path))
    stored = path.read_bytes()
    changed[12_345, 1] = np.nextafter(X[12_345, 1], 9)
    for rows, weights in (changed, None), (X[1:], None), (X[:, ::-1], None), (X, 2.0):
        with pytest.raises(ValueError, match=f"{path}.*other data"):
            model.fit(rows, sample_weight=weights)
    for name, value in ("n_components", 3), ("random_state", 1), ("means_init", X[:4]):
        with pytest.raises(ValueError, match=f"other settings.*{name}"):
            GaussianMixture(**model.get_params() | {name: value}).fit(X)
    assert path.read_bytes() == stored
    assert model.set_params(n_jobs=1).fit(batches(lambda: np.split(X, 3))).converged_


def test_another_file_is_never_overwritten(tmp_path):
    (path := tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=r"rows\.csv is damaged, or is not a fastgmm checkpoint"):
        GaussianMixture(checkpoint=path).fit(X)
    assert path.read_text() == "a,b\n1,2\n"


def test_a_refused_fit_and_partial_fit_leave_no_file(tmp_path):
    with pytest.raises(ValueError, match="n_samples"):
        GaussianMixture(500, checkpoint=tmp_path / "c").fit(X[:100])
    GaussianMixture(2, checkpoint=tmp_path / "c", callback=bool).partial_fit(X[:100])
    assert not list(tmp_path.iterdir())
