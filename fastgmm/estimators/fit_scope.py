"""What surrounds every fit of a mixture: its rows, random numbers, progress and checkpoint."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.data.coverage import require_observed
from fastgmm.data.passes import digest
from fastgmm.data.source import Random, Source
from fastgmm.estimators import checks
from fastgmm.estimators.model_files import plain
from fastgmm.fitting.checkpoint import Checkpoint
from fastgmm.fitting.progress import Monitor

# These do not change the model, so a resumed fit may have others.
_INCIDENTAL = ("callback", "checkpoint", "device", "n_jobs", "verbose", "verbose_interval")


def fingerprint(*values: Any) -> str:
    """Return a hash of arrays and of values that have a faithful ``repr``."""
    hashed = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hashed.update(repr(value.shape).encode() + value.astype("<f8").tobytes())
        else:
            hashed.update(repr(value.item() if isinstance(value, np.generic) else value).encode())
    return hashed.hexdigest()[:32]


def _open_checkpoint(estimator: Any, start: tuple[Any, ...]) -> Checkpoint | None:
    if estimator.checkpoint is None:
        return None
    if not isinstance(estimator.checkpoint, str | os.PathLike):
        raise checks.refuse("checkpoint", estimator.checkpoint, "None or a path")
    params, seed = estimator.get_params(), estimator.random_state
    if not isinstance(seed, Integral):
        seed, params["random_state"] = checks.generator(seed).integers(2**32), None
    settings = {
        name: fingerprint(plain(value)) for name, value in params.items() if name not in _INCIDENTAL
    }
    settings |= {"estimator": type(estimator).__name__, "start": fingerprint(*start)}
    return Checkpoint(Path(estimator.checkpoint), settings, int(seed))


def _open_monitor(estimator: Any) -> Monitor:
    callback, verbose = estimator.callback, estimator.verbose
    if callback is not None and not callable(callback):
        raise checks.refuse("callback", callback, "None or callable")
    level = int(verbose) if isinstance(verbose, np.bool_) else checks.integer("verbose", verbose, 0)
    interval = checks.integer("verbose_interval", getattr(estimator, "verbose_interval", 10), 1)
    return Monitor(callback, level, interval)


@contextmanager
def fit_scope(
    estimator: Any,
    source: Source,
    sample_rows: int,
    make_rng: Callable[[Any], Any] = checks.generator,
    start: tuple[Any, ...] = (),
) -> Iterator[tuple[Source, Random, Monitor]]:
    """Give the rows to fit on, of which samples of up to ``sample_rows`` will be drawn."""
    checkpoint = _open_checkpoint(estimator, start)
    rng = make_rng(estimator.random_state if checkpoint is None else checkpoint.seed)
    monitor = _open_monitor(estimator)
    try:
        rows = source.for_fitting(sample_rows, rng)
        require_observed(rows)
        if checkpoint is not None:
            columns = {"columns": [str(name) for name in rows.names or range(rows.n_features)]}
            counts = {"number of rows": rows.n_weighted, "precision": rows.dtype.name}
            checkpoint.begin(columns | counts | {"values": digest(rows)})
            monitor.checkpoint = checkpoint
        if estimator.verbose:
            rows.on_wave = lambda done: monitor.show_pass(done / rows.n_rows)
        yield rows, rng, monitor
        rows.on_wave = None
        source.verify()
        if checkpoint is not None:
            checkpoint.end(finished=not monitor.stopped)
    except (ValueError, MemoryError):
        if checkpoint is not None:
            checkpoint.discard_if_empty()
        raise
    finally:
        monitor.close()
