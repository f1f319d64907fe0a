"""How a model's columns relate to those of files."""

from typing import Any


def column_names(model: Any) -> list[str]:
    """Return the model's names, or those that `scan` gives to columns that have none."""
    positions = (f"x{j}" for j in range(model.n_features_in_))
    return list(getattr(model, "feature_names_in_", positions))


def columns_read(model: Any, files: Any) -> list[str]:
    """Return the columns of a scan that a fitted model has taken."""
    by_name = files.named and hasattr(model, "feature_names_in_")
    return column_names(model) if by_name else files.columns
