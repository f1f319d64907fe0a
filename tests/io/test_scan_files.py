import copy
import os
import pickle
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastgmm import scan
from tests.io.reading import values

FRAME = pd.DataFrame(
    {
        "n": range(10, 16),
        "user_id": [9, 4, 7, 1, 3, 8],
        "shop_id": [1, 1, 2, 2, 3, 3],
        "paid": [5, 3, 9, 1, 2, 7],
        "a": np.arange(6) + 0.5,
        "day": pd.date_range("2024-01-01", periods=6),
        "name": list("uvwxyz"),
    }
)


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text="a\n0.5\n"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return name

    return write


@pytest.fixture(params=["t.csv", "t.parquet"])
def path(request):
    frame = FRAME.set_axis([8, 2, 2, 5, 1, 0])
    (frame.to_csv if request.param == "t.csv" else frame.to_parquet)(request.param)
    return request.param


def test_default_choice(path, caplog):
    found = scan(path, exclude="paid")
    index = "Unnamed: 0" if path == "t.csv" else "__index_level_0__"
    assert (found.columns, found.chosen) == (["shop_id", "a"], False)
    assert found.left_out == {
        **dict.fromkeys([index, "n", "user_id"], "row counter"),
        **{"paid": "excluded", "day": "timestamp", "name": "text"},
    }
    (record,) = caplog.records
    assert "'n' (row counter)" in record.getMessage()
    assert all(part in repr(found) for part in (path, "'shop_id'", "'name' (text)"))
    assert values(found, ["n"]) == {"n": list(range(10, 16))}


def test_named_columns(path, caplog):
    found = scan(path, ["a", "n"])
    assert (found.columns, found.chosen, found.left_out["day"]) == (["a", "n"], True, "not chosen")
    assert not caplog.records


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["b"]}, "no column 'b', which columns="),
        ({"columns": ["A"]}, "case counts, so 'a' is not 'A'"),
        ({"exclude": ["b"]}, "no column 'b', which exclude="),
        ({"columns": ["day"]}, "'day' is not numeric"),
        ({"columns": ["a", "a"]}, "more than once"),
        ({"columns": [0]}, "takes names"),
        ({"exclude": ["a", "paid", "shop_id"]}, r"'n' \(row counter\).*columns="),
    ],
)
def test_bad_choice(path, options, message):
    with pytest.raises(ValueError, match=message):
        scan(path, **options)


def test_bad_request(path):
    for numbers, keep in ((["b"], []), (["name"], []), (["a"], ["b"])):
        with pytest.raises(ValueError, match=f"{path}.*'(b|name)'"):
            scan(path).pieces(numbers, keep)


def test_repeated_names_matter_only_in_use(write):
    write("t.csv", "a,b,b,s,s\n1,2,3,x,y\n")
    assert values(scan("t.csv", exclude=["b"])) == {"a": [1]}
    with pytest.raises(ValueError, match="several columns named 'b'"):
        scan("t.csv")


def test_finding_files(write, caplog):
    for name in ("d/p-10.csv", "d/p-2.CSV", "d/sub/p-1.csv", "d/_SUCCESS", "d/.p-2.csv.crc"):
        write(name)

    def names(where):
        return [path.name for path in scan(where).paths]

    assert names("d") == names("d/**") == ["p-2.CSV", "p-10.csv", "p-1.csv"]
    assert names("d/**/*.csv") == ["p-10.csv", "p-1.csv"]
    assert names([write("z[1].csv"), "d/sub"]) == ["z[1].csv", "p-1.csv"]
    assert not caplog.records
    write("d/_temporary/p-3.csv")
    write("d/p-4.json")
    assert len(names("d")) == 3
    assert all(name in caplog.text for name in ("p-3.csv", "p-4.json"))
    for absent in ("no.csv", "d/*.npy"):
        with pytest.raises(FileNotFoundError, match=r"no\.csv|npy"):
            scan(absent)
    with pytest.raises(ValueError, match="extension"):
        scan("d/p-4.json")


@pytest.mark.parametrize("where", ["d", "d/*", "d/*/*.csv"])
def test_a_folder_counts_once_however_many_links_lead_to_it(write, where):
    write("d/year=2024/t.csv")
    write("elsewhere/t.csv", "a\n1.5\n")
    for link, target in ("d/latest", "year=2024"), ("d/more", "../elsewhere"), ("d/loop", "."):
        os.symlink(target, link)
    assert values(scan(where), keep=["year"]) == {"a": [1.5, 0.5], "year": [None, 2024]}


def test_partition_keys():
    columns = {"a": [0.5, 1.5, 2.5], "year": [9, 10, 10], "town": ["a/b", None, "c"]}
    pq.write_to_dataset(pa.table(columns), "d", partition_cols=["year", "town"])
    found = scan("d")
    assert found.left_out == {"year": "partition key", "town": "partition key"}
    assert values(found, ["year", "a"], ["town"]) == columns
    assert values(scan("d", ["year"])) == {"year": columns["year"]}
    with pytest.raises(ValueError, match="'town' is text"):
        scan("d", ["town"])


def test_padded_partition_key_is_a_number_or_kept_as_written(write):
    found = scan(write("month=01/t.csv"))
    assert values(found, ["month"]) == {"month": [1]}
    assert values(found, keep=["month"]) == {"a": [0.5], "month": ["01"]}


def test_files_whose_columns_differ(write):
    with pytest.raises(ValueError, match=r"1\.csv has 'a', and 2\.csv does not"):
        scan([write("1.csv"), write("2.csv", "b\n1\n")])
    with pytest.raises(ValueError, match="case counts"):
        scan(["1.csv", write("2.csv", "A\n1\n")])


def test_changed_and_missing_files(path):
    found = scan(path)
    (piece,) = found.pieces(["a"])
    reading = piece.read()
    next(reading)
    os.utime(path, ns=(0, 0))
    for use in (found.verify, lambda: next(piece.read()), lambda: list(reading)):
        with pytest.raises(ValueError, match=f"{path} has changed"):
            use()
    os.remove(path)
    with pytest.raises(FileNotFoundError, match=path):
        found.verify()


def test_copies_outlive_the_scan_and_the_working_directory(path, tmp_path, monkeypatch):
    with scan(path) as found:
        expected = values(found)
        copies = [copy.deepcopy(found), pickle.loads(pickle.dumps(found))]
    monkeypatch.chdir(tmp_path.parent)
    assert [values(each) for each in (found, *copies)] == [expected] * 3


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="Descriptors cannot be counted.")
def test_one_descriptor_for_all_files_until_collection(write):
    for i in range(20):
        write(f"{i}.csv")
        pq.write_table(pa.table({"a": [1.5]}), f"{i}.pq")
    before = len(os.listdir("/dev/fd"))
    found = scan(".")
    assert values(found) == {"a": [0.5, 1.5] * 20}
    assert len(os.listdir("/dev/fd")) <= before + 1
    del found
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize("extra", ["text", 1.5])
def test_a_column_that_some_files_lack_matters_only_in_use(extra):
    FRAME[["a"]].to_parquet("1.parquet")
    FRAME[["a"]].assign(new=extra).to_csv("2.csv", index=False)
    for options in {"columns": ["a"]}, {"exclude": ["new"]}, {}:
        assert values(scan(".", **options), ["a"]) == {"a": list(FRAME.a) * 2}
    with pytest.raises(ValueError, match=r"2\.csv has 'new', and 1\.parquet does not"):
        values(found := scan("."), found.columns, ["new"])


def test_files_without_names_must_be_of_one_width(write):
    with pytest.raises(ValueError, match="columns differ"):
        scan([write("1.csv", "0.5,1.5\n"), write("2.csv", "7.5,0.5,1.5\n")], [0])


@pytest.mark.parametrize("name", ["000000_0", "t.parquet.gzip", "t.parquet.snappy", "t.pqt"])
def test_parquet_under_its_other_names(write, name, caplog):
    write("d/LICENSE")
    FRAME[["a"]].to_parquet(f"d/{name}")
    shutil.copy(f"d/{name}", "d/t.parquet.bak")
    for where in "d", "d/*", f"d/{name}", "d/t.parquet.bak":
        assert values(scan(where)) == {"a": list(FRAME.a)}
    assert "t.parquet.bak" in caplog.text


@pytest.mark.parametrize(
    ("marker", "code"),
    [
        ("_delta_log/00000000000000000000.json", r"Delta.*scan_delta\('.*lake'\)"),
        ("metadata/v10.metadata.json", r"Iceberg.*scan_iceberg\('.*v10\.metadata\.json'\)"),
        ("metadata/00003-4f2a.gz.metadata.json", r"Iceberg.*scan_iceberg\('.*00003-4f2a"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_tables_with_a_log_are_refused_with_the_code_that_reads_them(write, marker, code):
    write(f"all/lake/{marker}")
    write("all/lake/metadata/v9.metadata.json" if "metadata" in marker else "all/lake/_SUCCESS")
    with pytest.raises(ValueError, match=code):
        scan("all/lake")
    os.makedirs(part := "all/lake/data/day=1")
    FRAME.to_parquet(f"{part}/t.parquet")
    os.symlink(part, "link")
    os.symlink(f"{part}/t.parquet", "link.parquet")
    for where in (
        "all",
        "all/lake",
        part,
        f"{part}/t.parquet",
        "all/**/*.parquet",
        "link",
        "link.parquet",
    ):
        with pytest.raises(ValueError, match=code):
            scan(where)
    os.chdir(part)
    with pytest.raises(ValueError, match=code):
        scan(".")


def rewritten(frame):
    pq.write_table(pa.table(frame).replace_schema_metadata(), "t.parquet")
    return "t.parquet"


def saved_again(frame, times=2):
    frame.to_csv("t.csv")
    for _ in range(times):
        pd.read_csv("t.csv").sample(frac=1, random_state=0).to_csv("t.csv")
    return "t.csv"


@pytest.mark.parametrize("index", [[8, 2, 2, 5, 1, 0], [[1, 1, 2, 2, 7, 7], [0, 3, 0, 3, 0, 3]]])
@pytest.mark.parametrize(
    "save",
    [
        rewritten,
        saved_again,
        lambda frame: saved_again(frame, 0),
        lambda frame: rewritten(pd.read_csv(saved_again(frame))),
        lambda frame: rewritten(frame.droplevel(list(range(1, frame.index.nlevels))).reset_index()),
    ],
)
def test_a_pandas_index_is_no_feature(index, save):
    assert scan(save(FRAME[["a", "paid"]].set_axis(index))).columns == ["a", "paid"]


@pytest.mark.parametrize("key", [FRAME.user_id, FRAME.user_id.mask(FRAME.n == 12)])
@pytest.mark.parametrize(
    "name", ["pk", "key", "uid", "order_key", "id_customer", "CustomerKey", "column0"]
)
def test_a_key_is_no_feature(name, key):
    frame = FRAME[["a", "paid"]].assign(**{name: key})
    for save in rewritten, saved_again:
        assert scan(save(frame)).columns == ["a", "paid"]
