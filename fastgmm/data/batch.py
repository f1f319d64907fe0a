"""Rows together with their side arrays.

A side array has one entry for each row, and is named after the argument that gave it. Sources
carry, split and sample side arrays without knowing what they mean. They read only the weights, by
which rows are counted and drawn.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

WEIGHTS = "sample_weight"


class Chunk(NamedTuple):
    """Rows in the user's own form, with the side arrays that are not among their columns."""

    rows: Any
    sides: Mapping[str, Any]


class Batch(NamedTuple):
    """Some rows of a source, in its order."""

    positions: np.ndarray  # (N,), in the source
    rows: np.ndarray  # (N, D)
    sides: Mapping[str, np.ndarray]  # each (N, ...)

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> "Batch":
        """Join batches, of which only some may have weights."""
        sides = {
            name: np.concatenate([b.weights if name == WEIGHTS else b.sides[name] for b in batches])
            for name in dict.fromkeys(name for batch in batches for name in batch.sides)
        }
        positions, rows, _ = zip(*batches, strict=True)
        return cls(np.concatenate(positions), np.concatenate(rows), sides)

    @property
    def weights(self) -> np.ndarray:
        """Each row's weight, (N,)."""
        return self.sides[WEIGHTS] if WEIGHTS in self.sides else np.ones(len(self.rows))

    def with_weights(self, weights: np.ndarray) -> "Batch":
        """Return the same rows with other weights. Weights of one cost time, so are left out."""
        sides = {name: values for name, values in self.sides.items() if name != WEIGHTS}
        return self._replace(sides=sides if (weights == 1).all() else sides | {WEIGHTS: weights})

    def take(self, chosen: np.ndarray) -> "Batch":
        """Return the rows that indices or a mask choose."""
        sides = {name: values[chosen] for name, values in self.sides.items()}
        return Batch(self.positions[chosen], self.rows[chosen], sides)
