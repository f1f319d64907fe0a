"""Streams of arrays or frames."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from fastgmm.data.batch import WEIGHTS, Chunk
from fastgmm.data.features import choose_features
from fastgmm.data.frames import as_one_column, column_names
from fastgmm.data.local import Local, Partition
from fastgmm.data.partitioned import offer_at_random
from fastgmm.data.readers import Arrays
from fastgmm.data.shortlist import Shortlist
from fastgmm.data.source import Request

_ONE_SHOT = (
    "X can be read only once, and this call needs several passes. Give fastgmm.batches a "
    "function that makes a new iterator each time, or use partial_fit."
)
_WEIGHTED_FORM = "For weights, yield {'X': rows, 'sample_weight': weights}."


class Batches:
    """A replayable stream, as `batches` returns it."""

    def __init__(self, make_iterator: Callable[[], Iterable[Any]]) -> None:
        self.make_iterator = make_iterator


def batches(make_iterator: Callable[[], Iterable[Any]]) -> Batches:
    """Return a replayable stream as an X that is never held whole.

    ``make_iterator`` is called once for each pass, on the caller's thread. It gives the same rows
    each time, as arrays, data frames or Arrow batches. One that has its own weights is
    ``{"X": rows, "sample_weight": weights}``.
    """
    if not callable(make_iterator):
        raise TypeError(
            "batches takes a function that makes a new iterator for each pass, such as "
            f"lambda: iter(chunks), and not a {type(make_iterator).__name__}."
        )
    return Batches(make_iterator)


def _chunks(stream: Iterable[Any]) -> Iterator[Any]:
    """Yield the batches that have rows."""
    for batch in stream:
        if isinstance(batch, Mapping):
            if set(batch) != {"X", WEIGHTS}:
                raise ValueError(f"A batch has the keys {list(batch)}. {_WEIGHTED_FORM}")
            if len(rows := as_one_column(batch["X"])):
                yield Chunk(rows, {WEIGHTS: batch[WEIGHTS]})
        elif isinstance(batch, tuple | list) and batch and _holds_rows(batch[0]):
            raise ValueError(
                f"A batch is a {type(batch).__name__} of rows and other values, which could be "
                f"labels or weights. Yield the rows alone. {_WEIGHTED_FORM}"
            )
        elif len(batch):
            yield as_one_column(batch)


def _holds_rows(value: Any) -> bool:
    return len(np.shape(as_one_column(value))) == 2


class Stream(Local):
    """One partition, which the user's code makes."""

    # The user's iterator may be bound to its thread, or fill one buffer again and again.
    _reads_ahead = False

    def __init__(self, X: Batches | Iterator[Any], request: Request, arrays: Arrays) -> None:
        self._replay = X.make_iterator if isinstance(X, Batches) else None
        chunks = _chunks(X.make_iterator() if isinstance(X, Batches) else X)
        first = next(chunks, None)
        # The look at the first batch becomes the first pass.
        self._started = [chain([] if first is None else [first], chunks)]
        self._is_empty = first is None
        head = first.rows if isinstance(first, Chunk) else first
        if first is None:
            head, columns = np.empty((0, 0)), None
        elif (columns := column_names(head)) is None:
            request.require_no_names()
        else:
            columns = choose_features(head, columns, request)
        super().__init__(head, columns, request, arrays)
        if first is None:
            self.names = request.names
        elif isinstance(head, np.ndarray | list | tuple):  # frames that follow still go by name
            self._columns = request.names or request.columns

    def _read(self) -> Iterator[Any]:
        if self._started:
            return self._started.pop()
        if self._replay is None:
            raise ValueError(_ONE_SHOT)
        chunks = _chunks(self._replay())
        if (first := next(chunks, None)) is None and not self._is_empty:
            raise ValueError(_ONE_SHOT)
        return chain([] if first is None else [first], chunks)

    def _partitions(self) -> list[Partition]:
        return [Partition(self._read, "row {} of the stream".format)]

    def _survey(self) -> None:
        """Fill the pool in the pass that counts the rows."""
        if self._replay is None:
            raise ValueError(_ONE_SHOT)
        shortlist = Shortlist(self.pooled_rows, math.inf)
        self.reduce(partial(offer_at_random, self._seed, shortlist))
        self._fill_pool(shortlist)

    def verify(self) -> None:
        """Refuse a stream that cannot be replayed, even if it was small enough not to need it."""
        if self.n_weighted <= self.pooled_rows:
            self._read()
