"""The Python side of a sweep on a card: sends the models, launches, and fetches the sums."""

import numpy as np

from fastgmm.cuda.card import Card
from fastgmm.cuda.expansion import MOST_CANCELLATION, expand
from fastgmm.cuda.layout import THREADS, Models, Results, gains_by_expansion, make_tiling
from fastgmm.cuda.matrix import Matrix
from fastgmm.kernels.layout import DIAGONAL, FULL, Outputs, Plan
from fastgmm.kernels.packing import cancellation_kernel
from fastgmm.kernels.sweep_base import Sweep

_WAVE_ROWS = 2**24
_WAVE_OPERATIONS = 10**10  # for each processor: about 0.1 s, so that Ctrl-C is heard
_RESULT_VALUES = 2**25  # of rows x components, in one launch
_FOLDED_COPIES = 32  # by one thread


class CardSweep(Sweep):
    """Passes of B models, a wave at a time. Between waves it holds nothing on the card."""

    def __init__(self, plan: Plan, dtype: np.dtype, n_models: int, card: Card) -> None:
        super().__init__(plan, dtype, n_models)
        self._card, self._workspace = card, card.workspace()
        self._may_expand = card.limits.quick_doubles and gains_by_expansion(plan, dtype)
        self._found, self._models = np.empty(self.totals.shape), np.empty(0, np.uint8)
        self._is_expanded, self._limits = False, card.limits
        self._offsets: list[int] = []
        d, k = plan.n_features, plan.n_components
        matrices = {DIAGONAL: 0, FULL: k}.get(plan.scatter, 1)
        operations = n_models * (k * (6 * d + 30) + matrices * d * d)
        most = _WAVE_OPERATIONS * card.limits.processors // operations
        self.wave_rows = min(max(most, 1), _WAVE_ROWS)

    def begin(
        self, log_weights: np.ndarray, means: np.ndarray, factors: np.ndarray, centres: np.ndarray
    ) -> float:
        """Pack the models into one piece of memory, as each copy to the card has a fixed cost."""
        coarse = super().begin(log_weights, means, factors, centres)
        expanded = (
            expand(self.packed, self.plan, self.dtype)
            if self._may_expand and self.shortcuts
            else None
        )
        self._is_expanded = expanded is not None
        if self._is_expanded:
            self.packed.centres.fill(0)
        arrays = expanded or [getattr(self.packed, name) for name in Models._fields]
        self._offsets, size = self._workspace.lay_out(array.nbytes for array in arrays)
        if len(self._models) != size:
            self._models = np.empty(size, np.uint8)
        for array, offset in zip(arrays, self._offsets, strict=True):
            np.ndarray(array.shape, array.dtype, self._models, offset)[...] = array
        return coarse

    def run(self, matrix: Matrix, weights: None, outputs: Outputs) -> None:
        """Take the next wave. The matrix carries its own weights."""
        results = [getattr(outputs, name) for name in Results._fields]
        step = len(matrix)
        if outputs.components.size:
            step = max(_RESULT_VALUES // self.plan.n_components, 1)
        for start in range(0, len(matrix), step):
            rows = slice(start, start + step)
            self._launch_in_what_is_free(matrix[rows], [array[rows] for array in results])
            self.totals += self._found

    def _launch_in_what_is_free(self, matrix: Matrix, results: list[np.ndarray]) -> None:
        """Take fewer workers, for as long as other programs leave too little memory for them."""
        while True:
            try:
                return self._launch(matrix, results)
            except MemoryError:
                if (memory := self._limits.memory_bytes // 4) < self.totals.nbytes:
                    raise
                self._limits = self._limits._replace(memory_bytes=memory)

    def _launch(self, matrix: Matrix, results: list[np.ndarray]) -> None:
        card, (n_models, size) = self._card, self.totals.shape
        problem = self.plan, self.dtype, self._is_expanded, n_models, len(matrix)
        variant, tiling = make_tiling(*problem, self._limits)
        blocks, copies = n_models * tiling.workers, tiling.workers * tiling.copies
        tile_bytes = tiling.scratch_size * variant.dtype.itemsize
        with self._workspace.lend(
            self._models.nbytes,
            1 if variant.shared else blocks * tile_bytes,
            self.totals.nbytes * copies,
            self.totals.nbytes * -(-copies // _FOLDED_COPIES),
            *(array.nbytes for array in results),
        ) as (base, scratch, sums, spare, *wanted):
            card.upload(base, self._models)
            models = Models(*(base + offset for offset in self._offsets))
            args = matrix.as_argument(), models, Results(*wanted), scratch, sums, tiling
            card.launch("sweep", (variant,), blocks, variant.shared * tile_bytes, *args)
            while copies > 1:
                runs, sizes = -(-copies // _FOLDED_COPIES), (n_models, copies, _FOLDED_COPIES, size)
                card.launch(
                    "fold", (), -(-n_models * runs * size // THREADS), 0, sums, spare, *sizes
                )
                sums, spare, copies = spare, sums, runs
            card.download(self._found, sums)
            for array, address in zip(results, wanted, strict=True):
                if address:
                    card.download(array, address)

    def is_spoilt(self, counts: np.ndarray, means: np.ndarray, scatters: np.ndarray) -> bool:
        """Say whether an expanded pass, with its moments about the origin, lost digits."""
        if not self._is_expanded:
            return False
        origins = np.empty(means.shape)
        origins[...] = self.packed.origins[:, None, : means.shape[2]]
        loss = cancellation_kernel()(counts, means, scatters, origins, np.empty(0), 0.0)
        return loss >= MOST_CANCELLATION[self.dtype]
