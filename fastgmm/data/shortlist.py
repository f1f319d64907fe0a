"""A bounded, mergeable set of rows: the worst explained, or a random sample."""

import numpy as np

from fastgmm.data.batch import Batch


def random_keys(seed: int, first_row: int, count: int) -> np.ndarray:
    """Return uniform numbers that follow from the rows' positions, however those are chunked."""
    return np.random.Generator(np.random.PCG64(seed).advance(first_row)).random(count)


class Shortlist:
    """Keeps the ``size`` rows with the lowest keys below `limit`, which falls as it fills."""

    def __init__(self, size: int, limit: float) -> None:
        self._size, self.limit = size, limit
        self._parts: list[tuple[np.ndarray, Batch]] = []  # keys, and their rows
        self._held = 0

    def contenders(self, keys: np.ndarray) -> np.ndarray:
        """Return the indices of the keys whose rows are worth an `add`."""
        found = np.flatnonzero(keys < np.float64(self.limit))
        if len(found) > self._size + 1:
            found = np.sort(found[keys[found].argpartition(self._size)[: self._size + 1]])
        return found

    def add(self, keys: np.ndarray, batch: Batch) -> None:
        """Take rows that come after all those so far."""
        self._extend([(keys, batch)])

    def merge(self, later: "Shortlist") -> "Shortlist":
        """Return the shortlist of these rows and later ones."""
        merged = Shortlist(self._size, min(self.limit, later.limit))
        merged._extend(self._parts + later._parts)
        return merged

    def _extend(self, parts: list[tuple[np.ndarray, Batch]]) -> None:
        self._parts += parts
        self._held += sum(len(keys) for keys, _ in parts)
        if self._held > 1.5 * self._size:  # not at every step, which would copy all rows each time
            self._trim()

    def _trim(self) -> None:
        keys = np.concatenate([keys for keys, _ in self._parts])
        if len(keys) > self._size:
            self.limit = min(self.limit, float(np.partition(keys, self._size)[self._size]))
        limit = np.float64(self.limit)
        kept = [batch.take(own < limit) for own, batch in self._parts]
        self._parts = [(keys[keys < limit], Batch.concatenate(kept))]
        self._held = len(self._parts[0][0])

    def batch(self) -> Batch | None:
        """Return the rows, if there are any."""
        if self._held:
            self._trim()
        return self._parts[0][1] if self._held else None
