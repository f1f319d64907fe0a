"""Model files. docs/formats.md describes them."""

import os
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from fastgmm import __version__
from fastgmm.io.archive import Format

_FORMAT = Format("fastgmm model", 2)
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def plain(value: Any) -> Any:
    """Return a constructor's parameter as data that an archive can hold."""
    match value:
        case np.random.RandomState():
            return {"RandomState": value.get_state(legacy=False)}
        case np.random.Generator():
            return {"Generator": value.bit_generator.state}
        case os.PathLike():
            return os.fspath(value)
        case list():
            return list(map(plain, value))
        case str() | np.generic():
            return value
        case _ if hasattr(value, "__array__"):
            return np.asarray(value)
        case Iterable():
            return tuple(map(plain, value))
    return None if callable(value) else value


def _parameter(value: Any) -> Any:
    """Undo `plain`."""
    if not isinstance(value, dict):
        return value
    ((kind, state),) = value.items()
    bits = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[state["bit_generator"]]()
    if kind == "Generator":
        bits.state = state
        return np.random.Generator(bits)
    rng = np.random.RandomState(bits)
    rng.set_state(state)
    return rng


def _is_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


@cache
def _parameter_names(kind: type) -> tuple[str, ...]:
    # The device is left out, so that a model from a GPU predicts wherever it is loaded.
    return tuple(name for name in kind().get_params() if name != "device")


def _describe(estimator: Any) -> dict[str, Any]:
    kind = next(c for c in type(estimator).__mro__ if c.__module__.startswith("fastgmm."))
    attributes = {name: value for name, value in vars(estimator).items() if _is_attribute(name)}
    if "best_estimator_" in attributes:
        attributes["best_estimator_"] = _describe(attributes["best_estimator_"])
    return {
        "estimator": kind.__name__,
        "parameters": {name: plain(getattr(estimator, name)) for name in _parameter_names(kind)},
        "attributes": attributes,
        "columns": estimator._columns,
        "state": estimator._state(),
    }


def _build(content: dict[str, Any], classes: dict[str, type]) -> Any:
    kind = classes[content["estimator"]]
    estimator = kind(**{name: _parameter(value) for name, value in content["parameters"].items()})
    attributes = {name: item for name, item in content["attributes"].items() if _is_attribute(name)}
    if "best_estimator_" in attributes:
        attributes["best_estimator_"] = _build(attributes["best_estimator_"], classes)
    vars(estimator).update(attributes)
    estimator._restore(content["state"])
    if (columns := content.get("columns")) is not None:
        estimator._columns = list(columns)
    return estimator


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator atomically."""
    _FORMAT.save(path, {"written_by": f"fastgmm {__version__}"} | _describe(estimator))


def read(path: str | os.PathLike[str], classes: dict[str, type]) -> Any:
    """Return the estimator that `save` wrote, which is of one of the named classes."""
    with open(path, "rb") as file, _FORMAT.reading(file, os.fspath(path)) as content:
        return _build(content, classes)
