"""Partitions that this process reads itself: the common part of files and streams."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastgmm.data import annotations
from fastgmm.data.batch import Chunk
from fastgmm.data.partitioned import Job, Partitioned, Tally
from fastgmm.data.source import ColumnsTask, OnRows, RowTask, Task, combine, combine_all
from fastgmm.data.table import Table
from fastgmm.io.read_ahead import read_ahead

_CHUNKS_AHEAD = 16  # of each thread's per-row results: about one partition of a file


class Partition(NamedTuple):
    """A replayable series of chunks."""

    read: Callable[[], Iterable[Any]]
    locate: Callable[[int], str]


def _with_sides(chunks: Iterable[Any], sides: dict[str, np.ndarray], start: int) -> Iterator[Chunk]:
    """Give each chunk its part of side arrays that span all rows, from row ``start`` on."""
    for chunk in chunks:
        rows, own = chunk if isinstance(chunk, Chunk) else (chunk, {})
        stop, own = start + len(rows), dict(own)
        for name, values in sides.items():
            if name in own:
                raise ValueError(f"X's batches carry their own {name}, so it must be None.")
            if values.ndim and stop > len(values):
                raise ValueError(f"{name} has {len(values):,} values, and X has more rows.")
            own[name] = values[start:stop] if values.ndim else values
        yield Chunk(rows, own)
        start = stop


class Local(Partitioned):
    """Each thread takes a partition, which it reads and computes a chunk at a time."""

    _reads_ahead = True  # whether chunks may be read on other threads than the caller's

    @abstractmethod
    def _partitions(self) -> list[Partition]: ...

    def _each(self, task: Task, work: Callable[..., Iterator[Any]], depth: int) -> Iterator[Any]:
        """Chain ``work(job, index, chunks, locate)`` over the partitions."""
        partitions, threads = self._partitions(), self.threads()
        workers = max(min(threads, len(partitions)), 1)
        job, sides = self._job(task, threads // workers), self._side_arrays()

        def series(index: int) -> Iterator[Any]:
            chunks = partitions[index].read()
            if self._reads_ahead and workers < threads:
                chunks = read_ahead([chunks], 1, 2)
            if sides:
                chunks = _with_sides(chunks, sides, job.first_rows.get(index, 0))
            yield from work(job, index, chunks, partitions[index].locate)

        each = map(series, range(len(partitions)))
        return chain.from_iterable(each) if workers == 1 else read_ahead(each, workers, depth)

    def _side_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(values) for name, values in self._request.side_arrays.items()}

    def _run(self, task: Task, on_rows: OnRows) -> Tally | None:
        def work(job: Job, index: int, chunks: Iterable[Any], locate: Any) -> Iterator[Any]:
            # Chunks are reported one by one, so that progress shows and Ctrl-C is heard.
            found = None
            for table in job.tables(index, chunks, locate):
                found = combine(found, job.on(table))
                yield table.n_rows
            yield Tally.of(index, found)

        def tallies() -> Iterator[Tally]:
            done = 0
            for item in self._each(task, work, 0):
                if isinstance(item, Tally):
                    yield item
                elif on_rows is not None:
                    on_rows(done := done + item)

        tally = combine_all(tallies())
        n_rows = tally.census.n_rows if tally else 0
        for name, values in self._side_arrays().items():
            if values.ndim and len(values) != n_rows:
                raise ValueError(f"{name} has {len(values):,} values for {n_rows:,} rows.")
        return tally

    def _map(self, task: Task, depth: int = _CHUNKS_AHEAD) -> Iterator[Any]:
        """Yield the task's result on each table, in order."""

        def work(job: Job, *partition: Any) -> Iterator[Any]:
            return map(task, job.tables(*partition))

        return self._each(task, work, depth)

    def steps(self) -> Iterator[Table]:
        """Yield the chunks."""
        for table in self._map(lambda table: table, depth=2):
            table.threads = self.threads
            yield table

    def per_row(self, task: RowTask, name: str) -> np.ndarray:
        """Return one array."""
        if self._known.sizes is None:
            return np.concatenate([task(self._no_rows()), *self._map(task)])
        empty = task(self._no_rows())
        out, done = np.empty((sum(self._known.sizes.values()), *empty.shape[1:]), empty.dtype), 0
        for values in self._map(task):
            out[done : done + len(values)] = values
            done += len(values)
        return out

    def _nothing_kept(self) -> dict[str, Any]:
        """Return the kept columns of no rows."""
        import pyarrow

        return {name: pyarrow.nulls(0) for name in self._request.keep or ()}

    def annotate(self, task: ColumnsTask) -> Any:
        """Return a reader of Arrow batches, of which only the first has been computed."""
        import pyarrow

        # A copy, since the model may be edited while the batches are read.
        batches = self._map(partial(_annotated, copy.deepcopy(task)))
        if (first := next(batches, None)) is None:
            first = pyarrow.RecordBatch.from_pydict(self._nothing_kept() | task(self._no_rows()))
        later = (b if b.schema == first.schema else b.cast(first.schema) for b in batches)
        return pyarrow.RecordBatchReader.from_batches(first.schema, chain([first], later))


def _annotated(task: ColumnsTask, table: Table) -> Any:
    return annotations.as_arrow(table.origin, table.keep, task(table))
