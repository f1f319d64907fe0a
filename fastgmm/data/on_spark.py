"""Spark DataFrames, through ``mapInArrow``, which Spark Connect has too."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import functions, types
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from fastgmm.data import annotations
from fastgmm.data.features import choose_features
from fastgmm.data.partitioned import Job, Partitioned, Tally, locate_in_partition, result_bytes
from fastgmm.data.readers import Arrays
from fastgmm.data.source import ColumnsTask, OnRows, Request, RowTask, Task, combine
from fastgmm.io.spool import joined

_TALLIES = "first long, tally binary"
_DRIVER_BYTES = 2**28  # of tallies in one pass; more are merged on the workers first
_FAN_IN = 8
_ASSUMED_PARTITIONS = 2**10  # before a pass has counted them


def _partition_index() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def _packed(first: int, outcome: Tally | Exception | None) -> pa.RecordBatch:
    # Pickled as Spark pickles the job: it only ever travels from a worker to its own driver.
    return pa.RecordBatch.from_pydict({"first": [first], "tally": [pickle.dumps(outcome)]})


def _merged(rows: Iterable[Any]) -> Tally | Exception | None:
    """Merge tallies that come in their partitions' order, or return the first error."""
    total = None
    for row in rows:
        if isinstance(outcome := pickle.loads(row["tally"]), Exception):
            return outcome
        total = combine(total, outcome)
    return total


def _run(job: Job, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    index = _partition_index()
    try:
        yield _packed(index, job.run(index, joined(batches)))
    except ValueError as error:  # bad rows: Spark would try them again, and bury the message
        yield _packed(index, error)


def _merge_group(group: pa.Table) -> pa.Table:
    rows = sorted(group.to_pylist(), key=itemgetter("first"))
    return pa.table(_packed(rows[0]["first"], _merged(rows)))


def _merge_sorted(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    yield _packed(0, _merged(row for batch in batches for row in batch.to_pylist()))


def _driver_bytes(session: Any) -> float:
    """Return how many bytes of tallies may be collected, with room for a poor estimate."""
    setting = session.conf.get("spark.driver.maxResultSize", None) or "1g"
    if not (size := re.fullmatch(r"0*([1-9]\d*)([kmgtp]?)b?", setting.strip().lower())):
        return _DRIVER_BYTES  # 0 is no limit
    return min(int(size[1]) * 1024 ** " kmgtp".index(size[2] or " ") / 4, _DRIVER_BYTES)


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


def _row_column(X: Any, request: Request) -> str | None:
    """Return the array or vector column that holds the features, if one does."""
    sides = request.side_columns.values()
    found = [f.name for f in X.schema if _holds_rows(f.dataType) and f.name not in sides]
    if (known := request.columns) and set(known) <= set(X.columns):
        found = [name for name in found if [name] == known]
    if request.names or not found:
        return None
    if len(found) > 1:
        found = [name for name in found if name not in (request.keep or ())] or found
    if len(found) > 1:
        raise ValueError(f"X has several array or vector columns, {found}. Select one.")
    return found[0]


def _as_array(X: Any, name: str) -> Any:
    column = _column(name)
    if not isinstance(X.schema[name].dataType, types.ArrayType):
        from pyspark.ml.functions import vector_to_array

        column = vector_to_array(column)
    return column.alias(f"{name} (as an array)")  # so that the original can be kept too


class OnSpark(Partitioned):
    """Each of Spark's partitions is one.

    Rows are counted by a pass like any other. A count in the JVM would be cheaper, but reads fewer
    columns, so Spark may plan other partitions for it, and sample other rows.
    """

    def __init__(self, X: Any, request: Request, arrays: Arrays) -> None:
        for name in request.side_arrays:
            raise ValueError(f"For a Spark DataFrame, {name} must be the name of a column.")
        vectors = _row_column(X, request)
        self._X, self._rows = X, None if vectors is None else _as_array(X, vectors)
        nothing = pa.table([pa.nulls(0)] * len(X.columns), X.columns)
        chosen = request if vectors is None else request._replace(columns=[vectors])
        columns = choose_features(nothing, X.columns, chosen)
        self._features = columns if self._rows is None else []
        # Only the width of an array column takes a job to find out.
        frame = self._select(request.side_columns.values())
        if self._rows is None:
            head = to_arrow_schema(frame.schema).empty_table()
        else:
            columns = frame.columns[-1:]
            head = frame.where(_column(columns[0]).isNotNull()).limit(1).toArrow()
        super().__init__(head, columns, request, arrays)
        self._frame, self.columns = frame, self.columns if vectors is None else [vectors]
        # Spark owns the cores, and gives a task one of them.
        self._n_jobs = 1 if request.n_jobs is None else request.n_jobs

    def _select(self, others: Iterable[str]) -> Any:
        columns = map(_column, dict.fromkeys([*self._features, *others]))
        return self._X.select(*columns, *([] if self._rows is None else [self._rows]))

    def _run(self, task: Task, on_rows: OnRows) -> Tally | None:
        tallies = _map_in_arrow(self._frame, partial(_run, self._job(task, self._n_jobs)), _TALLIES)
        size = result_bytes(task, self.n_features, cloudpickle.dumps)
        count = len(self._known.sizes or ())
        excess = size * (count or _ASSUMED_PARTITIONS) / _driver_bytes(self._X.sparkSession)
        if excess > 1:
            group = functions.floor(tallies["first"] / _FAN_IN).alias("part")
            groups = tallies.select("*", group).groupBy("part")
            tallies = groups.applyInArrow(_merge_group, _TALLIES)
        if excess > _FAN_IN:  # one worker takes the rest in turn, holding few at a time
            ordered = tallies.repartition(1).sortWithinPartitions("first")
            tallies = ordered.mapInArrow(_merge_sorted, _TALLIES)
        rows = sorted(tallies.collect(), key=itemgetter("first"))
        if isinstance(outcome := _merged(rows), Exception):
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
