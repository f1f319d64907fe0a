"""Reporting a fit's progress to a bar and to the user's callback."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from fastgmm.em.checkpoint import Checkpoint


class Progress(NamedTuple):
    """What a callback is told after each EM iteration."""

    stage: str
    """``"search"`` while candidates are tried, mostly on samples; ``"em"`` for EM on all rows."""
    iteration: int
    """Counted from 1 in each run of EM."""
    log_likelihood: float
    """The mean per row; in the search, that of the best candidate in the running."""
    rows_per_second: float


def _open_bar() -> Any:
    from tqdm.std import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # no watcher thread

    Bar.set_lock(threading.RLock())  # tqdm's own lock would fix multiprocessing's start method
    layout = "{desc} {percentage:3.0f}%|{bar:20}| {elapsed}{postfix}"
    return Bar(total=1, desc="starting", bar_format=layout, miniters=0, file=sys.stderr)


class Monitor:
    """Follows one fit. ``stopped`` becomes true once the callback returns a true value."""

    checkpoint: Checkpoint | None = None

    def __init__(
        self,
        callback: Callable[[Progress], Any] | None = None,
        verbose: int = 0,
        interval: int = 10,
    ) -> None:
        self.stage, self.stopped = "em", False
        self._callback, self._interval = callback, interval if verbose > 1 else 0
        self._bar = _open_bar() if verbose else None
        self.listening = bool(verbose) or callback is not None
        self._since = time.perf_counter()

    def start_run(self) -> None:
        """Leave the time spent between runs of EM out of the rate."""
        self._since = time.perf_counter()

    def show_pass(self, share_done: float) -> None:
        """Move the bar, which follows the current pass over all rows."""
        if self._bar is not None:
            self._bar.update(share_done - self._bar.n)

    def report(self, iteration: int, log_likelihood: float, n_rows: int) -> None:
        """Record a finished iteration."""
        rate = n_rows / max(time.perf_counter() - self._since, 1e-9)
        if self._bar is not None:
            figures = f"log-likelihood {log_likelihood:.6g}, {rate:,.0f} rows/s"
            self._bar.set_description_str(f"{self.stage} iteration {iteration}", refresh=False)
            self._bar.set_postfix_str(figures, refresh=False)
            self._bar.update(0)
            if self._interval and self.stage == "em" and iteration % self._interval == 0:
                self._bar.write(f"iteration {iteration}: {figures}", file=sys.stderr)
        if self._callback is not None and not self.stopped:
            self.stopped = bool(
                self._callback(Progress(self.stage, iteration, log_likelihood, rate))
            )
        self._since = time.perf_counter()

    def close(self) -> None:
        """Draw the bar a last time."""
        if self._bar is not None:
            self._bar.close()
