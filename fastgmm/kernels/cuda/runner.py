"""The Python side of a sweep on a device: sends the models, launches, and fetches the sums."""

import numpy as np

from fastgmm.kernels.cuda.gpu import Gpu
from fastgmm.kernels.cuda.layout import THREADS, Models, Results, make_tiling
from fastgmm.kernels.cuda.matrix import Matrix
from fastgmm.kernels.layout import DIAGONAL, FULL, SOFT, Outputs, Plan
from fastgmm.kernels.sweep import Sweep

_WAVE_ROWS = 2**24
_WAVE_OPERATIONS = 10**10  # for each processor: about 0.1 s, so that Ctrl-C is heard
_RESULT_VALUES = 2**25  # of a wave's rows x components
_FOLDED_COPIES = 32  # by one thread


class CudaSweep(Sweep):
    """Passes of B models, a wave at a time. Between waves it holds nothing on the device."""

    def __init__(self, plan: Plan, dtype: np.dtype, n_models: int, device: Gpu) -> None:
        super().__init__(plan, dtype, n_models)
        self._device, self._workspace, self._limits = device, device.workspace(), device.limits
        # The models lie in one piece of memory, since each copy to the device has a fixed cost.
        arrays = [getattr(self.packed, name) for name in Models._fields]
        self._offsets, size = self._workspace.lay_out(array.nbytes for array in arrays)
        self._models = np.zeros(size, np.uint8)
        for name, array, offset in zip(Models._fields, arrays, self._offsets, strict=True):
            view = np.ndarray(array.shape, array.dtype, self._models, offset)
            self.packed = self.packed._replace(**{name: view})
        self._found = np.empty(self.totals.shape)

        d, k = plan.n_features, plan.n_components
        matrices = {DIAGONAL: 0, FULL: k}.get(plan.scatter, 1)
        operations = n_models * (k * (6 * d + 30) + matrices * d * d)
        most = min(_WAVE_ROWS, _WAVE_OPERATIONS * device.limits.processors // operations)
        self.wave_rows = max(most if plan.moments else min(most, _RESULT_VALUES // k), 1)

    def run(self, matrix: Matrix, weights: None, outputs: Outputs) -> None:
        """Take the next wave. The matrix carries its own weights."""
        while True:
            try:
                return self._launch(matrix, outputs)
            except MemoryError:  # other programs have left too little, so take fewer workers
                if (memory := self._limits.memory_bytes // 4) < self.totals.nbytes:
                    raise
                self._limits = self._limits._replace(memory_bytes=memory)

    def _launch(self, matrix: Matrix, outputs: Outputs) -> None:
        device, n_models, size = self._device, *self.totals.shape
        variant, tiling = make_tiling(self.plan, self.dtype, n_models, len(matrix), self._limits)
        if matrix.weights and tiling.n_components == 1 and tiling.moments:
            # It gives the same moments, and its distances show a NaN in a row without weight.
            tiling = tiling._replace(assignment=SOFT)
        blocks, copies = n_models * tiling.workers, tiling.workers * tiling.copies
        tile_bytes = tiling.scratch_size * self.dtype.itemsize
        results = [getattr(outputs, name) for name in Results._fields]
        with self._workspace.lend(
            self._models.nbytes,
            1 if variant.shared else blocks * tile_bytes,
            self.totals.nbytes * copies,
            self.totals.nbytes * -(-copies // _FOLDED_COPIES),
            *(array.nbytes for array in results),
        ) as (base, scratch, sums, spare, *wanted):
            device.upload(base, self._models)
            models = Models(*(base + offset for offset in self._offsets))
            args = matrix.as_argument(), models, Results(*wanted), scratch, sums, tiling
            device.launch("sweep", (variant,), blocks, variant.shared * tile_bytes, *args)
            while copies > 1:
                runs = -(-copies // _FOLDED_COPIES)
                blocks = -(-n_models * runs * size // THREADS)
                device.launch(
                    "fold", (), blocks, 0, sums, spare, n_models, copies, _FOLDED_COPIES, size
                )
                sums, spare, copies = spare, sums, runs
            device.download(self._found, sums)
            for array, address in zip(results, wanted, strict=True):
                if address:
                    device.download(array, address)
        self.totals += self._found
