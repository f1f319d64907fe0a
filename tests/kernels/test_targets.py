"""The kernels' tests again, compiled for narrower vector units and with every access checked."""

import os
import subprocess
import sys

import pytest

from fastgmm.kernels.simd.host import REGISTER_BYTES
from tests.helpers import ROOT

TARGETS = {
    "host": {},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
}


def run_checked(target, *args):
    env = os.environ | TARGETS[target] | {"NUMBA_BOUNDSCHECK": "1"}
    return subprocess.run(
        [sys.executable, *args], env=env, cwd=ROOT, capture_output=True, text=True
    )


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_are_right_and_stay_in_bounds(target):
    if target == "avx2" and REGISTER_BYTES < 64:
        pytest.skip("AVX2 is this machine's own target, or beyond it")
    # An error in a thread of the parallel driver would not reach Python.
    code = (
        "import os, sys; os.environ['NUMBA_NUM_THREADS'] = '1'; import pytest;"
        "sys.exit(pytest.main(['-q', '-x', 'tests/kernels/test_sweep.py']))"
    )
    result = run_checked(target, "-c", code)
    assert result.returncode == 0, result.stdout


def test_the_bounds_check_is_real():
    code = (
        "import numpy as np, numba; from fastgmm.kernels.simd import pointer as p, blocks as s;"
        "numba.njit(lambda a: s.total(s.load(p.pointer(a) + 63, 0, 1, 1)))(np.zeros(64))"
    )
    assert "IndexError: pointer out of bounds" in run_checked("host", "-c", code).stderr
