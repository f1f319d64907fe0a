"""Row weights: checked once, and converted a slice at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_CHUNK = 2**18


class Weights:
    """Finite, non-negative weights. ``locate`` names a row for an error message."""

    def __init__(self, sample_weight: Any, n_rows: int, locate: Callable[[int], str]) -> None:
        values = np.asarray(sample_weight)
        if values.dtype.kind not in "biufO":
            raise ValueError(f"sample_weight must hold real numbers, not {values.dtype}.")
        if values.ndim == 0:
            values = np.broadcast_to(values, n_rows)
        if values.shape != (n_rows,):
            raise ValueError(f"sample_weight has shape {values.shape}, but X has {n_rows} rows.")
        self._values, self.total, self.n_positive, largest = values, 0.0, 0, 0.0
        for start, chunk in self.chunks():
            largest = max(chunk.max(), largest)
            if not (chunk.min() >= 0 and largest < math.inf):
                row = int(np.argmin((chunk >= 0) & (chunk < math.inf)))
                raise ValueError(
                    f"sample_weight must be finite, not negative and not masked, "
                    f"but is {chunk[row]} at {locate(start + row)}."
                )
            self.total += float(chunk.sum())
            self.n_positive += int(np.count_nonzero(chunk))
        if self.total == math.inf:
            raise ValueError("The sum of sample_weight overflows; scale the weights down.")
        # Kernels see weights of at most 1, which float32 can hold. A power of two loses nothing.
        self.unit = 2.0 ** min(math.frexp(largest)[1], 1023)

    def chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each chunk's first row and its weights, in float64."""
        for start in range(0, len(self._values), _CHUNK):
            try:
                chunk = self._values[start : start + _CHUNK].astype(float, copy=False)
            except (TypeError, ValueError) as error:
                raise ValueError(f"sample_weight must hold real numbers: {error}") from None
            yield start, chunk

    def take(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return the weights of some rows, in float64."""
        return self._values[rows].astype(float, copy=False)

    def read(self, start: int, stop: int, dtype: np.dtype) -> np.ndarray:
        """Return some weights for a kernel, in units of `unit`."""
        return np.divide(
            self.take(slice(start, stop)), self.unit, out=np.empty(stop - start, dtype)
        )
