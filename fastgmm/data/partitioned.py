"""Rows that come in partitions, each a series of chunks: files, streams, Dask and Spark.

A subclass says how a `Job` gets to the partitions. Counting, sampling and checking are shared.
"""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastgmm.data.batch import Batch, Chunk
from fastgmm.data.features import worth_remembering
from fastgmm.data.frames import open_reader, read_side
from fastgmm.data.readers import ArrayReader, Arrays, Reader, unmasked
from fastgmm.data.shortlist import Shortlist, random_keys
from fastgmm.data.source import (
    NO_SIDES,
    Census,
    OnRows,
    Random,
    Request,
    Source,
    Task,
    combine,
    combine_all,
)
from fastgmm.data.table import Table
from fastgmm.kernels.runtime.threads import thread_counter


class Opener(NamedTuple):
    """Turns chunks into tables. It travels to the workers."""

    columns: list[Any] | None  # the features, if the chunks are frames
    n_features: int
    dtype: np.dtype  # the least precision in which to compute
    side_columns: dict[str, str]
    marginalize: bool
    keep: Sequence[str]
    n_jobs: int | None
    arrays: Arrays

    def open(self, chunk: Any, locate: Callable[[int], str]) -> Table:
        """Return the table of one chunk."""
        chunk, given = chunk if isinstance(chunk, Chunk) else (chunk, NO_SIDES)
        columns = None if isinstance(chunk, np.ndarray | list | tuple) else self.columns
        reader = open_reader(chunk, columns, self.arrays, locate, self.n_features)
        sides = {name: self.arrays.fetch(values, name) for name, values in given.items()}
        sides |= {name: read_side(chunk, own, locate) for name, own in self.side_columns.items()}
        table = Table(reader, sides, thread_counter(self.n_jobs), self.marginalize)
        if table.n_rows and table.n_features != self.n_features:
            raise ValueError(
                f"X has {table.n_features} features from {locate(0)} on, "
                f"and {self.n_features} before."
            )
        table.dtype = np.promote_types(table.dtype, self.dtype) if table.n_rows else self.dtype
        table.origin, table.keep = chunk, self.keep
        return table


def _locate_after(locate: Callable[[int], str], start: int, row: int) -> str:
    return locate(start + row)


def locate_in_partition(index: int) -> Callable[[int], str]:
    """Return the function that names a row of a numbered partition."""
    return f"partition {index}, row {{}}".format


class Tally(NamedTuple):
    """What a pass found in some partitions."""

    sizes: dict[int, int]  # each one's number of rows
    census: Census
    value: Any  # the task's

    @classmethod
    def of(cls, index: int, found: tuple[Census, Any] | None) -> "Tally":
        """Return one partition's tally, from the combined results of `Job.on`."""
        census, value = found or (Census(), None)
        return cls({index: census.n_rows}, census, value)

    def merge(self, later: "Tally") -> "Tally":
        """Return the tally of both."""
        self.sizes.update(later.sizes)  # in place, which is quick, and harmless if done again
        return Tally(self.sizes, *combine(self[1:], later[1:]))


class Job(NamedTuple):
    """One pass, as a worker sees it."""

    task: Task
    opener: Opener
    first_rows: dict[int, int]  # of each partition, once they are known

    def tables(
        self, index: int, chunks: Iterable[Any], locate: Callable[[int], str]
    ) -> Iterator[Table]:
        """Yield the tables of one partition. ``locate`` names a row of the partition."""
        done = 0
        for chunk in chunks:
            table = self.opener.open(chunk, partial(_locate_after, locate, done))
            table.first_row = self.first_rows.get(index, 0) + done
            yield table
            done += table.n_rows

    def on(self, table: Table) -> tuple[Census, Any]:
        """Count one table, and run the task on it."""
        return table.census, table.reduce(self.task)

    def run(self, index: int, chunks: Iterable[Any]) -> Tally:
        """Run the task on a numbered partition."""
        tables = self.tables(index, chunks, locate_in_partition(index))
        return Tally.of(index, combine_all(map(self.on, tables)))


def _count_only(table: Table) -> None:
    return None


def offer_at_random(seed: int, shortlist: Shortlist, table: Table) -> None:
    """Offer a table's rows for a priority sample (Duffield, Lund and Thorup, 2007)."""
    keys = random_keys(seed, table.first_row, table.n_rows)
    if table.weights is not None:
        with np.errstate(divide="ignore", over="ignore"):
            keys /= table.weights.take(slice(None))
    if len(found := shortlist.contenders(keys)):
        shortlist.add(keys[found], table.pick(found))


def _shortlist_at_random(seed: int, size: int, limit: float, table: Table) -> Shortlist:
    shortlist = Shortlist(size, limit)
    offer_at_random(seed, shortlist, table)
    return shortlist


def result_bytes(task: Task, n_features: int, dumps: Callable[[Task], bytes]) -> int:
    """Estimate the size of the result that a task gives for each partition."""
    if getattr(task, "func", task) in (_count_only, _shortlist_at_random):
        return 0  # a sample has one size, however many partitions share it
    # Statistics are as large as the model in the task. With no model, they are one covariance.
    return max(len(dumps(task)), 8 * n_features**2)


class _Known:
    """What is known of the rows so far."""

    sizes: dict[int, int] | None = None
    census: Census | None = None


class Partitioned(Source):
    """A source whose rows are dear to reach, so that all samples come from one pool."""

    _pool: tuple[np.ndarray, Table] | None = None
    _seed = 0

    def __init__(
        self, head: Any, columns: list[Any] | None, request: Request, arrays: Arrays
    ) -> None:
        """``head`` is a chunk that shows the width and the precision."""
        reader = open_reader(head, columns, arrays, Reader.locate, request.n_features or 0)
        self.names, self.dtype, self.marginalize = reader.names, reader.dtype, request.marginalize
        self.n_features = reader.shape[1] or request.n_features or 0
        self.threads, self._arrays = thread_counter(request.n_jobs), arrays
        sides = {name: unmasked(arrays.fetch(own, name)) for name, own in request.sides.items()}
        self._request = request._replace(sides=sides)
        self._columns, self._known = columns, _Known()
        self.columns = worth_remembering(columns)

    def _opener(self, n_jobs: int | None) -> Opener:
        request = self._request
        shape = self._columns, self.n_features, self.dtype
        roles = request.side_columns, self.marginalize, request.keep or ()
        return Opener(*shape, *roles, n_jobs, self._arrays)

    def _job(self, task: Task, n_jobs: int | None) -> Job:
        sizes = self._known.sizes or {}
        first_rows = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        return Job(task, self._opener(n_jobs), first_rows)

    def _know_sizes(self, sizes: Iterable[int]) -> None:
        """Record the partitions' sizes, which without weights saves the pass that counts them."""
        self._known.sizes = dict(enumerate(sizes))
        if not self._request.is_weighted:
            n_rows = sum(self._known.sizes.values())
            self._known.census = Census(n_rows, n_rows, float(n_rows))

    def _no_rows(self) -> Table:
        """Return a table on which a task shows the shape and the type of its results."""
        return self.with_rows(np.empty((0, self.n_features), self.dtype))

    @abstractmethod
    def _run(self, task: Task, on_rows: OnRows) -> Tally | None:
        """Run a task's `_job` on every partition, and merge the tallies in order."""

    def reduce(self, task: Task, on_rows: OnRows = None) -> Any:
        """Make a pass, which also counts the rows."""
        sizes, census, value = self._run(task, on_rows) or Tally({}, Census(), None)
        if (before := self._known.census) is None:
            self._known.census = census
        elif census[:2] != before[:2] or not math.isclose(census[2], before[2]):
            raise ValueError(
                f"X changed between passes: it had {before.n_rows:,} rows of total weight "
                f"{before.total_weight:,g}, and now has {census.n_rows:,} of weight "
                f"{census.total_weight:,g}. A fit must be able to read the same rows again."
            )
        self._known.sizes = sizes
        return value

    @property
    def census(self) -> Census:
        """The count of the rows, which takes a pass if none has been made."""
        if self._known.census is None:
            self.reduce(_count_only)
        assert self._known.census is not None
        return self._known.census

    def with_rows(self, rows: np.ndarray, sides: Mapping[str, Any] = NO_SIDES) -> Table:
        """Return a table of other rows, on this machine's threads."""
        return Table(ArrayReader(rows), sides, self.threads, self.marginalize)

    def for_fitting(self, sample_rows: int, rng: Random) -> Source:
        """Return all rows as a table if the pool can hold them, as passes are then far cheaper."""
        # From a copy, so that such a table is fitted just as it would be from memory.
        self.pooled_rows, self._seed = sample_rows, int(copy.deepcopy(rng).random() * 2**53)
        self.hold_still()
        self._survey()
        self.require_rows()
        if self.n_weighted > sample_rows:
            return self
        table = self._pooled()[1]
        table.names, table.columns = self.names, self.columns
        return table

    def _survey(self) -> None:
        """Count the rows before a fit, if the source has a better way than a pass of its own."""

    def _pooled(self) -> tuple[np.ndarray, Table]:
        """Return the pool's positions and rows."""
        if self._pool is None:
            size = self.pooled_rows
            # Only rows that are likely to be among the first `size` leave their partition.
            limit = 1.05 * size / self.total_weight if self.n_weighted > size else math.inf
            self._fill_pool(self.reduce(partial(_shortlist_at_random, self._seed, size, limit)))
        assert self._pool is not None
        return self._pool

    def _fill_pool(self, shortlist: Shortlist) -> None:
        if (batch := shortlist.batch()) is not None:
            weights = batch.weights
            if shortlist.limit < math.inf:  # a row that was sure to be drawn stands for several
                weights = np.maximum(weights * shortlist.limit, 1.0)
            self._pool = batch.positions, self.with_rows(*batch.with_weights(weights)[1:])

    def draw(self, size: int, rng: Random) -> Batch:
        """Draw from the pool."""
        self.pooled_rows = self.pooled_rows or size
        positions, pool = self._pooled()
        batch = pool.draw(size, rng)
        return batch._replace(positions=positions[batch.positions])
