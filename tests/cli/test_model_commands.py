"""predict, sample, show and plot."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from tests.cli.running import refusal, run, summary, table

ESTIMATORS = [
    fastgmm.GaussianMixture(2, covariance_type="spherical", random_state=0),
    fastgmm.GaussianMixtureIC([1, 2, 3], covariance_type="tied", random_state=0),
    fastgmm.BayesianGaussianMixture(n_components=2, random_state=0),
    fastgmm.MultivariateNormal(),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
def test_every_command_takes_every_estimator(frame, estimator):
    X, is_mixture = frame[["a", "b"]], not isinstance(estimator, fastgmm.MultivariateNormal)
    estimator.fit(X).save("model.npz")
    run("predict model.npz rows.csv -o out.parquet")
    assert_allclose(pd.read_parquet("out.parquet").log_density, estimator.score_samples(X))
    drawn = table("sample model.npz -n 5000 --seed 0")
    assert list(drawn) == ["a", "b", "label"][: 2 + is_mixture]
    assert_allclose(drawn[["a", "b"]].mean(), X.mean(), atol=0.2)
    shown = summary("show model.npz")
    assert_allclose(np.dot(shown["weights"], shown["means"]), X.mean(), atol=0.05)
    assert type(estimator).__name__ in run("show model.npz").stdout
    run("plot model.npz rows.csv -o fit.png")
    assert imread("fit.png").shape == (910, 910, 4)
    run("fit rows.csv --start model.npz -o next.npz", 0 if is_mixture else 3)


def test_predictions_keep_the_order_of_files_and_rows(model, frame):
    frame[250:].to_parquet("late.parquet")
    frame[:250][["town", "b", "a"]].to_csv("early.csv", index=False)
    line, X = "predict model.npz early.csv late.parquet --keep town,a", frame[["a", "b"]]
    result = run(f"{line} -o out.parquet")
    assert (result.stdout, result.stderr) == ("", "Wrote 400 rows to out.parquet.\n")
    for found in (pd.read_parquet("out.parquet"), table(line), table(f"{line} -o -")):
        assert list(found) == ["town", "a", "label", "probability", "log_density"]
        assert_array_equal(found[["town", "a"]], frame[["town", "a"]])
        assert_array_equal(found.label, model.predict(X))
        assert_allclose(found.probability, model.predict_proba(X).max(axis=1))
    floats = pq.read_metadata("out.parquet").row_group(0).column(4)
    assert floats.compression == "UNCOMPRESSED"
    assert not floats.has_dictionary_page
    assert not floats.is_stats_set


def test_no_rows_give_a_header(model, frame):
    frame[:0].to_parquet("none.parquet")
    assert run("predict model.npz none.parquet").stdout == '"label","probability","log_density"\n'


def test_gaps_and_clashing_names_have_flags(model):
    Path("new.csv").write_text("a,b,label\n8.5,NA,x\n0.5,0.5,y\n")
    line = "predict model.npz new.csv --keep label"
    assert "--prefix gmm_" in refusal(line, 3)
    assert "--missing marginalize" in refusal(f"{line} --prefix m_", 3)
    assert list(table(f"{line} --prefix m_ --missing marginalize").m_n_observed) == [1, 2]


@pytest.mark.parametrize("encode", [pa.array, lambda cells: pa.array(cells).dictionary_encode()])
def test_text_is_no_formula_in_csv_and_untouched_in_parquet(model, encode):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", " =1"]
    cells = [*risky, "-5", "-1,5", "+1e3", "a=b"]
    numbers = np.full(len(cells), -1.5)
    pq.write_table(pa.table({"a": numbers, "b": numbers, "=t": encode(cells)}), "new.parquet")
    line = "predict model.npz new.parquet --keep =t,a"
    header, *rows = csv.reader(io.StringIO(run(line).stdout, newline=""))
    assert header[:2] == ["'=t", "a"]
    assert [row[:2] for row in rows] == [["'" * (c in risky) + c, "-1.5"] for c in cells]
    run(f"{line} -o out.parquet")
    assert pq.read_table("out.parquet")["=t"].to_pylist() == cells


def test_csv_takes_dates_and_refuses_lists(model, frame):
    frame.assign(day=pd.Timestamp("2024-01-31"), tags=[["x"]] * 400).to_parquet("new.parquet")
    assert table("predict model.npz new.parquet --keep day").day[0] == pd.Timestamp("2024-01-31")
    assert "Write Parquet" in refusal("predict model.npz new.parquet --keep tags", 3)


def test_samples_come_in_distinct_batches_and_follow_the_seed(model, monkeypatch):
    monkeypatch.setattr("fastgmm.cli.sample._BATCH_VALUES", 600)
    line = "sample model.npz -n 1000"
    run(f"{line} --seed 1 -o out.parquet")
    drawn = pd.read_parquet("out.parquet")
    assert (pq.read_metadata("out.parquet").num_row_groups, drawn.a.nunique()) == (4, 1000)
    assert_array_equal(drawn.label, model.predict(drawn[["a", "b"]]))
    assert drawn.equals(table(f"{line} --seed 1"))
    assert not table(line).equals(table(line))


def test_a_sampled_column_called_label_needs_a_prefix(frame):
    fastgmm.GaussianMixture().fit(frame[["a"]].set_axis(["label"], axis=1)).save("model.npz")
    assert "--prefix" in refusal("sample model.npz -n 1", 3)
    assert list(table("sample model.npz -n 1 --prefix m_")) == ["label", "m_label"]


def test_a_wide_model_without_a_fit_is_shown_briefly_and_as_strict_json():
    means = [1e9 + np.arange(30)]
    fastgmm.GaussianMixture.from_parameters([1], means, [4], "spherical").save("model.npz")
    assert summary("show model.npz")["lower_bound"] is None
    text = run("show model.npz").stdout
    assert "1000000023 ± 2" in text
    assert "6 more columns" in text
    assert max(map(len, text.splitlines())) <= 100


def test_kinds_and_formats_of_plot(model):
    assert "no criterion" in refusal("plot model.npz --kind criterion -o out.svg", 3)
    assert "no column 'z'" in refusal("plot model.npz --columns z -o out.svg", 3)
    run("fit rows.csv -k 1..3 -o model.npz")
    for flags, word in [("--kind criterion", "BIC"), ("--kind convergence", "iteration")]:
        run(f"plot model.npz {flags} -o out.svg")
        assert word in Path("out.svg").read_text()
    run("plot model.npz --columns b -o out.pdf")
    assert Path("out.pdf").read_bytes().startswith(b"%PDF")


def test_a_model_without_names_asks_which_columns_to_take(frame):
    fastgmm.GaussianMixture().fit(frame[["a"]].to_numpy()).save("one.npz")
    message = refusal("predict one.npz rows.csv", 3)
    assert all(part in message for part in ("'a', 'b'", "model has 1", "--columns"))
    assert "at least one" in refusal("predict one.npz rows.csv --columns ''", 2)


def test_an_empty_record_keeps_its_line(model):
    Path("new.csv").write_text("a  b\n8.5  8.5\n0.5  0.5\n")
    labels = table("predict model.npz new.csv --separator '  '").label.tolist()
    Path("new.csv").write_text("a,b\n8.5,8.5\n,\n0.5,0.5\n,\n")
    assert run("predict model.npz new.csv -o out.csv").stderr == "Wrote 3 rows to out.csv.\n"
    assert pd.read_csv("out.csv").label.tolist() == [labels[0], -1, labels[1]]


def test_kept_periods_and_halves_reach_csv(model, frame):
    frame.assign(month=pd.Period("2024-01"), h=np.float16(0.5)).to_parquet("new.parquet")
    found = table("predict model.npz new.parquet --keep month,h")
    assert (found.month[0], found.h[0]) == ("2024-01", 0.5)
