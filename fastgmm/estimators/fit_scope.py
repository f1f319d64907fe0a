"""What surrounds every fit of a mixture: its rows, random numbers, progress and checkpoint."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.data.digest import digest
from fastgmm.data.source import Random
from fastgmm.em.checkpoint import Checkpoint
from fastgmm.em.progress import Monitor
from fastgmm.em.settings import Given, Problem
from fastgmm.engine.engine import Engine
from fastgmm.estimators import checks
from fastgmm.estimators.model_files import plain
from fastgmm.models.mixture import Mixture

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


def _describe_start(estimator: Any, start: Given | None) -> str:
    """Hash a start, with the floor and the bound of the fit that it continues."""
    if start is None:
        return fingerprint()
    own = vars(estimator) if start.is_refit else {}
    floor = own.get("reg_covar_", np.zeros(estimator.means_.shape[1])) if own else None
    parts = (start.parts.get(name) for name in Mixture.parameter_names)
    return fingerprint(*parts, floor, own.get("lower_bound_", -np.inf), start.log_offsets)


def _open_checkpoint(estimator: Any, start: Given | None) -> Checkpoint | None:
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
    settings |= {"estimator": type(estimator).__name__, "start": _describe_start(estimator, start)}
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
    rows: Engine,
    sample_rows: int,
    make_rng: Callable[[Any], Any] = checks.generator,
    start: Given | None = None,
) -> Iterator[tuple[Problem, Random]]:
    """Give the rows to fit on, of which samples of up to ``sample_rows`` will be drawn."""
    checkpoint = _open_checkpoint(estimator, start)
    rng = make_rng(estimator.random_state if checkpoint is None else checkpoint.seed)
    monitor = _open_monitor(estimator)
    try:
        source = rows.source.for_fitting(sample_rows, rng)
        problem = Problem(rows.on(source), monitor)
        if checkpoint is not None:
            columns = {"columns": [str(name) for name in source.names or range(source.n_features)]}
            counts = {"number of rows": source.n_weighted, "precision": source.dtype.name}
            checkpoint.begin(columns | counts | {"values": digest(source)})
            monitor.checkpoint = checkpoint
        if estimator.verbose:
            problem.rows.report_to(lambda done: monitor.show_pass(done / source.n_rows))
        yield problem, rng
        rows.source.verify()
        if checkpoint is not None:
            checkpoint.end(finished=not monitor.stopped)
    except (ValueError, MemoryError):
        if checkpoint is not None:
            checkpoint.discard_if_empty()
        raise
    finally:
        monitor.close()
