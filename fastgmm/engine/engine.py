"""`Engine`: the passes over one source's rows, on one device and in one precision."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastgmm.data.batch import Batch
from fastgmm.data.groups import Groups
from fastgmm.data.opening import open_source
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.source import Random, Request, Source, Task
from fastgmm.data.table import Table
from fastgmm.engine import row_results, sums
from fastgmm.engine.devices import Device
from fastgmm.engine.row_results import Result
from fastgmm.kernels.layout import HARD, SOFT
from fastgmm.kernels.packing import cancellation_kernel
from fastgmm.models.densities import Densities
from fastgmm.models.statistics import NO_SCATTER, Statistics

# Moments are taken again, about the new means, if centring them shrank a variance this much.
_MOST_CANCELLATION = {FLOAT32: 50.0, FLOAT64: 1e3}
_RESOLUTION = {dtype: 4 * float(np.finfo(dtype).eps) for dtype in (FLOAT32, FLOAT64)}
_MOST_RECENTRINGS = 3


def open_device(name: str) -> Device:
    """Return the device that ``device`` names, or raise an error that says what it lacks."""
    if name == "cpu":
        return Device()
    from fastgmm.engine.cuda import CudaDevice

    return CudaDevice(name)


class Engine:
    """Runs passes. Each is a task on one table, which the source maps over its rows and merges."""

    def __init__(self, source: Source, device: Device | None = None) -> None:
        self.source, self.device, self.dtype = source, device or Device(), source.dtype
        self._on_rows: Callable[[int], None] | None = None

    @classmethod
    def open(cls, X: Any, request: Request = Request(), device: str = "cpu") -> "Engine":  # noqa: B008
        """Open whatever a user gave as X."""
        opened = open_device(device)
        return cls(open_source(X, request, opened), opened)

    def on(self, source: Source) -> "Engine":
        """Return an engine like this one, for many passes over other rows."""
        engine = Engine(source, open_device(self.device.name))
        if isinstance(source, Table):
            engine.device.keep(source)
        return engine.at_least(self.dtype)

    def over(self, batch: Batch) -> "Engine":
        """Return an engine like this one, for a batch of the source's rows."""
        return self.on(self.source.with_rows(batch.rows, batch.sides))

    def sample(self, size: int, rng: Random) -> "Engine":
        """Return an engine for about ``size`` rows, drawn by weight."""
        return self.over(self.source.draw(size, rng))

    @property
    def table(self) -> Table:
        """The rows, which must be in memory."""
        assert isinstance(self.source, Table)
        return self.source

    @property
    def is_grouped(self) -> bool:
        """Whether each model of a batch has rows of its own."""
        return isinstance(self.source, Groups)

    @property
    def rows_per_model(self) -> int:
        """The most rows that a model of a batch sees."""
        return self.table.rows_per_model if self.is_grouped else self.source.n_weighted

    def select(self, models: np.ndarray) -> "Engine":
        """Return the engine for some models of a batch, which matters if each has its own rows."""
        return self.on(self.source.select(models)) if isinstance(self.source, Groups) else self

    def at_least(self, dtype: np.dtype) -> "Engine":
        """Return an engine for these rows that computes in ``dtype``, if that is more precise."""
        if dtype.itemsize <= self.dtype.itemsize:
            return self
        engine = Engine(self.source, self.device)
        engine.dtype, engine._on_rows = dtype, self._on_rows
        return engine

    def report_to(self, on_rows: Callable[[int], None] | None) -> None:
        """Have a function told how many rows each pass has done so far."""
        # A table's rows are counted by the device, and all others by their source.
        if isinstance(self.source, Table):
            self.device.on_rows = on_rows
        else:
            self._on_rows = on_rows

    def reduce(self, task: Task) -> Any:
        """Run a task on each table, and merge the results."""
        return self.source.reduce(task, self._on_rows)

    def e_step(
        self, densities: Densities, *, hard: bool = False, prior_scatter: np.ndarray = NO_SCATTER
    ) -> Statistics:
        """Return the rows' statistics under each model.

        With ``hard``, each row goes wholly to its best component, as in k-means. Rounding error
        that is small beside the (D,) scatter that a prior will add is not worth another pass.
        """
        return self.e_step_and_scan(densities, None, HARD if hard else SOFT, prior_scatter)[0]

    def e_step_and_scan(
        self,
        densities: Densities,
        scan: sums.OutlierScan | None,
        assignment: int = SOFT,
        prior_scatter: np.ndarray = NO_SCATTER,
    ) -> tuple[Statistics, Batch | None]:
        """Return what `e_step` does, and the rows that ``scan`` asks for if there are any."""
        centres, dtype, source = densities.means, self.dtype, self.source
        for _ in range(1 + _MOST_RECENTRINGS):
            task = partial(
                sums.statistics, self.device, densities, dtype, centres, assignment, scan
            )
            if (found := source.reduce(task, self._on_rows)) is None:
                return Statistics.of_nothing(densities.form, densities.means), None
            statistics, outliers = found
            # Judged on the total: a sorted chunk cancels badly in components that hardly reach it.
            loss = cancellation_kernel()(
                *statistics[1:4], centres, prior_scatter, _RESOLUTION[dtype]
            )
            if loss <= _MOST_CANCELLATION[dtype]:
                break
            centres = statistics.means
        if not isinstance(source, Table):
            statistics = statistics._replace(row_weight=source.row_weight)
        return statistics, outliers and outliers.batch()

    def likelihood(self, densities: Densities) -> tuple[np.ndarray, np.ndarray]:
        """Return each model's total log-likelihood, and the entropy of its responsibilities."""
        totals = self.reduce(partial(sums.likelihood, self.device, densities, self.dtype))
        self.source.require_rows()
        return totals

    def row_task(self, results: tuple[Result, ...], densities: Densities) -> Task:
        """Return the task that gives a list of results, each for every row of a table."""
        return partial(row_results.evaluate, self.device, results, densities, self.dtype)

    def per_row(self, result: Result, densities: Densities, name: str = "") -> Any:
        """Return one result for every row, in the kind of collection that the rows came in."""
        task = partial(row_results.evaluate_one, self.device, result, densities, self.dtype)
        return self.source.per_row(task, name)
