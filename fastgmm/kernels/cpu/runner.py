"""The Python side of a sweep on the CPU: owns the workers' memory, and runs waves of blocks."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastgmm.kernels.cpu.columns import Columns
from fastgmm.kernels.cpu.stages import choose_stages
from fastgmm.kernels.cpu.worker import fold_kernel, parallel_driver, worker_kernel
from fastgmm.kernels.layout import (
    GAP,
    Outputs,
    Plan,
    Rows,
    Workspace,
)
from fastgmm.kernels.runtime.threads import may_start_pool, run_workers
from fastgmm.kernels.sweep import Sweep

_PARALLEL_ROWS = 1024  # below this, the parallel driver is never even loaded
_PARALLEL_NANOSECONDS = 50_000  # less work than this does not pay for waking threads
_WAVE_NANOSECONDS = 100_000_000  # per thread
_NO_COLUMNS, _NO_BOUNDS = np.empty(0, np.intp), np.empty((0, 2), np.intp)
_SUMS_BYTES, _COPY_BYTES = 2**25, 2**23  # in one wave


@cache
def no_outputs(dtype: np.dtype) -> Outputs:
    """Return outputs of which none is wanted."""
    vectors, matrices = [np.empty(0, dtype)] * 2, [np.empty((0, 0), dtype)] * 3
    return Outputs(np.empty(0, np.intp), *vectors, *matrices)


def _flatten(matrix: np.ndarray | Columns, weights: np.ndarray | None, bounds: np.ndarray) -> Rows:
    """Describe an aligned matrix without negative strides, and copy nothing."""
    (n, d), columns = matrix.shape, _NO_COLUMNS
    if isinstance(matrix, Columns):
        (values, columns), row_stride, column_stride = matrix.span(), 1, 0
    elif matrix.flags.c_contiguous:
        values, row_stride, column_stride = matrix.reshape(-1), d, 1
    else:
        row_stride, column_stride = (stride // matrix.itemsize for stride in matrix.strides)
        span = (n - 1) * row_stride + (d - 1) * column_stride + 1
        values = as_strided(matrix, (span,), (matrix.itemsize,))
    weights = values[:0] if weights is None else weights
    return Rows(values, weights, n, row_stride, column_stride, columns, bounds)


class ThreadedSweep(Sweep):
    """Passes of B models over ``n_rows`` rows, on the CPU.

    Blocks are folded into `totals` in row order, so the result does not depend on the number of
    threads or on the length of a wave. With ``copies``, waves are kept small enough to convert.
    """

    def __init__(
        self,
        plan: Plan,
        dtype: np.dtype,
        n_models: int,
        n_rows: int,
        count_threads: Callable[[], int],
        copies: bool,
    ) -> None:
        super().__init__(plan, dtype, n_models)
        self._kernel = worker_kernel(dtype)
        self._driver, self._workers = None, 1
        n_blocks = -(-n_rows // plan.block_rows)
        if n_rows >= _PARALLEL_ROWS and (threads := count_threads()) > 1:
            # Loaded by row count alone, so that another D or K never sets off a compilation.
            self._driver = parallel_driver(dtype) if may_start_pool() else None
            if n_models * n_rows * plan.row_cost // 1000 > _PARALLEL_NANOSECONDS:
                self._workers = min(threads, n_models * n_blocks)
        if n_blocks > 1:
            limits = [
                1000
                * _WAVE_NANOSECONDS
                * self._workers
                // (n_models * plan.block_rows * plan.row_cost),
                _SUMS_BYTES // (8 * n_models * plan.sums_size),
                _COPY_BYTES // (plan.block_rows * (plan.n_features + 1) * dtype.itemsize)
                if copies
                else n_blocks,
            ]
            n_blocks = min(n_blocks, max(min(limits) // self._workers, 1) * self._workers)
        self.wave_rows = n_blocks * plan.block_rows

        self._sums = np.empty((n_blocks, n_models, plan.sums_size))
        self._scratch = np.zeros((self._workers, plan.scratch_size), dtype)
        self._indices = np.empty(GAP + self._workers * plan.indices_size, np.intp)

    def run(
        self, matrix: np.ndarray | Columns, weights: np.ndarray | None, outputs: Outputs
    ) -> None:
        """Take the next wave, of at most `wave_rows` rows of the sweep's dtype."""
        self._run(_flatten(matrix, weights, _NO_BOUNDS), len(matrix), outputs)

    def run_apart(
        self, matrix: np.ndarray, weights: np.ndarray | None, bounds: np.ndarray, outputs: Outputs
    ) -> None:
        """Take all waves, of models that each have their own rows between (B, 2) ``bounds``."""
        longest = int((bounds[:, 1] - bounds[:, 0]).max())
        for start in range(0, longest, self.wave_rows):
            rows = _flatten(matrix, weights, bounds + (start, 0))  # noqa: RUF005 - an array
            self._run(rows, min(self.wave_rows, longest - start), outputs)

    def _run(self, rows: Rows, n_rows: int, outputs: Outputs) -> None:
        assert rows.values.dtype == self.dtype
        sums = self._sums[: -(-n_rows // self.plan.block_rows)]
        self._indices[0] = 0
        wanted = outputs.labels.size > 0, outputs.components.size > 0, outputs.imputed.size > 0
        work = Workspace(
            sums, self._scratch, self._indices, choose_stages(self.dtype, self.plan, *wanted)
        )
        args = rows, self.packed, self.plan, outputs, work
        run_workers(self._kernel, args, self._workers, self._driver)
        fold_kernel()(sums, self.totals, self.plan.sums_used)
