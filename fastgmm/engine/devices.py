"""What a device does for a pass, and the CPU as one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastgmm.data.readers import FLOAT64, Arrays, Reader
from fastgmm.data.table import Table
from fastgmm.kernels.cpu.runner import ThreadedSweep
from fastgmm.kernels.layout import Job, Plan, make_plan
from fastgmm.kernels.sweep import Sweep
from fastgmm.models.densities import Densities

Wave = tuple[slice, Any, Any]  # some rows' positions, and their values and weights for `Sweep.run`


def is_on_gpu(array: Any) -> bool:
    """Say whether an array is in a GPU's memory."""
    return not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")


class Device(Arrays):
    """The CPU, for the passes of one engine. It travels to the workers without its memory."""

    def __init__(self, name: str = "cpu") -> None:
        self.name = name
        self.on_rows: Callable[[int], None] | None = None  # told how many rows a pass has done
        self._idle: list[Sweep] = []  # finished sweeps, whose memory the next ones use again

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the memory behind."""
        return type(self), (self.name,)

    def open(self, X: Any) -> Reader:
        """Return a reader for an array on the host."""
        return super().open(self.fetch(X, "X"))

    def fetch(self, values: Any, name: str) -> Any:
        """Refuse an array that would need a silent copy."""
        if is_on_gpu(values):
            raise TypeError(f"{name} is on a GPU. Use device='cuda', or copy it to the host first.")
        return values

    def keep(self, table: Table) -> None:
        """Prepare for many passes over one table."""

    def _plan(self, table: Table, job: Job) -> Plan:
        return make_plan(job, table.reader.row_major, table.rows_per_model)

    def _new_sweep(self, table: Table, plan: Plan, dtype: np.dtype, n_models: int) -> Sweep:
        copies = table.weights is not None or table.in_place(dtype) is None
        return ThreadedSweep(plan, dtype, n_models, table.rows_per_model, table.threads, copies)

    def begin(
        self,
        table: Table,
        densities: Densities,
        dtype: np.dtype,
        assignment: int,
        centres: np.ndarray | None = None,
    ) -> Sweep:
        """Set up a sweep, with moments if it has ``centres``, and in float64 if the models need it.

        Give it back to `end` when its totals have been read, unless they are not finite.
        """
        has_missing = table.has_missing
        form, log_weights, means, factors = densities.separate() if has_missing else densities
        n_models, k, d = means.shape
        moments, isotropic = centres is not None, form.isotropic
        plan = self._plan(
            table, Job(dtype, form.scatter, isotropic, assignment, moments, has_missing, d, k)
        )
        try:
            sweep = self._idle.pop()  # atomic, so threads can share the list
        except IndexError:
            sweep = None
        if sweep is None or (sweep.plan, sweep.dtype, len(sweep.totals)) != (plan, dtype, n_models):
            sweep = None  # frees the old memory first
            sweep = self._new_sweep(table, plan, dtype, n_models)
        if sweep.begin(log_weights, means, factors, means if centres is None else centres):
            return sweep
        return self.begin(table, densities, FLOAT64, assignment, centres)

    def end(self, sweep: Sweep) -> None:
        """Take back a sweep."""
        self._idle.append(sweep)

    def _waves(self, table: Table, sweep: Sweep) -> Iterator[Wave]:
        dtype, n_rows = sweep.dtype, table.n_rows
        if (whole := table.in_place(dtype)) is None:
            memory = np.empty(sweep.wave_rows * table.n_features, dtype)
        for start in range(0, n_rows, sweep.wave_rows):
            stop = min(start + sweep.wave_rows, n_rows)
            weights = None if table.weights is None else table.weights.read(start, stop, dtype)
            rows = table.read(start, stop, dtype, memory) if whole is None else whole[start:stop]
            yield slice(start, stop), rows, weights

    def waves(self, table: Table, sweep: Sweep) -> Iterator[Wave]:
        """Yield a table's rows in the runs that one call of `Sweep.run` takes."""
        for wave in self._waves(table, sweep):
            yield wave
            if self.on_rows is not None:
                self.on_rows(wave[0].stop)
