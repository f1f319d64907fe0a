"""Timing, and printing tables."""

import time
import tracemalloc
import warnings

from .shapes import SCALE


def timed(call):
    """Return the seconds that one call takes, and its result."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        result = call()
        return time.perf_counter() - start, result


def best_time(call, repeats=5, seconds=2.0, pause=0.2):
    """Return the shortest of up to ``repeats`` calls, stopping early once ``seconds`` are spent."""
    if SCALE < 1:  # a smoke test
        return timed(call)
    time.sleep(pause)  # lets the idle threads of the library that ran before stop spinning
    times = []
    while len(times) < repeats and sum(times) < seconds:
        elapsed, result = timed(call)
        times.append(elapsed)
    return min(times), result


def allocated(call):
    """Return the most bytes that a call holds at once, of those that Python and NumPy allocate."""
    tracemalloc.start()
    timed(call)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def print_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---" + "|--:" * (len(columns) - 1) + "|")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def milliseconds(seconds):
    return "" if seconds is None else f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f}"
