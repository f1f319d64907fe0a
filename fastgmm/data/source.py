"""What every home of rows can do: map a task over its tables and merge, and draw a sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastgmm.data.batch import WEIGHTS, Batch

Random: TypeAlias = np.random.Generator | np.random.RandomState
# A task takes a `Table`. Tasks travel to other processes, so they are module-level functions, or
# partials of them.
Task: TypeAlias = Callable[[Any], Any]
RowTask: TypeAlias = Callable[[Any], np.ndarray]
ColumnsTask: TypeAlias = Callable[[Any], dict[str, np.ndarray]]
OnRows: TypeAlias = Callable[[int], None] | None  # told how many rows a pass has done
NO_SIDES: Mapping[str, Any] = MappingProxyType({})


class Request(NamedTuple):
    """What a call wants of its X."""

    sides: Mapping[str, Any] = NO_SIDES  # each an array, one value for all rows, or a column's name
    n_jobs: int | None = None
    marginalize: bool = False  # NaN is a missing value, and no error
    names: list[str] | None = None  # a fitted model's columns ...
    n_features: int | None = None  # ... and their number
    keep: Sequence[str] | None = None  # the columns to hand back, when annotating
    columns: list[Any] | None = None  # the `Source.columns` of a fitted model

    @property
    def side_columns(self) -> dict[str, str]:
        """The column that holds each side array, if one does."""
        return {side: value for side, value in self.sides.items() if isinstance(value, str)}

    @property
    def side_arrays(self) -> dict[str, Any]:
        """The side arrays that are given beside X."""
        return {side: value for side, value in self.sides.items() if not isinstance(value, str)}

    @property
    def is_weighted(self) -> bool:
        """Whether the rows have weights."""
        return WEIGHTS in self.sides

    def require_no_names(self) -> None:
        """Refuse columns that are asked for by name, of rows that have none."""
        if named := [*(self.keep or ()), *self.side_columns.values()]:
            raise ValueError(f"X has no column names, so it has no column {named[0]!r}.")

    def others(self, columns: Sequence[Any]) -> list[Any]:
        """Return the columns that have no other role, though a feature may be kept too."""
        taken = set(self.side_columns.values())
        features = [name for name in columns if name not in taken]
        if len(features) in (self.n_features, 1):  # a lone column may hold whole rows
            return features
        return [name for name in features if name not in (self.keep or ())]


class Census(NamedTuple):
    """How many rows there are."""

    n_rows: int = 0
    n_weighted: int = 0  # those of positive weight
    total_weight: float = 0.0

    def merge(self, other: "Census") -> "Census":
        """Return the count of both sets of rows."""
        return Census(*(a + b for a, b in zip(self, other, strict=True)))  # type: ignore[arg-type]


def combine(a: Any, b: Any) -> Any:
    """Merge the results of a task on earlier and on later rows.

    None is nothing, plain tuples merge field by field, and what has no ``merge`` is added.
    """
    if a is None or b is None:
        return b if a is None else a
    if type(a) is tuple:
        return tuple(map(combine, a, b))
    return a.merge(b) if hasattr(a, "merge") else a + b


def combine_all(results: Iterable[Any]) -> Any:
    """Merge results in their order."""
    total = None
    for result in results:
        total = combine(total, result)
    return total


class Source(ABC):
    """The weighted rows of one call."""

    names: list[Any] | None  # one for each feature
    columns: list[Any] | None = None  # where the features came from, such as one embedding
    n_features: int
    dtype: np.dtype
    threads: Callable[[], int]
    marginalize: bool
    pooled_rows = 0  # the size of the sample that is held, where rows are dear to draw

    @property
    @abstractmethod
    def census(self) -> Census:
        """The count of the rows, which may take a pass if none has been made."""

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.census.n_rows

    @property
    def n_weighted(self) -> int:
        """The number of rows with a positive weight."""
        return self.census.n_weighted

    @property
    def total_weight(self) -> float:
        """The sum of the weights."""
        return self.census.total_weight

    @property
    def model_weights(self) -> float | np.ndarray:
        """The summed weight of the rows that each model of a batch sees."""
        return self.census.total_weight

    @property
    def row_weight(self) -> float:
        """What counts as one row: 1, or the mean weight if that is less."""
        _, n_weighted, total = self.census
        return total / n_weighted if total < n_weighted else 1.0

    @abstractmethod
    def reduce(self, task: Task, on_rows: OnRows = None) -> Any:
        """Run a task on each table that has any weight, and `combine` the results in order."""

    @abstractmethod
    def per_row(self, task: RowTask, name: str) -> Any:
        """Return a task's value for every row, in the kind of collection that the rows came in."""

    @abstractmethod
    def annotate(self, task: ColumnsTask) -> Any:
        """Return the kept columns, with a task's columns beside them."""

    @abstractmethod
    def draw(self, size: int, rng: Random) -> Batch:
        """Draw about ``size`` rows by weight, or all that have any."""

    @abstractmethod
    def with_rows(self, rows: np.ndarray, sides: Mapping[str, Any] = NO_SIDES) -> "Source":
        """Return a table of other rows, on the same threads."""

    def for_fitting(self, sample_rows: int, rng: Random) -> "Source":
        """Return these rows, ready for many passes and for samples of up to ``sample_rows``."""
        self.require_rows()
        return self

    def hold_still(self) -> None:  # noqa: B027 - most sources do
        """Make every later pass give the same rows in the same order, if the source is able to."""

    def steps(self) -> Iterator["Source"]:
        """Yield the rows in the portions in which one pass of stepwise EM takes them."""
        yield self

    def verify(self) -> None:  # noqa: B027 - most sources cannot change
        """Raise an error if the rows are no longer those that were opened."""

    def require_rows(self) -> None:
        """Refuse a source with nothing to fit or score."""
        if not self.n_rows:
            raise ValueError(
                f"X has 0 sample(s) (shape={(0, self.n_features)}) "
                "while a minimum of 1 is required."
            )
        if not self.n_weighted:
            raise ValueError(
                "sample_weight is zero for all rows; at least one weight must be positive."
            )
