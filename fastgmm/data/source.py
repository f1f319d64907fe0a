"""What every home of rows can do: map a task over its tables and merge, and draw a sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from fastgmm.data.shortlist import Picked
from fastgmm.model.statistics import Statistics

if TYPE_CHECKING:
    from fastgmm.data.table import Table

Random: TypeAlias = np.random.Generator | np.random.RandomState
# Tasks travel to other processes, so they are module-level functions, or partials of them.
Task: TypeAlias = Callable[["Table"], Any]
RowTask: TypeAlias = Callable[["Table"], np.ndarray]
ColumnsTask: TypeAlias = Callable[["Table"], dict[str, np.ndarray]]


class Request(NamedTuple):
    """What a call wants of its X."""

    weights: Any = None  # an array, or a column's name
    n_jobs: int | None = None
    marginalize: bool = False  # NaN is a missing value, and no error
    device: str = "cpu"  # where the passes run
    names: list[str] | None = None  # a fitted model's columns ...
    n_features: int | None = None  # ... and their number
    keep: Sequence[str] | None = None  # the columns to hand back, when annotating

    @property
    def weight_column(self) -> str | None:
        """The name of the column that holds the weights, if one does."""
        return self.weights if isinstance(self.weights, str) else None

    def features_among(self, columns: Sequence[Any]) -> list[Any]:
        """Choose the features among a table's columns: the model's by name, or else the rest."""
        present = set(columns)
        for role, wanted in [
            ("the model's", self.names or ()),
            ("the kept", self.keep or ()),
            ("the sample_weight", [self.weight_column] if self.weight_column else ()),
        ]:
            if absent := [name for name in wanted if name not in present]:
                raise ValueError(f"X lacks {role} column(s) {absent}. It has {list(columns)}.")
        return self.names or self.others(columns)

    def require_no_names(self) -> None:
        """Refuse columns that are asked for by name, of rows that have none."""
        if named := [*(self.keep or ()), *filter(None, [self.weight_column])]:
            raise ValueError(f"X has no column names, so it has no column {named[0]!r}.")

    def others(self, columns: Sequence[Any]) -> list[Any]:
        """Return the columns that have no other role, though a feature may be kept too."""
        features = [name for name in columns if name != self.weight_column]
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


class Coverage(NamedTuple):
    """What has been observed of each column."""

    columns: Statistics  # of D models with one feature each
    total_weight: float

    @property
    def shares(self) -> np.ndarray:
        """The share of the weight in which each has a value."""
        return self.columns.counts[:, 0] / self.total_weight

    @property
    def means(self) -> np.ndarray:
        """The mean of those values."""
        return self.columns.means[:, 0, 0]

    @property
    def variances(self) -> np.ndarray:
        """Their variance, which is exactly zero if they are all the same."""
        return self.columns.scatters.reshape(-1) / self.columns.counts[:, 0]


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

    names: list[Any] | None
    n_features: int
    dtype: np.dtype
    threads: Callable[[], int]
    marginalize: bool
    device: str
    coverage: Coverage | None = None  # of all rows of a fit that has gaps; samples inherit it
    rare_rows: Picked | None = None  # those that observe rare columns, once they have been drawn
    pooled_rows = 0  # the size of the sample that is held, where rows are dear to draw
    on_wave: Callable[[int], None] | None = None  # told how many rows a pass has done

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
    def reduce(self, task: Task) -> Any:
        """Run a task on each table that has any weight, and `combine` the results in order."""

    @abstractmethod
    def per_row(self, task: RowTask, name: str) -> Any:
        """Return a task's value for every row, in the kind of collection that the rows came in."""

    @abstractmethod
    def annotate(self, task: ColumnsTask) -> Any:
        """Return the kept columns, with a task's columns beside them."""

    @abstractmethod
    def draw(self, size: int, rng: Random) -> Picked:
        """Draw about ``size`` rows by weight, or all that have any."""

    @abstractmethod
    def with_rows(self, rows: np.ndarray, weights: np.ndarray | None) -> "Table":
        """Return a table of other rows, on the same threads."""

    @abstractmethod
    def in_float64(self) -> "Source":
        """Return the same rows, to be computed in float64."""

    def sample(self, size: int, rng: Random) -> "Table":
        """Return a table of the rows that `draw` picks."""
        return self.with_rows(*self.draw(size, rng)[1:])

    def for_fitting(self, sample_rows: int, rng: Random) -> "Source":
        """Return these rows, ready for many passes and for samples of up to ``sample_rows``."""
        self.require_rows()
        return self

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
