"""Which columns of integers only number the rows."""

import re
from collections.abc import Sequence
from itertools import pairwise

TELLING_ROWS = 5  # fewer values may count up by chance
_NAME = re.compile(
    r"(?i:id|idx|index|row([ _.]?(id|index|no|nr|num|number|names?))?|unnamed: 0|.*[ _.-]id)"
    r"|.*[a-z]I[dD]"
)


def is_counter(name: str, integers: Sequence[int] | Sequence[str]) -> bool:
    """Judge a column by its name and its first rows."""
    steps = (b - a for a, b in pairwise(map(int, integers)))
    if len(integers) >= TELLING_ROWS and all(step == 1 for step in steps):
        return True
    return has_counter_name(name) and len(set(integers)) == len(integers)


def has_counter_name(name: str) -> bool:
    """Tell whether a name is like id, index or row."""
    return _NAME.fullmatch(name) is not None
