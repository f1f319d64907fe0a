"""Running the command, in this process or as one of its own."""

import io
import json
import os
import shlex
import subprocess
import sys

import pyarrow.csv
import pytest
from click.testing import CliRunner

from fastgmm.cli.main import main
from tests.helpers import ROOT


def run(line, code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def refusal(line, code):
    result = run(line, code)
    assert result.stdout == ""
    return result.stderr


def summary(line):
    return json.loads(run(f"{line} --json").stdout, parse_constant=pytest.fail)


def table(line):
    return pyarrow.csv.read_csv(io.BytesIO(run(line).stdout_bytes)).to_pandas()


def start_python(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, *arguments], env=environment, **streams)


def start(line, **streams):
    return start_python("-m", "fastgmm", *shlex.split(line), **streams)
