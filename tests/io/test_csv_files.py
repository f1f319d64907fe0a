import bz2
import contextlib
import csv
import gzip
import io
import re
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgmm import scan
from fastgmm.io import base, csv_blocks, csv_file
from tests.helpers import ROOT
from tests.io.reading import CLEAN, MANY, UNNAMED, batches, limit_batches, table, values


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,2\n-3,4.25",
        "a;b\r\n1,5;2\r\n-3;4,25\r\n",
        "a\tb\r1.5\t2\r-3\t4.25\r",
        "# a b\n1.5 2\n-3 4.25\n",
        "    a     b\n  1.5     2\n   -3  4.25\n",
        "a b \r\n1.5 2 \r\n\r\n-3 4.25 \r\n",
        'Report\na    s      b\n1.5  "x y"  2\n-3   z      4.25',
        "\ufeffa|b\n1.5|2\n-3|4.25\n",
        '"a","b"\n"1,5","2"\n"-3","4,25"\n',
        'a , b\n +1.5 , "2"\n\N{MINUS SIGN}3, 425e-2\n',
        "Report\n\na,b\n1.5,2\n-3,4.25\n",
        "Report, final;\n;\na;b\n1,5;2\n-3;4,25\n",
        "Rows:,2,of 2\nBy:,Ann,today\na,b\n1.5,2\n-3,4.25\n",
        "By,Ann\n\na,b\n1.5,2\n-3,4.25\n",
        "\n\na;b\n\n1,5;2\n;\n;;;\n  \n-3;4,25\n;\n\n",
        "a,b,\n1.5,2,\n-3,4.25,\n",
        "a,b\n1.5,2,\n-3,4.25,\n",
        "a,b,\n1.5,2\n-3,4.25\n",
        "\ufeffsep=;\na;b\n1,5;2\n-3;4,25\n",
        "id,a,b\n1.0,1.5,2\n2.0,-3,4.25\n",
        ",a,b\n7,1.5,2\n3,-3,4.25\n",
        '"a","b"\n"7",1.5,2\n"3",-3,4.25\n',
        "a\tb\nBRCA1\t1.5\t2\nTP53\t-3\t4.25\n",
        'a,note,b\n1.5,"two\nlines, ""quoted""",2\n-3,x;y,4.25\n',
    ],
)
def test_files_as_people_save_them(write, text):
    assert values(scan(write(text))) == CLEAN


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1.5,2\n-3,4.25\n", {}, UNNAMED),
        ("\ufeff1,5;2\n-3;4,25\n", {}, UNNAMED),
        ("Title\n1,5,2\n", {}, {"x0": [1], "x1": [5], "x2": [2]}),
        (",0,1\n0,1.5,2\n1,-3,4.25\n", {}, {"0": CLEAN["a"], "1": CLEAN["b"]}),
        ("s,a\nx,1\ny,2\ntotal,7\n", {}, {"a": [1, 2, 7]}),
        ("a,b\n1,2\n1,2\n2,4\n", {}, {"a": [1, 1, 2], "b": [2, 2, 4]}),
        ("a,b\n" + "1,0\n" * 5 + "5,9\n", {}, {"a": [1] * 5 + [5], "b": [0] * 5 + [9]}),
        ("Na,K\n1,2\n", {}, {"Na": [1], "K": [2]}),
        ("a,b\nNA,?\n1,2\n#n/a,None\n,NaN\n", {}, {c: [None, v, None, None] for c, v in
                                                   [("a", 1), ("b", 2)]}),
        ("a,b\n1.234,2.345\n", {}, {"a": [1.234], "b": [2.345]}),
        ("a\tb\n1.234.567\t2.345.678\n", {}, {"a": [1234567], "b": [2345678]}),
        (f"a,b\n0.1{'0' * 30}1,{2**70}\n", {}, {"a": [0.1], "b": [2.0**70]}),
        ("a\n1 234\n12 500\n", {}, {"a": [1234, 12500]}),
        ("a\n 1 234\n12 500\n", {}, {"a": [1234, 12500]}),
        ("a b\n1 234\n12 500\n", {}, {"a": [1, 12], "b": [234, 500]}),
        ("a;b\n1,234;0,5\n", {}, {"a": [1.234], "b": [0.5]}),
        ("a;b\n1.234,5;1 000\n", {}, {"a": [1234.5], "b": [1000]}),
        ("a;b\n1,234;2\n", {"decimal": ","}, {"a": [1.234], "b": [2]}),
        ("a;b\n1,234;2\n", {"decimal": "."}, {"a": [1234], "b": [2]}),
        ("a;b\n1.234;2\n", {"decimal": ","}, {"a": [1234], "b": [2]}),
        ("a\n3,5\n4\n2,25\n", {"decimal": ","}, {"a": [3.5, 4, 2.25]}),
        ("a:b\n1.5:2\n-3:4.25\n", {"separator": ":"}, CLEAN),
        ("2019,2020\n1.5,2.5\n", {"header": True}, {"2019": [1.5], "2020": [2.5]}),
        ("0,1\n1.5,2.5\n", {"header": False}, {"x0": [0, 1.5], "x1": [1, 2.5]}),
        ("1,2\na,b\n1.5,2\n-3,4.25\n", {"skip_rows": 1}, CLEAN),
        ("a,b\ncm,kg\n1.5,2\n-3,4.25\n", {"skip_rows": 2, "header": False}, UNNAMED),
        ("a,b\n1.5,2\n-3,4.25\n".encode("utf-16"), {"encoding": "utf-16"}, CLEAN),
        ("é,b\n1,2\n".encode("cp1252"), {"encoding": "cp1252"}, {"é": [1], "b": [2]}),
    ],
)  # fmt: skip
def test_values(write, text, options, expected):
    assert values(scan(write(text), **options)) == expected


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("a,b\n1,oops\n2,3\n", ["line 2", "'oops'", "'b'", "exclude="]),
        ("a,b\n" + "1,2\n\n" * MANY + "1,oops\n", [f"line {2 * MANY + 2}", "'oops'"]),
        ("a,b\n1,oops\n" + "1,\n" * MANY + "1,2\n1,3\n", ["line 2", "'oops'"]),
        ("a,b\n1,(2.5)\n2,(1.5)\n7,3.5\n", ["line 2", "'(2.5)'"]),
        ("a,b\n1,2.5-\n2,1.5-\n7,3.5\n", ["line 2", "'2.5-'"]),
        ("s,a,b,c\n,1990,2000,2015\nx,1.5,2,3\n", ["line 2", "second header", "skip_rows=1"]),
        ("a,b\n,\n1,2\n,\n3,oops\n5,6\n", ["line 5", "'oops'"]),
        ("a,b\n1,2\n3\n4,5\n", ["line 3", "1 field"]),
        ("a,b\n" + "1,2\n" * MANY + "1,2,3\n", [f"line {MANY + 2}", "'1,2,3'", "separator="]),
        ("a,b,\n" + "1,2,\n" * MANY + "1,2,3\n", [f"line {MANY + 2}", "'3'"]),
        ("a  b  c\n1  2  3\n4     6\n7  8  9\n", ["line 3", "2 field"]),
        ("1,2\n3,4,5\n6,7,9\n", ["line 1", "2 field", "skip_rows="]),
        ("x,1\ny,4,5,1\nz,7,9,2\n", ["line 1", "skip_rows=1"]),
        ("a;b\n1,234;2\n", ["line 2", "'1,234'", "decimal="]),
        ("a;b\n1;2\n1.234;2\n", ["line 3", "'1.234'", "decimal="]),
        ("a\tb\n987\t2\n1.234\t2\n", ["line 3", "'1.234'", "decimal="]),
        ('a,b\n"1,234",2.5\n', ["line 2", "'1,234'", "decimal="]),
        ("a;b\n1.234;2\n" + "1;2\n" * MANY + "1;2,5\n", ["line 2", "'1.234'", "decimal="]),
        ("a;b\n1,5;2,5\n1.5;2\n", ["line 3", "'1.5'", "decimal="]),
        ("a\n3,5\n4,25\n", ["line 1", "decimal=','"]),
        ("a\n1,5\n2,25\n3,5\n", ["line 1", "decimal=','"]),
        ("name,a\nx,3,5\ny,4,25\n", ["line 1", "decimal=','"]),
        ("oops,2\n1,3\n4,5\n", ["line 1", "'oops,2'", "header="]),
        ("city,2019,2020\nRome,1.5,2.5\n", ["line 1", "header="]),
        (",0\n3,4\n8,1\n", ["line 1", "header="]),
        ("a,b\n1,2,3\n", ["line 1", "2 field", "header=True"]),
        ("0,1,2\n5,3,8\n", ["line 1", "header="]),
        ("a,b\ncm,kg\n1,2\n", ["line 2", "'cm,kg'", "skip_rows="]),
        ("s,a\n-,-\nx,1\ny,2\n", ["line 2", "'-,-'", "skip_rows="]),
        ("s,a\nx,1\ny,2.5\nTotal,3.5\n", ["line 4", "'Total,3.5'"]),
        ("a,b\n" + "1,2.5\n" * 5 + "5,12.5\n", ["line 7", "adds up"]),
        ("s,a,b,c\n" + "x,1,-2.5,3\n" * MANY + f",{MANY},{-2.5 * MANY},\n", [f"line {MANY + 2}"]),
        ("a\noops\n1\n2\n", ["line 2", "'oops'"]),
        ("1\n2\noops\n4\n", ["line 3", "'oops'"]),
        ('a,b\n1,x\n2,"y\n3,z\n', ["line 3", "quote"]),
        ("a,b\n" + "1,x\n" * MANY + '2,"y\n3,z\n4,"w\n', [f"line {MANY + 2}", "quote"]),
        ("é,b\n1,2\n".encode("cp1252"), ["encoding="]),
        (("a,b\n" + "1,x\n" * 9000 + "1,é\n").encode("cp1252"), ["encoding="]),
        ("", ["is empty"]),
        ("a,b\n", ["no values"]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_errors_name_the_file_the_place_and_the_fix(write, text, parts):
    with pytest.raises(ValueError, match=r"t\.csv") as caught:
        values(scan(write(text)))
    assert all(part in str(caught.value) for part in parts), caught.value


@pytest.mark.parametrize(
    "options",
    [
        {"separator": ";;"},
        {"decimal": ";"},
        {"header": 0},
        {"skip_rows": -1},
        {"encoding": "no"},
        {"encoding": "hex"},
    ],
)
def test_bad_options(write, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        scan(write("a\n1\n"), **options)


@pytest.mark.parametrize(("separator", "late"), [(",", "1.7"), (";", "1,7"), (";", "1.7")])
def test_late_decimal(write, separator, late):
    text = "a|b\n".replace("|", separator) + f"5{separator}2\n" * MANY + f"{late}{separator}2\n"
    assert values(scan(write(text)))["a"] == [5] * MANY + [1.7]


def test_aligned_columns_of_changing_width(write):
    rows = [(-100.5, 1000.25)] * 5 + [(i / 4, 7.0) for i in range(MANY)]
    found = scan(write("".join(f"{a:6.2f} {b:7.2f}\n" for a, b in rows), "t.txt"))
    assert list(zip(*values(found).values(), strict=True)) == rows


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 7, 64])
def test_blocks_may_end_anywhere(write, monkeypatch, line_end, size):
    monkeypatch.setattr(csv_blocks, "_BLOCK_BYTES", size)
    notes = [f'é{i},{line_end}9,"' * (i % 3) + "x" for i in range(40)]
    rows = [f'{i}.5,"{note.replace(chr(34), 2 * chr(34))}"' for i, note in enumerate(notes)]
    found = scan(write(line_end.join(["\ufeffTitle", "", "a,note", *rows, "", ""])))
    assert values(found, keep=["note"]) == {"a": [i + 0.5 for i in range(40)], "note": notes}


def test_column_that_starts_with_a_long_gap(write):
    found = scan(write("a,b,c\n" + "1,,\n" * MANY + "1,2.5,\n"))
    assert found.left_out == {"c": "empty"}
    assert values(found)["b"] == [None] * MANY + [2.5]


def test_compression(write):
    text = b"a,b\n1.5,2\n-3,4.25\n"
    packed = {"GZ": gzip.compress(text), "bz2": bz2.compress(text)}
    packed["zst"] = pa.compress(text, "zstd", asbytes=True)
    for ending, data in packed.items():
        assert values(scan(write(data, f"t.csv.{ending}"))) == CLEAN
    long = gzip.compress(b"a,b\n" + b"".join(b"%d,2\n" % (i * i) for i in range(20_000)))
    with pytest.raises(ValueError, match=r"cut\.csv\.gz.*truncated"):
        values(scan(write(long[:-50], "cut.csv.gz")))


def test_kept_columns_are_lossless_over_all_files(write):
    header = "a;whole;code;long;real;word;gap\n"
    write(header + "1;5;7;1;2;NA;1\n" * MANY, "1.csv")
    last = write(header + f"1;-6;007;{10**19 + 1};2,5;;NA\n", "2.csv")
    kept = table(
        scan(last.parent, ["a"]), keep=["whole", "a", "code", "long", "real", "word", "gap"]
    )
    assert list(map(str, kept.schema.types)) == [
        *("double", "int64", "string", "string", "double", "string", "int64")
    ]
    assert [list(row.values()) for row in kept.slice(MANY - 1).to_pylist()] == [
        [1, 5, "7", "1", 2, "NA", 1],
        [1, -6, "007", str(10**19 + 1), 2.5, "", None],
    ]


def test_header_only_files_add_no_rows(write):
    write("a,b", "1.csv")
    write("a,b\n", "2.csv")
    assert values(scan(write("b,a\n2,1.5\n4.25,-3\n", "3.csv").parent)) == CLEAN


def test_parsed_once_and_located_by_line(write, monkeypatch):
    limit_batches(monkeypatch, 1000)
    monkeypatch.setattr(base, "PIECE_BYTES", 9000)
    rows = "".join(f'{i}.5,"x\ny"\n,\n' for i in range(MANY))
    with scan(write("Title\na,b\n" + rows)) as found:
        pieces = found.pieces(["a"], ["b"])
        monkeypatch.setattr(csv_file.CsvTable, "parse", None)
        assert values(found)["a"] == [i + 0.5 for i in range(MANY)]
        assert pieces[1].locate(2).endswith(f"t.csv, line {3 + 3 * (pieces[0].n_rows + 2)}")
    with pytest.raises(ValueError, match="closed"):
        next(pieces[0].read())


@given(
    rows=st.integers(2, 4).flatmap(
        lambda width: st.lists(
            st.lists(st.none() | st.floats(allow_nan=False), min_size=width, max_size=width),
            max_size=8,
        ).map(lambda rows: [[0.5] * width, *rows])
    ),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    missing=st.sampled_from(["NA", "n/a", "NULL", "?"]),
    label=st.sampled_from([None, "x y", "Smith, J.", 'a;"b"|c']),
    extras=st.sets(st.sampled_from(["bom", "header", "title", "blanks", "trailing", "spaces"])),
)
def test_round_trip(rows, separator, decimal, line_end, quoting, missing, label, extras):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    tail, pad = [""] * ("trailing" in extras), " " * ("spaces" in extras)
    if "header" in extras:
        writer.writerows([["Our data"]] * ("title" in extras))
        writer.writerow([f"c{j}" for j in range(len(rows[0]))] + ["label"] * bool(label) + tail)
    for row in rows:
        cells = [missing if x is None else pad + repr(x).replace(".", decimal) + pad for x in row]
        writer.writerow(cells + [label] * bool(label) + tail)
        writer.writerows([[], [""] * len(row)] * ("blanks" in extras))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.csv")
        path.write_bytes(text.getvalue().encode("utf-8-sig" if "bom" in extras else "utf-8"))
        found = scan(path)
        assert found.named == ("header" in extras)
        assert [list(row.values()) for b in batches(found) for row in b.to_pylist()] == rows


def test_public_data_sets():
    paths = sorted((ROOT.parent / "shared" / "data").glob("*.csv"))
    if not paths:
        pytest.skip("The public data sets are absent.")
    for path in paths:
        expected = pd.read_csv(path).select_dtypes("number")
        pd.testing.assert_frame_equal(table(scan(path)).to_pandas(), expected.astype(float))


def test_named_text_column_shows_a_cell(write):
    with pytest.raises(
        ValueError, match=re.escape("'b' is not numeric (text, such as 'x' on line 2")
    ):
        scan(write("a,b\n1,x\n"), ["b"])


@pytest.mark.parametrize("last", ["\f", "\v", "\f\n", "\x1a", "\x00", "\u00a0"])
def test_an_odd_last_line_never_costs_the_rows_before_it(tmp_path, last):
    path = tmp_path / "report.csv"
    path.write_text("a,b\n" + "".join(f"{i}.5,{i % 7}.25\n" for i in range(300)) + last, "utf-8")
    with contextlib.suppress(ValueError):  # which names the line
        assert len(table(scan(path))) >= 300
