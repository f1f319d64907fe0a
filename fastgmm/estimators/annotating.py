"""The columns that ``annotate`` adds to each row."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from fastgmm.data.row_results import Result, annotation_columns
from fastgmm.data.source import ColumnsTask
from fastgmm.model.mixture import Densities

_NAMES: dict[Result, str] = {
    "labels": "label",
    "confidences": "probability",
    "log_densities": "log_density",
}


def kept_columns(keep: str | Iterable[str]) -> list[Any]:
    """Check ``keep``."""
    return [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))


def annotation_task(
    results: Iterable[Result], densities: Densities, dtype: np.dtype, keep: list[str], prefix: str
) -> ColumnsTask:
    """Return the task that computes some results as named columns."""
    names = {result: prefix + _NAMES[result] for result in results}
    if clashes := [name for name in names.values() if name in keep]:
        raise ValueError(
            f"The kept column {clashes[0]!r} has the name of an added one. "
            "Give the added columns a prefix, as in prefix='gmm_'."
        )
    return partial(annotation_columns, names, densities, dtype)
