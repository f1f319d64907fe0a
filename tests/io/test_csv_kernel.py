"""The compiled reader, against Python's own `csv` and `float`."""

import csv
import io
import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastgmm.io.csv_kernel import AS_TEXT, cut_lines
from fastgmm.io.decimals import MARGIN

NEARLY_A_NUMBER = r"[-+]?0{0,20}[0-9]{0,20}\.?[0-9]{0,20}([eE][-+]?[0-9]{0,6})?x?"


def cut(text, roles, separator=",", mark="."):
    lines = np.frombuffer(bytes(MARGIN) + text.encode() + bytes(MARGIN), np.uint8)
    return cut_lines(lines, separator, mark, np.array(roles))


def assert_exact(cells):
    """Check the bits of each number that is read, and return the share of those."""
    found = cut("\n".join(cells) + "\n", [0])
    read = ~np.isnan(found.numbers[:, 0])
    expected = np.array([float(cell) for cell in np.array(cells)[read]])
    assert_array_equal(found.numbers[read, 0].view(np.int64), expected.view(np.int64))
    assert found.texts.to_pylist() == np.array(cells)[~read].tolist()
    return read.mean()


@pytest.mark.parametrize("form", ["{!r}", "{:.18e}", "{:+.6E}", "{:.3f}", "{:.0f}", "{:.15g}"])
def test_usual_numbers_are_read_to_the_last_bit(form):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=20_000) * 10.0 ** rng.integers(-12, 12, 20_000)
    assert assert_exact(list(map(form.format, numbers.tolist()))) == 1


def test_any_float_and_the_ties_beside_it():
    numbers = np.random.default_rng(0).integers(2**63 - 2**53, size=20_000).view(float).tolist()
    assert assert_exact(list(map(repr, numbers))) > 0.85
    ties = [(Decimal(x) + Decimal(math.nextafter(x, math.inf))) / 2 for x in numbers]
    assert assert_exact([f"{tie:.18e}" for tie in ties]) > 0.85
    assert_exact([str(2**power + step) for power in range(52, 65) for step in range(-1100, 1100)])
    assert_exact([f"{2**power + i}.{f}" for power in (51, 52) for i in range(9) for f in (25, 5)])


@given(st.lists(st.from_regex(NEARLY_A_NUMBER, fullmatch=True).filter(bool), min_size=1))
def test_other_cells_are_read_rightly_or_handed_back(cells):
    assert_exact(cells)


@settings(max_examples=300)
@given(
    rows=st.lists(st.lists(st.text('1a,"\n\r é', max_size=4), min_size=2, max_size=2), min_size=1),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_cells_come_back_as_they_were_written(rows, line_end):
    rows, text = [[row[0], "x", row[1]] for row in rows], io.StringIO()
    csv.writer(text, lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows(rows)
    found = cut(text.getvalue(), [AS_TEXT] * 3)
    assert found.texts.to_pylist() == [cell for row in rows for cell in row]
