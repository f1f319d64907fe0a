"""Running a script in a real subprocess."""

import os
import subprocess
import sys
import textwrap

from tests.helpers import ROOT

PRELUDE = """
import os, sys, threading, time, warnings
import numpy as np

warnings.filterwarnings("ignore", "Best performing")
rng = np.random.default_rng(0)
X = rng.normal(size=(60_000, 6)) + 5 * rng.integers(3, size=(60_000, 1))

def answer(_=None, **params):
    from fastgmm import GaussianMixture
    model = GaussianMixture(3, covariance_type="diag", random_state=0, **params).fit(X)
    return model.means_.tobytes(), model.score_samples(X).tobytes()
"""


def start(folder, body, *, prefix=(), options=None, **env):
    """Start `body` as a script's main block. An `env` value of None unsets the variable."""
    script = folder / f"script{len(list(folder.glob('script*')))}.py"
    main = textwrap.indent(textwrap.dedent(body), "    ")
    script.write_text(f"{PRELUDE}\nif __name__ == '__main__':\n{main}\n")
    clean = {"PYTHONPATH": ROOT, "OMP_NUM_THREADS": None, "NUMBA_NUM_THREADS": None}
    merged = {
        name: str(value) for name, value in (os.environ | clean | env).items() if value is not None
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | (options or {})
    return subprocess.Popen(
        [*prefix, sys.executable, script], env=merged, cwd=folder, text=True, **pipes
    )


def finish(process):
    """Return the output of a process, which must succeed."""
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out.strip()


def run(folder, body, **kwargs):
    return finish(start(folder, body, **kwargs))
