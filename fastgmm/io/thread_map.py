"""A parallel map that keeps its order and holds only a few items at a time."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


def thread_map(
    function: Callable[[Any], T], items: Iterator[Any], threads: Callable[[], int]
) -> Iterator[T]:
    """Map on threads that last, as Arrow's allocator keeps its warm pages for each thread.

    An executor would refuse the work once the main thread has ended. One item starts no thread.
    """
    first = list(islice(items, 2))
    if len(first) < 2 or threads() == 1:
        yield from map(function, chain(first, items))
        return
    jobs: SimpleQueue[tuple[Future[T], Any] | None] = SimpleQueue()
    results: deque[Future[T]] = deque()

    def work() -> None:
        for result, item in iter(jobs.get, None):
            try:
                result.set_result(function(item))
            except BaseException as error:
                result.set_exception(error)

    workers = [threading.Thread(target=work, daemon=True) for _ in range(threads())]
    try:
        for worker in workers:
            worker.start()
        for item in chain(first, items):
            results.append(Future())
            jobs.put((results[-1], item))
            if len(results) > len(workers) + 1:
                yield results.popleft().result()
        yield from (result.result() for result in results)
    finally:
        for _ in workers:
            jobs.put(None)
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join()
