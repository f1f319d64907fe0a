"""Start-up, exit codes, and what becomes of files when things go wrong."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastgmm.cli import main as entry
from fastgmm.cli.fit import FAMILIES
from fastgmm.models import families
from tests.cli.running import refusal, run, start, start_python

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_help_and_usage_errors_import_nothing_heavy():
    script = """
import sys
from click.testing import CliRunner
from fastgmm.cli.main import main
lines = ["--help", "--version", *(f"{name} --help" for name in main.commands)]
lines += ["fit a.csv -k x -o m", "fit a.csv -o m", "fit a.csv -k 2 -o no/m", "predict m . -o a.csv"]
print([CliRunner().invoke(main, line).exit_code for line in lines])
print({"numpy", "numba", "pyarrow", "sklearn", "matplotlib"} & set(sys.modules))
"""
    out, _ = start_python("-c", script, text=True).communicate()
    assert out.splitlines() == [str([0] * 7 + [2] * 4), "set()"]


def test_the_families_are_the_librarys():
    assert families.STANDARD == FAMILIES


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        *[(f"fit rows.csv -o m -k {k}", 2, "1..12") for k in ["0", "6..1", "1-6", "1..99999999"]],
        ("fit rows.csv -k 2 -o m --reg-covar nan", 2, "finite"),
        ("fit rows.csv -k 2 -o m --separator ab", 2, "one character"),
        ("fit rows.csv -k 2 -o .", 2, "directory"),
        ("fit rows.csv -k 2 -o m --checkpoint no/state", 2, "does not exist"),
        ("fit rows.csv -k 2 -o other.csv", 2, "named like data"),
        ("predict model.npz rows.csv -o out.xlsx", 2, ".parquet"),
        ("plot model.npz rows.csv --kind criterion -o out.png", 2, "no DATA"),
        ("fit rows.csv -k 500 -o m", 3, "500"),
        ("fit rows.csv -k 2 -o m --weights w", 3, "no column 'w'"),
        ("fit rows.csv -k 2 -o m --weights a", 3, "negative"),
        ("show rows.csv", 3, "not a fastgmm model"),
        ("predict model.npz rows.csv --keep z", 3, "no column 'z'"),
        ("fit absent.csv -k 2 -o m", 4, "absent.csv does not exist"),
        ("show absent.npz", 4, "absent.npz: No such file"),
    ],
)
def test_a_mistake_gets_a_message_and_a_code(model, line, code, words):
    before = contents()
    assert words in refusal(line, code)
    assert contents() == before


def test_a_bug_keeps_its_traceback(model, monkeypatch):
    monkeypatch.setattr("fastgmm.cli.summary._trouble", lambda _: np.ones(2) + np.ones(7))
    with pytest.raises(ValueError, match="broadcast"):
        run("show model.npz")
    monkeypatch.setattr("fastgmm.cli.summary._trouble", int)
    with pytest.raises(TypeError):
        run("show model.npz")


def test_the_missing_plot_extra_is_explained(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "fastgmm.plot", raising=False)
    assert 'pip install "/path/to/fastgmm[plot]"' in refusal("plot model.npz -o out.png", 4)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "target", "alias"),
    [
        ("fit 'r*.csv' -k 2 -o alias", "rows.csv", "alias"),
        ("fit rows.csv -k 2 -o m --checkpoint alias", "rows.csv", "alias"),
        ("fit rows.csv --start model.npz -o alias", "model.npz", "alias"),
        ("fit rows.csv -k 2 -o model.npz --checkpoint alias", "model.npz", "alias"),
        ("predict model.npz rows.csv -o alias.csv", "rows.csv", "alias.csv"),
        ("predict model.npz rows.csv -o alias.csv", "model.npz", "alias.csv"),
        ("sample model.npz -n 1 -o alias.csv", "model.npz", "alias.csv"),
        ("plot model.npz rows.csv -o alias.png", "rows.csv", "alias.png"),
    ],
)
def test_output_never_replaces_an_input(model, link, line, target, alias):
    link(target, alias)
    before = contents()
    assert "would replace" in refusal(line, 2)
    assert contents() == before


@pytest.mark.parametrize(
    ("data", "output", "code"),
    [
        ("in", "in/sub/out.csv", 2),
        ("i*", "in/out.parquet", 2),
        ("in/*.csv", "in/out.csv", 2),
        ("**/*.csv", "out.csv", 2),
        ("in", "in/_out.csv", 0),
        ("in/*.csv", "in/out.parquet", 0),
        ("in/*.csv", "in/sub/out.csv", 0),
        ("in/rows.csv", "in/out.csv", 0),
    ],
)
def test_output_does_not_become_the_next_runs_input(model, data, output, code):
    Path("in/sub").mkdir(parents=True)
    Path("rows.csv").rename("in/rows.csv")
    for _ in range(2):
        run(f"predict model.npz '{data}' -o {output}", code)


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_late_failure_leaves_the_old_output_and_no_draft(model, frame, output):
    frame.assign(a=np.inf).to_parquet("late.parquet")
    Path(output).write_text("old")
    before = contents()
    assert "late.parquet" in refusal(f"predict model.npz rows.csv late.parquet -o {output}", 3)
    assert contents() == before


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_old_output_and_no_draft(model, number):
    Path("out.csv").write_text("old")
    before = contents()
    with start("sample model.npz -n 200000000 -o out.csv") as process:
        while process.poll() is None and not any(p.stat().st_size for p in Path().glob(".*draft")):
            time.sleep(0.01)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
    assert (process.returncode, contents()) == (128 + number, before)


@posix_only
def test_a_closed_pipe_ends_quietly(model):
    pd.DataFrame(model.sample(300_000)[0], columns=["a", "b"]).to_parquet("many.parquet")
    with start("predict model.npz" + " many.parquet" * 20) as process:
        assert process.stdout.readline().startswith(b'"label"')
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def on_terminal(line):
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with start(line, stdout=theirs, stderr=theirs), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other side has closed
            while chunk := terminal.read(4096):
                shown += chunk
    return shown.decode()


@posix_only
def test_a_terminal_gets_a_bar_and_no_control_characters_from_the_data(frame):
    frame.assign(town="\x1b[2J").rename(columns={"a": "\x1b[2J"}).to_parquet("rows.parquet")
    assert "%|" in on_terminal("fit rows.parquet -k 2 -o model.npz")
    shown = on_terminal("predict model.npz rows.parquet --keep town,\x1b[2J")
    assert (shown.count("\ufffd[2J"), shown.count("\x1b")) == (401, 0)


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, name: frame.to_csv(name + ".csv", index=False),
        lambda frame, name: frame[:1].to_csv(name + ".csv", index=False, header=False),
        lambda frame, name: frame.assign(log_density=1.5).to_csv(name + ".csv", index=False),
        lambda frame, name: frame.assign(**{name: 1.5}).to_parquet(name + ".parquet"),
    ],
)
def test_a_slip_of_the_glob_overwrites_no_data(model, frame, save):
    for name in "d1", "d2":
        save(frame, name)
    before, names = contents(), " ".join(sorted(map(str, Path().glob("d?.*"))))
    assert "holds data" in refusal(f"predict model.npz -o {names}", 2)
    assert "named like data" in refusal(f"fit -k 2 -o {names}", 2)
    assert contents() == before


def test_a_model_never_replaces_parquet_under_another_name(frame):
    for name in "000000_0", "000001_0":
        frame.to_parquet(name)
    assert "named like data" in refusal("fit -k 2 -o 000000_0 000001_0", 2)


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_earlier_predictions_are_replaced(model, output):
    for flags in "--keep a,b,town", "--prefix m_ --missing marginalize", "":
        run(f"predict model.npz -o {output} rows.csv {flags}")


def test_globs_reach_the_command_unexpanded_on_windows(monkeypatch):
    seen = {}
    monkeypatch.setattr(entry, "main", lambda **options: seen.update(options))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    entry.run()
    assert seen["windows_expand_args"] is False
