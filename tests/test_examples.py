"""The examples run, and print what they claim."""

import os
import re
import runpy
import subprocess
import sys

import pytest
from PIL import Image

from tests.helpers import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture
def numbers_from(capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        printed = capsys.readouterr().out.replace(",", "")
        return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", printed)]

    return run


def test_anomaly_scores(numbers_from):
    assert numbers_from("anomaly_scores.py") == [50, 50, pytest.approx(0.1, abs=0.04)]


def test_colour_quantisation(numbers_from, tmp_path):
    before, after, error, _ = numbers_from("colour_quantisation.py", str(tmp_path / "small.png"))
    assert before > 90_000
    assert after == len(Image.open(tmp_path / "small.png").getcolors()) == 16
    assert error < 17


def test_missing_values(numbers_from):
    values, rows, baseline, error, expected = numbers_from("missing_values.py")
    assert (values, rows) == (20, 59)
    assert error < baseline / 3
    assert error == pytest.approx(expected, rel=0.05)


def test_parquet_on_dask(tmp_path):
    command = [sys.executable, EXAMPLES / "parquet_on_dask.py"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert printed.splitlines() == [
        "weights: [0.5 0.3 0.2]",
        "wrote 400,000 rows of id, label, probability, log_density",
    ]
    assert not list(tmp_path.iterdir())
