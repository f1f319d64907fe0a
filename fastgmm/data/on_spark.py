"""Spark DataFrames, through ``mapInArrow``, which Spark Connect has too."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import functions, types
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from fastgmm.data import annotations
from fastgmm.data.partitioned import Job, Partitioned, Tally, locate_in_partition
from fastgmm.data.readers import Arrays
from fastgmm.data.source import ColumnsTask, OnRows, Request, RowTask, Task, combine_all

_CHUNK_BYTES = 2**22  # Spark's own batches are too small to pay for a pass's set-up
_TALLIES = "first long, tally binary"
_MOST_TALLIES = 64  # that reach the driver; more are merged on the workers first


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) >= _CHUNK_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _partition_index() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def _packed(first: int, outcome: Tally | Exception) -> pa.RecordBatch:
    # Pickled as Spark pickles the job: it only ever travels from a worker to its own driver.
    return pa.RecordBatch.from_pydict({"first": [first], "tally": [pickle.dumps(outcome)]})


def _unpacked(rows: Iterable[Any]) -> Tally | Exception | None:
    """Merge tallies in their partitions' order, or return the first error."""
    outcomes = [pickle.loads(row["tally"]) for row in sorted(rows, key=lambda row: row["first"])]
    errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    return errors[0] if errors else combine_all(outcomes)


def _run(job: Job, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    index = _partition_index()
    try:
        yield _packed(index, job.run(index, _joined(batches)))
    except ValueError as error:  # bad rows: Spark would try them again, and bury the message
        yield _packed(index, error)


def _merge(group: pa.Table) -> pa.Table:
    rows = group.to_pylist()
    outcome = _unpacked(rows)
    assert outcome is not None
    return pa.table(_packed(min(row["first"] for row in rows), outcome))


def _annotate(job: Job, batches: Iterable[Any]) -> Iterator[Any]:
    index = _partition_index()
    for table in job.tables(index, batches, locate_in_partition(index)):
        yield annotations.as_arrow(table.origin, table.keep, job.task(table))


def _under_names(
    names: list[str], function: Callable[..., Iterator[Any]], batches: Iterable[Any]
) -> Iterator[Any]:
    return function(batch.rename_columns(names) for batch in batches)


def _map_in_arrow(frame: Any, function: Callable[..., Iterator[Any]], schema: Any) -> Any:
    """Call ``mapInArrow``, which would read a dot in a column's name as a path."""
    numbered = frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))
    return numbered.mapInArrow(partial(_under_names, frame.columns, function), schema)


def _column(name: str) -> Any:
    """Refer to a column by a name that may hold dots or backticks."""
    return functions.col("`" + name.replace("`", "``") + "`")


def _holds_rows(kind: types.DataType) -> bool:
    if isinstance(kind, types.ArrayType):
        return isinstance(kind.elementType, types.NumericType | types.BooleanType)
    return type(kind).__name__ == "VectorUDT"


def _row_column(X: Any, request: Request) -> Any:
    """Return the array or vector column that holds the features as an array, if one does."""
    sides = request.side_columns.values()
    found = [field for field in X.schema if _holds_rows(field.dataType) and field.name not in sides]
    if request.names or not found:
        return None
    if len(found) > 1:
        found = [field for field in found if field.name not in (request.keep or ())] or found
    if len(found) > 1:
        names = [field.name for field in found]
        raise ValueError(f"X has several array or vector columns, {names}. Select one.")
    column = _column(found[0].name)
    if not isinstance(found[0].dataType, types.ArrayType):
        from pyspark.ml.functions import vector_to_array

        column = vector_to_array(column)
    return column.alias(f"{found[0].name} (as an array)")  # so that the original can be kept too


class OnSpark(Partitioned):
    """Each of Spark's partitions is one."""

    def __init__(self, X: Any, request: Request, arrays: Arrays) -> None:
        for name in request.side_arrays:
            raise ValueError(f"For a Spark DataFrame, {name} must be the name of a column.")
        self._X, self._rows = X, _row_column(X, request)
        columns = request.features_among(X.columns)
        self._features = columns if self._rows is None else []
        # Only the width of an array column takes a job to find out.
        frame = self._select(request.side_columns.values())
        if self._rows is None:
            head = to_arrow_schema(frame.schema).empty_table()
        else:
            columns = frame.columns[-1:]
            head = frame.where(_column(columns[0]).isNotNull()).limit(1).toArrow()
        super().__init__(head, columns, request, arrays)
        self._frame = frame
        # Spark owns the cores, and gives a task one of them.
        self._n_jobs = 1 if request.n_jobs is None else request.n_jobs

    def _select(self, others: Iterable[str]) -> Any:
        columns = map(_column, dict.fromkeys([*self._features, *others]))
        return self._X.select(*columns, *([] if self._rows is None else [self._rows]))

    def _survey(self) -> None:
        """Count unweighted rows in the JVM, which is far cheaper than a pass."""
        if not self._request.is_weighted:
            counts = dict(self._X.groupBy(functions.spark_partition_id()).count().collect())
            self._know_sizes(counts.get(index, 0) for index in range(max(counts, default=0) + 1))

    def _run(self, task: Task, on_rows: OnRows) -> Tally | None:
        tallies = _map_in_arrow(self._frame, partial(_run, self._job(task, self._n_jobs)), _TALLIES)
        if (count := len(self._known.sizes or ())) > _MOST_TALLIES:
            group = functions.floor(tallies["first"] / int(count**0.5)).alias("part")
            tallies = tallies.select("*", group).groupBy("part").applyInArrow(_merge, _TALLIES)
        if isinstance(outcome := _unpacked(tallies.collect()), Exception):
            raise outcome
        return outcome

    def _beside(self, keep: list[str], task: ColumnsTask) -> Any:
        added = from_arrow_schema(pa.RecordBatch.from_pydict(task(self._no_rows())).schema)
        if clashes := sorted(set(keep) & set(added.names)):
            raise ValueError(f"X already has a column {clashes[0]!r}. Rename or drop it.")
        schema = types.StructType([*(self._X.schema[name] for name in keep), *added])
        job = Job(task, self._opener(self._n_jobs)._replace(keep=keep), {})
        return _map_in_arrow(self._select(keep), partial(_annotate, job), schema)

    def per_row(self, task: RowTask, name: str) -> Any:
        """Return the frame with one more column, as Spark has no row order to join on."""
        return self._beside(self._X.columns, partial(annotations.one_column, name, task))

    def annotate(self, task: ColumnsTask) -> Any:
        """Return a lazy frame."""
        return self._beside(list(self._request.keep or ()), task)
