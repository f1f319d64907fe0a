"""Running generators ahead of their consumer, on threads."""

import queue
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
_END = object()


class _Producer(threading.Thread):
    def __init__(self, items: Iterable[Any], depth: int) -> None:
        super().__init__(daemon=True)
        self._items, self.cancelled = items, False
        self.error: BaseException | None = None
        self.queue: queue.Queue[Any] = queue.Queue(depth)
        self.start()

    def run(self) -> None:
        try:
            for item in self._items:
                self.queue.put(item)
                if self.cancelled:
                    break
        except BaseException as error:
            self.error = error
        self._items = ()
        self.queue.put(_END)


def read_ahead(series: Iterable[Iterable[T]], threads: int, depth: int) -> Iterator[T]:
    """Chain several series, of which ``threads`` run at once and up to ``depth`` items ahead."""
    waiting = iter(series)
    running = deque(_Producer(items, depth) for items in islice(waiting, threads))
    try:
        while running:
            while (item := running[0].queue.get()) is not _END:
                yield item
            if (error := running.popleft().error) is not None:
                raise error
            running.extend(_Producer(items, depth) for items in islice(waiting, 1))
    finally:
        for producer in running:
            producer.cancelled = True
        # An abandoned series may be collected as Python ends, or on one of its own threads.
        for producer in () if sys.is_finalizing() else running:
            while producer.is_alive() and producer is not threading.current_thread():
                try:
                    producer.queue.get(timeout=0.01)
                except queue.Empty:
                    continue
