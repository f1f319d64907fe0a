"""How a model's columns relate to those of files."""

from typing import Any


def column_names(model: Any) -> list[str]:
    """Return the model's names, or those that `scan` gives to columns that have none."""
    if (names := model._names()) is not None:
        return names
    if len(model._columns or ()) == model.n_features_in_:  # and not one embedding
        return list(map(str, model._columns))
    return [f"x{j}" for j in range(model.n_features_in_)]


def columns_read(model: Any, files: Any) -> list[str]:
    """Return the columns of a scan that a model has just been fitted to."""
    return model._columns or files.columns
