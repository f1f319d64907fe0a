"""Checks of parameters. Each returns the value in the form that the library uses."""

import math
import os
import re
from collections.abc import Collection
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastgmm.data.source import Random, Source
from fastgmm.em.settings import Settings
from fastgmm.models.families import Diag
from fastgmm.models.mixture import FAMILIES, Family
from fastgmm.search.starts import METHODS

_MATRIX_COPIES = 12  # at a fit's peak: models, factors, statistics, block sums and attributes


def refuse(name: str, value: Any, expected: str) -> ValueError:
    """Return the error for a parameter that is not what is ``expected``."""
    return ValueError(f"The {name!r} parameter must be {expected}. Got {value!r} instead.")


def integer(name: str, value: Any, least: int) -> int:
    """Check an integer with a lower bound."""
    if not (type(value) is int or isinstance(value, Integral)) or value < least:
        raise refuse(name, value, f"an integer of at least {least}")
    return int(value)


def number_or_auto(name: str, value: Any) -> float | None:
    """Check a finite number of at least zero, or ``"auto"``, which gives None."""
    if isinstance(value, str) and value == "auto":
        return None
    if not isinstance(value, float | Real) or not 0 <= float(value) < math.inf:
        raise refuse(name, value, "'auto' or a finite number of at least 0")
    return float(value)


def number_above(name: str, value: Any, bound: float, or_equal: bool = False) -> float:
    """Check a finite number with a lower bound."""
    if not isinstance(value, Real) or not (
        bound < float(value) < math.inf or (or_equal and value == bound)
    ):
        raise refuse(
            name,
            value,
            f"a finite number {'of at least' if or_equal else 'greater than'} {bound:g}",
        )
    return float(value)


def columns(value: Any, names: list[str] | None, d: int) -> list[int]:
    """Check one or several columns, given by name or position, and return their positions."""
    positions = []
    for column in [value] if isinstance(value, str | Integral) else value:
        if isinstance(column, Integral) and not isinstance(column, bool) and -d <= int(column) < d:
            positions.append(int(column) % d)
        elif isinstance(column, str) and column in (names or ()):
            positions.append((names or []).index(column))
        else:
            known = f"{names} or " if names else ""
            raise ValueError(f"The model has no column {column!r}. It has {known}0 to {d - 1}.")
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"Expected at least one column, and none twice, but got {value!r}.")
    return positions


def option(name: str, value: Any, options: Collection[str]) -> str:
    """Check one of some strings."""
    if not isinstance(value, str) or value not in options:
        raise refuse(name, value, "one of " + ", ".join(map(repr, options)))
    return value


def family(value: Any) -> Family:
    """Check ``covariance_type``."""
    return FAMILIES[option("covariance_type", value, FAMILIES)]


def settings(estimator: Any) -> Settings:
    """Check the parameters that steer a fit of one K and family."""
    if not isinstance(estimator.warm_start, bool | np.bool_):
        raise refuse("warm_start", estimator.warm_start, "True or False")
    return Settings(
        family=family(estimator.covariance_type),
        n_components=integer("n_components", estimator.n_components, 1),
        tol=number_or_auto("tol", estimator.tol),
        reg_covar=number_or_auto("reg_covar", estimator.reg_covar),
        max_iter=integer("max_iter", estimator.max_iter, 0),
        n_init=integer("n_init", estimator.n_init, 1),
        init_params=option("init_params", estimator.init_params, METHODS),
        automatic=option("solver", estimator.solver, ("auto", "em")) == "auto",
    )


def n_samples(value: Any) -> int:
    """Check the number of rows to draw."""
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(
            f"Invalid value for 'n_samples': {value!r}. It must be a positive integer."
        )
    return int(value)


def n_jobs(value: Any) -> int | None:
    """Check ``n_jobs``."""
    if value is not None and (not isinstance(value, Integral) or value == 0):
        raise refuse("n_jobs", value, "None or an integer other than 0")
    return None if value is None else int(value)


def device(value: Any) -> str:
    """Check ``device``. PyTorch's devices are taken by their names."""
    if (name := str(value)) != "cpu" and not re.fullmatch("cuda(:[0-9]+)?", name):
        raise refuse("device", value, "'cpu', 'cuda', or a GPU's number as in 'cuda:1'")
    return name


def generator(value: Any) -> np.random.Generator:
    """Check ``random_state``. None draws a seed from NumPy's global generator."""
    if value is None or isinstance(value, np.random.RandomState):
        return np.random.default_rng(check_random_state(value).randint(2**31, size=4))
    is_seed = isinstance(value, Integral) and 0 <= int(value) < 2**32
    if not (is_seed or isinstance(value, np.random.Generator)):
        expected = "None, an integer in [0, 2**32), a RandomState or a Generator"
        raise refuse("random_state", value, expected)
    return np.random.default_rng(value)


def scikit_learn_stream(value: Any) -> Random:
    """Check ``random_state``, and give the numbers that scikit-learn would draw from it."""
    if value is None or isinstance(value, np.random.RandomState):
        return check_random_state(value)
    rng = generator(value)
    return np.random.RandomState(int(value)) if isinstance(value, Integral) else rng


def array(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Check an array of finite numbers, and return a float64 copy."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        result = np.array(value, float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The parameter {name!r} should be an array of real numbers: {error}"
        ) from None
    if result.shape != shape:
        raise ValueError(
            f"The parameter {name!r} should have the shape of {shape}, but got {result.shape}"
        )
    if not np.isfinite(result).all():
        raise ValueError(f"The parameter {name!r} should not contain NaN or infinity")
    return result


def weights(value: Any, k: int) -> np.ndarray:
    """Check mixing weights, and return a batch of one."""
    result = array("weights", value, (k,))
    if result.min() < 0 or result.max() > 1:
        raise ValueError(
            "The parameter 'weights' should be in the range [0, 1], but got "
            f"max value {result.max():.5f}, min value {result.min():.5f}"
        )
    if abs(result.sum() - 1) > 1e-6:
        raise ValueError(
            "The parameter 'weights' should be normalized, "
            f"but got sum(weights) = {result.sum():.5f}"
        )
    return result[None]


def matrices(
    kind: str, value: Any, family: Family, k: int, d: int
) -> tuple[np.ndarray, np.ndarray]:
    """Check covariances or precisions, and return them and their factors as batches of one."""
    name, form = f"{family.name} {kind}", family.form
    result = form.from_public(array(name, value, form.public_shape(k, d)), k, d)
    symmetric = True
    if form.correlated:
        mirrored, spreads = result.swapaxes(2, 3), np.sqrt(np.abs(result.diagonal(0, 2, 3)))
        symmetric = bool((np.abs(result - mirrored) <= 1e-5 * form.outer(spreads)).all())
        result = np.ascontiguousarray((result + mirrored) / 2)
    factors, is_definite = form.factorise(result)
    if not (symmetric and is_definite):
        needed = "symmetric, positive-definite" if form.correlated else "positive"
        raise ValueError(f"{name!r} should be {needed}")
    return result, factors


def enough_rows(source: Source, n_components: int) -> None:
    """Refuse a source with too few rows to fit."""
    if source.n_weighted < n_components:
        counted = (
            "" if source.n_weighted == source.n_rows else " (rows with positive sample_weight)"
        )
        raise ValueError(
            "Expected n_samples >= n_components but got "
            f"n_components = {n_components}, n_samples = {source.n_weighted}{counted}"
        )
    if source.n_rows < 2:
        raise ValueError("X has 1 sample, and a fit needs at least 2.")


def _memory_limit() -> float:
    """Return the bytes of memory that this machine, or this container, has."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):  # no sysconf on Windows
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in "memory.max", "memory/memory.limit_in_bytes":
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def fits_in_memory(family: Family, k: int, d: int) -> None:
    """Refuse a model that could not be fitted in this machine's memory."""
    needed = 8 * _MATRIX_COPIES * (math.prod(family.form.shape(k, d)) + k * d)
    if needed > 2**27 and needed > (limit := _memory_limit()):
        advice = f"covariance_type={Diag.name!r}, " * family.form.correlated
        raise MemoryError(
            f"Fitting {k} component(s) with {family.name} covariance to {d:,} features needs about "
            f"{needed / 1e9:,.1f} GB of memory, and there are {limit / 1e9:,.1f} GB. "
            f"Use {advice}fewer features or fewer components."
        )
