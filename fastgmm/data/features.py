"""Which of a frame's columns are the features."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fastgmm.data.kinds import kinds_of, library
from fastgmm.data.source import Request
from fastgmm.io.kinds import LIST


def describe_mismatch(fitted: Sequence[str], given: Sequence[Any]) -> str:
    """Compare a model's names with others, in the words that scikit-learn's users know."""
    lines = ["The feature names should match those that were passed during fit."]
    for heading, names in [
        ("unseen at fit time", sorted(set(given) - set(fitted), key=str)),
        ("seen at fit time, yet now missing", sorted(set(fitted) - set(given))),
    ]:
        if names:
            shown = names if len(names) <= 5 else [*names[:5], "..."]
            lines += [f"Feature names {heading}:", *(f"- {name}" for name in shown)]
    if len(lines) == 1:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join(lines) + "\n"


def stored_index(frame: Any, names: Sequence[Any]) -> dict[Any, str]:
    """Return the columns that hold a pandas index, each with that reason."""
    from fastgmm.io.counters import index_columns

    found = index_columns(name for name in names if isinstance(name, str))
    if library(frame) == "pyarrow":
        marked = (frame.schema.pandas_metadata or {}).get("index_columns", [])
        found.update(name for name in marked if isinstance(name, str))
    return dict.fromkeys(found, "row counter")


def choose_features(
    frame: Any,
    names: list[Any],
    request: Request,
    reasons_against: Callable[[Any, Sequence[Any]], Mapping[Any, str]] = stored_index,
) -> list[Any]:
    """Return the model's columns by name, or else those that have no other role.

    ``frame`` has the columns ``names``, and needs no rows.
    """
    if names == request.names and not (request.keep or request.sides):
        return names
    present = set(names)
    roles = [(f"the {side}", [column]) for side, column in request.side_columns.items()]
    for role, wanted in [("the kept", request.keep or ()), *roles]:
        if absent := [name for name in wanted if name not in present]:
            raise ValueError(f"X lacks {role} column(s) {absent}. It has {names}.")
    if (known := request.names or request.columns) and present.issuperset(known):
        return known
    features = request.others(names)
    if len(features) > 1:
        reasons = reasons_against(frame, features)
        left_out = [name for name in features if name in reasons]
        if 0 < len(left_out) < len(features):
            from fastgmm.io.choice import describe_reasons

            features = request.others([name for name in names if name not in reasons])
            described = describe_reasons({name: reasons[name] for name in left_out})
            logging.getLogger("fastgmm").warning("Left out of the features: %s.", described)
    # Values that have no names of their own go by position, as those of an array do.
    is_named = any(isinstance(name, str) for name in features or names)
    if request.names and is_named and (len(features) != 1 or kinds_of(frame, features) != [LIST]):
        absent = [name for name in request.names if name not in present]
        mismatch = describe_mismatch(request.names, names)
        raise ValueError(f"X lacks the model's column(s) {absent}. {mismatch}")
    return features


def worth_remembering(features: list[Any] | None) -> list[Any] | None:
    """Return the columns by which to find the features again, unless they are only positions."""
    if not features or features == [""] or features == list(range(len(features))):
        return None
    return features if set(map(type, features)) <= {str, int} else None
