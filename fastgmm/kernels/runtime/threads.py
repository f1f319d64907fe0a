"""Threading policy: how many threads a call may use, and which pool is safe to run them on.

Numba's pool is the normal path. GNU OpenMP dies in a forked child, and the workqueue layer aborts
when two threads enter it, so there the same workers run on short-lived Python threads.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import config

from fastgmm.kernels.runtime.compiler import as_argument, unchecked

_PID_AT_IMPORT = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


@cache
def _is_forked(pid: int) -> bool:
    """Say whether this process is a fork, even one made before we were imported."""
    with suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        if int(flags) & _FORKED_WITHOUT_EXEC:
            return True
    return pid != _PID_AT_IMPORT


def count_threads(n_jobs: int | None) -> int:
    """Resolve ``n_jobs`` as joblib does, but with None for every core that we may use."""
    pool_size: int = getattr(config, "NUMBA_NUM_THREADS")  # noqa: B009 - set at run time
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, pool_size)
    from joblib import cpu_count  # knows affinity and cgroup quotas; slow to import

    available = min(cpu_count(), pool_size)
    outer_level = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if outer_level.isdecimal() and int(outer_level) > 0:
        available = min(available, int(outer_level))
    return available if n_jobs is None else max(available + 1 + n_jobs, 1)


def thread_counter(n_jobs: int | None) -> Callable[[], int]:
    """Put off `count_threads`, which takes longer than a small call that never asks."""
    counted: list[int] = []

    def threads() -> int:
        if not counted:
            counted.append(count_threads(n_jobs))
        return counted[0]

    return threads


def one_thread() -> int:
    """Stand for a `thread_counter` where none is at hand."""
    return 1


def may_start_pool() -> bool:
    """Say whether a ``parallel=True`` function may be loaded, which starts Numba's pool."""
    return not _is_forked(os.getpid())


def _pool_is_safe() -> bool:
    # Another thread may be inside the workqueue with code that is not ours, so no lock would do.
    return numba.threading_layer() != "workqueue" or len(sys._current_frames()) == 1


def run_tasks(function: Callable[[Any], None], items: Iterable[Any], threads: int) -> None:
    """Call a function on each item, on this thread and others, and stop at the first error.

    An executor would refuse the work once the main thread has ended.
    """
    todo, errors = list(items), []
    waiting = iter(todo)  # threads can share a list's iterator

    def work() -> None:
        try:
            for item in waiting:
                function(item)
        except Exception as error:
            errors.append(error)
        finally:
            todo.clear()  # after an error or Ctrl-C, the others end with their present item

    helpers = [threading.Thread(target=work) for _ in range(min(threads, len(todo)) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


def run_workers(kernel: Any, args: tuple[Any, ...], count: int, driver: Any) -> None:
    """Call ``kernel(*args, i)`` for all ``i < count`` at once, through ``driver`` if safe."""
    worker = unchecked(kernel)
    if count == 1:
        worker(*args, 0)
    elif driver is not None and _pool_is_safe():
        callers_count = numba.get_num_threads()
        try:
            numba.set_num_threads(count)
            unchecked(driver)(as_argument(kernel), *args, count)
        finally:
            numba.set_num_threads(callers_count)
    else:
        run_tasks(partial(worker, *args), range(count), count)
