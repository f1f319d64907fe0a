"""`SufficientStatistics`: the seam between passes and updates, for other schedulers."""

import io
from typing import Any, Self

import numpy as np

from fastgmm.io.archive import Format
from fastgmm.models.forms import form_named
from fastgmm.models.statistics import Statistics

_FORMAT = Format("fastgmm statistics", 1)


class SufficientStatistics:
    """What ``model.statistics(X)`` found: all that ``model.update`` needs to know of the rows.

    ``a + b`` and ``sum`` merge those of other rows under the same model. Their size follows the
    model, and not the rows.
    """

    def __init__(self, values: Statistics, model: dict[str, Any]) -> None:
        self._values, self._model = values, model

    @property
    def total_weight(self) -> float:
        """The number of rows, or the sum of their weights."""
        return float(self._values.counts.sum())

    @property
    def log_likelihood(self) -> float:
        """The rows' total log-likelihood under a mixture."""
        return float(self._values.log_likelihood[0])

    @property
    def counts(self) -> np.ndarray:
        """Each component's summed responsibility, (K,)."""
        return self._values.counts[0].copy()

    def __add__(self, other: object) -> "SufficientStatistics":
        """Return the statistics of both sets of rows."""
        if not isinstance(other, SufficientStatistics):
            return NotImplemented
        if other._model != self._model:
            raise ValueError(
                "These statistics were taken under different models, or of different columns, "
                "so they cannot be merged."
            )
        return SufficientStatistics(self._values.merge(other._values), self._model)

    def __radd__(self, other: object) -> Self:
        """Let ``sum`` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def to_bytes(self) -> bytes:
        """Return bytes for `from_bytes`, with no pickle in them. ``bytes(statistics)`` is alike."""
        values = self._values._asdict()
        values["family"] = values.pop("form").name
        _FORMAT.write(buffer := io.BytesIO(), {"model": self._model, "values": values})
        return buffer.getvalue()

    __bytes__ = to_bytes

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `to_bytes` returned."""
        with _FORMAT.reading(io.BytesIO(data), "The byte string") as content:
            fields = content["values"]
            values = Statistics(form_named(fields.pop("family")), **fields)
            n_models, k, d = values.means.shape
            shapes = n_models, values.counts.shape, values.scatters.shape
            if shapes != (1, (1, k), (1, *values.form.shape(k, d))):
                raise ValueError("its arrays' shapes do not agree")
            return cls(values, content["model"])

    def __repr__(self) -> str:
        """Say how many rows and components there are."""
        _, k, d = self._values.means.shape
        return f"<SufficientStatistics of {self.total_weight:,g} rows, K={k}, D={d}>"
