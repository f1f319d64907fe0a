"""CSV cells: decimal marks, kept text, quotes and escapes, and headers of numbers."""

import csv
import gzip
import io
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fastgmm import scan
from fastgmm.io import csv_blocks, csv_dialect
from tests.io.reading import MANY, UNNAMED, table, values


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("step", [1, -1])
def test_thousands_are_doubted_wherever_the_integers_are(write, separator, step):
    numbers = list(range(1, MANY))[::step]
    lines = (f"{n:,}{separator}7\n".replace(",", ".") for n in numbers)
    path = write(f"a{separator}b\n" + "".join(lines))
    with pytest.raises(ValueError, match="thousands separator"):
        values(scan(path, ["a", "b"]))
    assert values(scan(path, ["a"], decimal=","))["a"] == numbers


@pytest.mark.parametrize("end", ["", "2\t7\n0.5\t7\n", "NA\t7\n.\t.\n"])
def test_three_decimals_between_tabs_stand_without_integers_or_with_proof(write, end):
    found = values(scan(write("a\tb\n" + "1.234\t7\n" * MANY + end)))
    assert found["a"][:MANY] == [1.234] * MANY


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1700000000.000000001", "1700000000.000000002"], str),
        (["1700000000.0000001", "0.5"], str),
        ([repr(1 / 3), repr(1e-7 / 3), f"{0.1:.17g}", f"{1 / 7:.18e}", f"{0.5:.20f}"], float),
    ],
)
def test_kept_decimals_stay_text_if_a_float_would_lose_digits(write, cells, kind):
    path = write("a,k\n" + "".join(f"1.5,{cell}\n" for cell in cells))
    assert values(scan(path, ["a"]), keep=["k"])["k"] == list(map(kind, cells))


def test_a_kept_column_with_a_doubtful_mark_stays_text(write):
    path = write("a;k\n4;1.500\n9;950\n")
    assert values(scan(path, ["a"]), keep=["k"])["k"] == ["1.500", "950"]


def test_padding_that_starts_late_has_an_option(write):
    path = write("-1.5 -2.0\n" * MANY + " 1.5  2.0\n")
    with pytest.raises(ValueError, match="separator='  '"):
        values(scan(path))
    assert values(scan(path, separator="  "))["x1"] == [-2.0] * MANY + [2.0]


@pytest.mark.parametrize(
    "cells",
    [
        ["1e999", "12e345", "7e-999"],
        ["1e5", "2E3", "4e1"],
        ["12e-3", "1.5", "2.5"],
        ["1.5", "1.5e400", "2.5"],
        ["1.1", "1.9", "1.10"],
        ["INF", "1", "2"],
        ["0x1F", "1", "2"],
    ],
)
def test_kept_codes_stay_as_written(write, cells):
    path = write("a,k\n" + "".join(f"1.5,{cell}\n" for cell in cells))
    assert values(scan(path, ["a"]), keep=["k"])["k"] == cells


def test_a_kept_column_may_show_the_decimal_mark_late(write):
    path = write("a;k\n" + "4;2\n" * MANY + "9;2,5\n")
    assert values(scan(path, ["a"]), keep=["k"])["k"] == [2] * MANY + [2.5]


@pytest.mark.parametrize("form", ["{!r}", "{:.18e}", "{:+.6E}", "{:.3f}", " {:.15g} "])
def test_each_number_becomes_the_nearest_float(write, form):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=2000) * 10.0 ** rng.integers(-30, 30, 2000)
    cells = list(map(form.format, numbers.tolist()))
    assert values(scan(write("\n".join(["a", *cells]))))["a"] == list(map(float, cells))


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("row", [0, 250])
@pytest.mark.parametrize(
    "cell", ["x" * 300_000, "x, " * 100_000, '1,2;"3"\n' * 30_000], ids=["bare", "quoted", "lines"]
)
def test_long_text_cells(write, separator, row, cell):
    notes = ["y"] * 300
    notes[row] = cell
    frame = pd.DataFrame({"a": np.arange(300) / 8, "note": notes, "b": 2.5})
    found = scan(write(frame.to_csv(sep=separator, index=False)))
    assert values(found, keep=["note"]) == frame.to_dict("list")


def test_a_quote_that_is_never_closed_takes_bounded_memory(write, monkeypatch):
    monkeypatch.setattr(csv_dialect, "_LONGEST_CELL", 1000)
    with pytest.raises(ValueError, match="line 2: a quote is not closed"):
        scan(write('a,b\n1,"x\n' + "2,y\n" * MANY + '3,z"\n'))


def as_spark_writes(cell):
    needs_quotes = not cell or set(cell) & set(',"\r\n')
    return '"' + re.sub(r'(["\\])', r"\\\1", cell) + '"' if needs_quotes else cell


@pytest.mark.parametrize("plain_rows", [0, MANY])
@pytest.mark.parametrize(
    "cell", ['say "hi"', '5"', '"', 'a",7', '{"k": "v", "n": 1}', 'he said "\nhi"', 'C:\\,"x"\\']
)
def test_backslash_escapes(write, plain_rows, cell):
    notes = ["C:\\dir\\"] * plain_rows + [cell, "", "x, y", cell]
    path = write("".join(f"1.5,{as_spark_writes(note)},2.5\n" for note in notes))
    assert values(scan(path, [0, 2]), keep=["x1"]) == {
        "x0": [1.5] * len(notes),
        "x2": [2.5] * len(notes),
        "x1": notes,
    }


@settings(max_examples=200, deadline=None)
@given(
    notes=st.lists(st.text('1a,"\\\n\r é', max_size=5), min_size=1, max_size=6),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    size=st.sampled_from([1, 20, 1000]),
)
def test_backslashes_beside_doubled_quotes_stay_as_written(notes, line_end, quoting, size):
    assume(not re.search(r'\\"[,\r\n]', "|".join(notes)))  # which Spark could have written too
    notes, text = ["x", *notes], io.StringIO()
    writer = csv.writer(text, lineterminator=line_end, quoting=quoting)
    writer.writerows([["a", "note", "b"], *([1.5, note, 2.5] for note in notes)])
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_blocks, "_BLOCK_BYTES", size)
        Path(folder, "t.csv").write_bytes(text.getvalue().encode())
        assert values(scan(folder, ["a"], separator=","), keep=["note"])["note"] == notes


def test_quotes_inside_bare_cells_are_text(write):
    found = scan(write("a,note\n" + '1.5,5" pipe\n2.5,"Big" Al\n' * MANY))
    assert values(found, keep=["note"])["note"] == ['5" pipe', "Big Al"] * MANY


def test_parts_with_no_bytes_add_no_rows(write):
    write("", "part-00000-c000.csv")
    write(gzip.compress(b""), "part-00001-c000.csv.gz")
    with pytest.raises(ValueError, match="is empty"):
        scan(write("", "_SUCCESS").parent)
    assert values(scan(write("1.5,2\n-3,4.25\n", "part-00002-c000.csv").parent)) == UNNAMED
    with pytest.raises(ValueError, match=r"download\.csv is empty"):
        scan(write("", "download.csv").parent)


@pytest.mark.parametrize("labels", ["", "country", None])
@pytest.mark.parametrize("decimals", [0, 2])
@pytest.mark.parametrize(
    "names",
    [
        [1990, 2000, 2015],
        [2020, 2010],
        [2015, 1990, 2000],
        [2020],
        [1990.0, 1995.0, 2005.0],
        [202311, 202312, 202401],
        [400, 410, 420],
        [0.5, 1.0, 1.5, 2.0, 2.5],
        [round(400 * 1.01**j, 1) for j in range(20)],
    ],
    ids=lambda names: str(names[:3]),
)
def test_a_header_of_numbers_is_no_row(write, names, decimals, labels):
    cells = np.random.default_rng(0).normal(50, 9, (40, len(names))).round(decimals)
    frame = pd.DataFrame(cells if decimals else cells.astype(int), columns=names)
    frame = frame.rename(index="c{}".format).rename_axis(labels)
    path = write(frame.to_csv(index=labels is not None))
    with pytest.raises(ValueError, match="could be a header or data"):
        scan(path)
    assert values(scan(path, header=True)) == frame.rename(columns=str).to_dict("list")
    assert len(table(scan(write(frame.to_csv(header=False))))) == 40


def test_rows_of_years_are_data(write):
    years = np.random.default_rng(0).integers(1900, 2020, (50, 2))
    assert len(table(scan(write("".join(f"{a},{b}\n" for a, b in years))))) == 50
