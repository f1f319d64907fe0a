"""Threads, forks and workers, each in a real process with no setting from the user."""

import os
import signal
import subprocess
import sys

import pytest

from tests.deployment.process import finish, run, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and /proc")
both_layers = pytest.mark.parametrize("layer", ["omp", "workqueue"])
needs_two_cores = pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")


@both_layers
def test_eight_threads_at_once(tmp_path, layer):
    body = """
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(8) as pool:
        answers = set(pool.map(answer, range(24)))
    assert answers == {answer(n_jobs=1)} == {answer()}
    """
    run(tmp_path, body, NUMBA_THREADING_LAYER=layer)


@both_layers
def test_workers_of_every_kind_before_and_after_the_parent_has_fitted(tmp_path, layer):
    body = """
    import multiprocessing, joblib
    from concurrent.futures import ProcessPoolExecutor

    def in_workers(method):
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            return set(pool.map(answer, range(2)))

    early = in_workers("fork")
    assert early == {answer()} == {answer(n_jobs=1)}
    for method in "fork", "forkserver", "spawn":
        assert in_workers(method) == early, method
    for backend in "loky", "multiprocessing", "threading":
        assert set(joblib.Parallel(2, backend)(map(joblib.delayed(answer), range(2)))) == early
    """
    run(tmp_path, body, NUMBA_THREADING_LAYER=layer)


@both_layers
def test_beside_the_callers_own_parallel_code(tmp_path, layer):
    body = """
    import numba
    theirs = numba.njit(lambda X: (X * 2).sum(), parallel=True, nogil=True)
    theirs(X)
    if not (child := os.fork()):  # imports us only after the fork
        answer()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

    done = threading.Event()
    def keep_busy():
        while not done.is_set():
            theirs(X)
    thread = threading.Thread(target=keep_busy)
    thread.start()
    answers = {answer() for _ in range(3)}
    done.set()
    assert answers == {answer(n_jobs=1)}
    """
    run(tmp_path, body, NUMBA_THREADING_LAYER=layer)


def test_a_fork_while_another_thread_compiles(tmp_path):
    body = """
    import fastgmm.kernels.runtime.compiler as compiler
    from fastgmm import GaussianMixture
    from fastgmm.kernels.cpu.worker import fold_kernel
    from fastgmm.kernels.cpu.estimation import estimate_kernel
    threading.Thread(target=estimate_kernel).start()
    while not compiler.building.locked():
        time.sleep(0.001)
    if not (child := os.fork()):
        fold_kernel()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    """
    run(tmp_path, body, NUMBA_CACHE_DIR=tmp_path / "cache")


@needs_two_cores
def test_the_parallel_driver_is_the_normal_path(tmp_path):
    body = """
    from fastgmm.kernels.cpu import worker
    answer()
    assert worker.parallel_driver(np.dtype(float)).targetoptions["parallel"]
    threading.Thread.start = None  # the other path would need it
    answer()
    """
    run(tmp_path, body)


def test_importing_compiles_nothing_and_starts_no_threads(tmp_path):
    body = """
    import fastgmm
    assert not {"numba", "sklearn"} & set(sys.modules)
    import numba, sklearn.base, scipy.linalg
    from numba.core import event
    threads = os.listdir("/proc/self/task")
    with event.install_recorder("numba:run_pass") as compiled:
        for name in fastgmm.__all__:
            getattr(fastgmm, name)
    assert not compiled.buffer
    assert os.listdir("/proc/self/task") == threads
    """
    run(tmp_path, body)


@both_layers
def test_the_callers_state_is_left_alone(tmp_path, layer):
    body = """
    import multiprocessing, pickle, random, numba, sklearn.mixture, threadpoolctl
    threadpoolctl.threadpool_limits(1)

    def state():
        pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        randoms = pickle.dumps((np.random.get_state(), random.getstate()))
        method = multiprocessing.get_start_method(allow_none=True)
        return pools, (randoms, list(warnings.filters), dict(os.environ), np.geterr(), method)

    pools, rest = state()
    from fastgmm import GaussianMixture
    GaussianMixture(3, verbose=1, random_state=0).fit(X).sample(5)
    GaussianMixture(3, solver="em", n_jobs=2, random_state=0).fit(X)
    assert pools.items() <= state()[0].items()
    assert state()[1] == rest
    assert numba.get_num_threads() == 3
    numba.set_num_threads(1)
    answer(n_jobs=2)
    assert numba.get_num_threads() == 1
    assert threading.active_count() == 1
    """
    run(tmp_path, body, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=3)


QUOTA = """
import builtins, io
real_open, real_exists = open, os.path.exists
os.path.exists = lambda path: path == "/sys/fs/cgroup/cpu.max" or real_exists(path)
builtins.open = lambda path, *a, **k: (
    io.StringIO("100000 100000") if path == "/sys/fs/cgroup/cpu.max" else real_open(path, *a, **k)
)
"""


@needs_two_cores
@pytest.mark.parametrize(
    ("setup", "env"),
    [
        ("", {"OMP_NUM_THREADS": "1,4"}),
        ("", {"NUMBA_NUM_THREADS": 1}),
        ("import numba; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}),
        (QUOTA, {}),
    ],
    ids=["OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "affinity", "cgroup quota"],
)
def test_limits_on_cores_are_respected(tmp_path, setup, env):
    body = """
from fastgmm import GaussianMixture
threads = os.listdir("/proc/self/task")
answer()
time.sleep(0.1)
assert os.listdir("/proc/self/task") == threads
assert "omppool" not in open("/proc/self/maps").read()
"""
    run(tmp_path, setup + body, **env)


def test_ctrl_c_is_heard_inside_a_pass_and_leaves_the_estimator_as_it_was(tmp_path):
    body = """
    import pickle, signal
    from fastgmm import GaussianMixture
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    model = GaussianMixture(3, random_state=0, warm_start=True).fit(X)
    before = pickle.dumps(model)
    endless = np.broadcast_to(X[0], (10**13, 6))  # one pass would take days
    try:
        print("ready", flush=True)
        model.fit(endless)
    except KeyboardInterrupt:
        print(pickle.dumps(model) == before)
    """
    process = start(tmp_path, body)
    assert process.stdout.readline() == "ready\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(signal.SIGINT)
    assert finish(process) == "True"


def test_a_thread_may_outlive_the_main_one(tmp_path):
    body = """
    import fastgmm
    np.savetxt("rows.csv", X, delimiter=",")
    wide = rng.normal(size=(3000, 330))

    def work():
        threading.main_thread().join()
        model = fastgmm.GaussianMixture(2, solver="em", max_iter=2, n_jobs=2).fit(wide)
        normal = fastgmm.MultivariateNormal(n_jobs=2).fit(fastgmm.scan("rows.csv"))
        groups = fastgmm.fit_groups(fastgmm.GaussianMixture(n_jobs=2), X, np.arange(len(X)) % 3)
        print(len(model.sample(5000)[0]), normal.n_samples_seen_, len(groups))

    fastgmm.MultivariateNormal().fit(X)  # imports scikit-learn, which cannot be done later
    threading.Thread(target=work).start()
    """
    assert run(tmp_path, body) == "5000 60000.0 3"
