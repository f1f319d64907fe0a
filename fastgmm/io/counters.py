"""Which columns only number or identify the rows."""

import re
from collections.abc import Iterable, Sequence
from itertools import filterfalse, pairwise, takewhile

from fastgmm.io.cells import is_integer, is_missing

TELLING_ROWS = 5  # fewer values may count up by chance
_KEY_NAME = re.compile(
    r"(?i:id|idx|index|key|pk|[ou]id|row([ _.]?(id|index|no|nr|num|number|names?))?"
    r"|.*[ _.-](id|key|pk)|id[ _.-].*)|.*[a-z](I[dD]|Key)"
    r"|column0+|_c0"  # DuckDB's and Spark's names for a first column that has none
)
# What pandas, Dask, Polars and readr call an index, or a first column that had no name.
_INDEX_NAME = re.compile(
    r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)*|_duplicated_\d+|\.\.\.1|"
)


def index_columns(names: Iterable[str]) -> set[str]:
    """Return the names that show a stored index, whatever it holds."""
    names = list(names)
    levels = takewhile(re.compile(rf"Unnamed: [\d.]+|{_INDEX_NAME.pattern}").fullmatch, names)
    return {*levels, *filter(_INDEX_NAME.fullmatch, names)}


def has_key_name(name: str) -> bool:
    """Tell whether a name is like id, key, index or row."""
    return _KEY_NAME.fullmatch(name) is not None


def is_counter(name: str, values: Sequence[object]) -> bool:
    """Judge a column by its name and its first values, which may be text."""
    is_key = has_key_name(name)
    if not (is_key or (values and is_integer(str(values[0])))):
        return False
    cells = list(map(str, values))
    if is_key:  # gaps turn a key into floats
        cells = [re.sub(r"[.,]0+$", "", cell) for cell in filterfalse(is_missing, cells)]
    if not cells or not all(map(is_integer, cells)):
        return False
    integers = list(map(int, cells))
    # pandas' reset_index gives these names, and an index repeats after a concat or a resampling.
    if name in ("index", "level_0") or (is_key and len(set(integers)) == len(integers)):
        return True
    return len(integers) >= TELLING_ROWS and all(b - a == 1 for a, b in pairwise(integers))
