import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import GaussianMixture
from fastgmm.cli.messages import in_flags
from fastgmm.em.progress import Monitor
from tests.cli.running import refusal, run, summary
from tests.helpers import ROOT, problem, public_data

FIT = "fit -k 2 --seed 0 -o out.npz"


def public(name):
    public_data(name)  # skips where it is absent
    return f"'{ROOT.parent / 'shared' / 'data' / name}.csv'"


def test_faithful_has_three_tied_components():
    found = summary(f"fit {public('faithful')} -k 1..6 -o out.npz --seed 0")
    assert (found["family"], found["n_components"], found["rows"]) == ("tied", 3, 272)
    assert len(found["candidates"]) == 24
    assert min(c["bic"] for c in found["candidates"]) == pytest.approx(2314.3, abs=0.05)


def test_iris_works_as_it_is():
    result = run(f"fit {public('iris')} -k 3 -o out.npz --seed 0")
    assert "left out: Species (text)" in result.stdout
    assert "5.006 ± 0.349" in result.stdout
    assert result.stderr == ""


def test_the_model_is_that_of_the_same_call_from_python(model):
    found = summary(f"{FIT} rows.csv --threads 1")
    saved = fastgmm.load("out.npz")
    assert_array_equal(saved.means_, model.means_)
    assert saved.get_params() == model.get_params()
    assert (found["rows"], found["columns"]) == (400, ["a", "b"])
    assert (found["left_out"], found["trouble"], found["family"]) == ({"town": "text"}, [], "full")
    assert_array_equal(found["covariances"], model.covariances_)
    assert_allclose(np.square(found["standard_deviations"]), model.covariances_.diagonal(0, 1, 2))
    assert summary("show out.npz").items() < found.items()


def test_sizes_and_families_make_the_candidates(frame):
    found = summary("fit rows.csv -k 1,2 --family diag -o out.npz")
    tried = {(c["covariance_type"], c["n_components"]) for c in found["candidates"]}
    assert tried == {("diag", 1), ("diag", 2)}
    assert "largest that was tried" in found["trouble"][0]
    assert len(summary(f"{FIT} rows.csv --family diag --family tied")["candidates"]) == 2


def test_the_winner_heads_the_ranking_and_estimates_are_marked():
    np.save("many.npy", problem(100_000, 2, 3, "full", spread=6)[0])
    lines = run("fit many.npy -k 1..6 -o out.npz --seed 0").stdout.splitlines()
    (ranking,) = (line for line in lines if line.startswith("BIC:"))
    model = fastgmm.load("out.npz")
    k, family = model.best_params_.values()
    assert ranking.split(maxsplit=1)[1].startswith(
        f"{family} K={k}: {min(model.results_['bic']):.1f}, "
    )
    assert "~" in ranking


SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "quotes": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "no header": lambda text: text.split("\n", 1)[1],
    "title and blank rows": lambda text: "Survey\n\n" + text.replace("Ulm\n", "Ulm\n\n,,\n", 3),
}


@pytest.mark.parametrize("variant", SAVED_AS)
def test_csv_as_people_save_it_gives_the_same_model(model, variant):
    text = SAVED_AS[variant](Path("rows.csv").read_text())
    Path("saved.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_array_equal(summary(f"{FIT} saved.csv.gz")["means"], model.means_)


def test_csv_options_reach_the_reader(model):
    text = Path("rows.csv").read_text().replace(",", "\t").replace(".", ",")
    Path("saved.csv").write_text("1\t2\t3\n" + text, "utf-16")
    flags = "--separator tab --decimal , --header --skip-rows 1 --encoding utf-16"
    assert_array_equal(summary(f"{FIT} saved.csv {flags}")["means"], model.means_)
    assert "--encoding utf-16" in refusal(f"{FIT} saved.csv", 3)


def test_a_stray_word_gets_the_file_the_line_and_the_flag(frame):
    frame.astype(object).replace({frame.a[300]: "oops"}).to_csv("rows.csv", index=False)
    message = refusal(f"{FIT} rows.csv", 3)
    assert all(part in message for part in ["rows.csv", "line 302", "'oops'", "--exclude."])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass skip_rows=2 and header=False.", "Pass --skip-rows 2 and --no-header."),
        ("or decimal=',' or covariance_type='diag',", "or --decimal ',' or --family diag,"),
        ("X has 'X' and 'a exclude= b'", "the input has 'X' and 'a exclude= b'"),
        ("in/prefix=a/X.csv prefix=b/1.csv", "in/prefix=a/X.csv prefix=b/1.csv"),
        (
            "the file's encoding=, or encoding='utf-16'",
            "the file's --encoding, or --encoding utf-16",
        ),
    ],
)
def test_arguments_become_flags_and_the_users_text_stays(message, expected):
    assert in_flags(message) == expected


def test_columns_and_weights(frame):
    frame = frame.rename(columns={"b": "b, cm"}).assign(w=np.arange(400) % 3)
    frame.to_parquet("rows.parquet")
    for choice in ["--exclude a", """--columns '"b, cm"'"""]:
        found = summary(f"fit rows.parquet -k 1 -o out.npz --weights w {choice}")
        assert (found["rows"], found["total_weight"]) == (400, 399)
        assert (found["columns"], found["left_out"]["w"]) == (["b, cm"], "weights")
        assert_allclose(found["means"], [[np.average(frame["b, cm"], weights=frame.w)]])


def test_missing_values_need_the_flag(frame):
    frame.assign(a=frame.a.mask(frame.index == 5)).to_csv("rows.csv", index=False, na_rep="NA")
    assert "--missing marginalize" in refusal(f"{FIT} rows.csv", 3)
    assert summary(f"{FIT} rows.csv --missing marginalize")["rows"] == 400


def test_a_column_of_lists_and_a_plain_array(model, frame):
    X = frame[["a", "b"]].to_numpy()
    np.save("rows.npy", X)
    pd.DataFrame({"vector": list(X)}).to_parquet("rows.parquet")
    assert_array_equal(summary(f"{FIT} rows.npy")["means"], model.means_)
    assert "vector[1]" in run(f"{FIT} rows.parquet").stdout


def test_a_start_keeps_its_order_and_its_columns(frame):
    frame.assign(c=frame.a**2).to_csv("rows.csv", index=False)
    for means in ([[7, 7], [1, 1]], [[1, 1], [7, 7]]):
        start = [0.5, 0.5], means, [1, 1], "spherical"
        GaussianMixture.from_parameters(*start, feature_names=["b", "a"]).save("start.npz")
        found = summary("fit rows.csv --start start.npz -o out.npz")
        assert_allclose(found["means"], 8 * (np.array(means) > 4), atol=0.3)
    assert (found["columns"], found["left_out"]["c"]) == (["b", "a"], "not in the model")
    assert not fastgmm.load("out.npz").warm_start
    assert "K=2 and spherical" in refusal("fit rows.csv --start start.npz -k 3 -o out.npz", 2)


def test_an_interrupted_fit_goes_on_from_its_checkpoint(model, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("out.npz").write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "start_run", interrupt)
        refusal(f"{FIT} rows.csv --checkpoint state", 130)
    assert (Path("out.npz").read_text(), Path("state").exists()) == ("old", True)
    assert_array_equal(summary(f"{FIT} rows.csv --checkpoint state")["means"], model.means_)
    assert not Path("state").exists()
    assert fastgmm.load("out.npz").checkpoint is None


def test_trouble_is_told_in_short_lines(frame):
    text = run("fit rows.csv -k 5 --seed 0 --max-iter 1 -o out.npz").stdout
    assert "trouble:  EM did not converge" in text
    frame.assign(a=frame.a.where(frame.a < 4, 8)).to_csv("rows.csv", index=False)
    reason, value = summary(f"{FIT} rows.csv")["trouble"]
    assert "collapsed" in reason
    assert "a = 8" in value
    Path("notes.md").touch()
    assert run(f"{FIT} .").stderr.startswith("trouble: Skipped files")


def test_control_characters_do_not_reach_the_terminal(frame):
    frame.rename(columns={"a": "\x1b]0;a\x07", "town": "\x9b2J\n"}).to_parquet("rows.parquet")
    text = run(f"{FIT} rows.parquet").output + refusal(f"{FIT} rows.parquet --columns z", 3)
    assert r"\x1b]0;a\x07" in text
    assert text.replace("\n", "").isprintable()
