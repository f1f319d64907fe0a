"""The group of commands, and the process's entry point."""

import signal
import sys
from typing import Any

import click

import fastgmm
from fastgmm.cli.errors import exit_codes
from fastgmm.cli.fit import fit
from fastgmm.cli.messages import reporting_trouble
from fastgmm.cli.plot import plot
from fastgmm.cli.predict import predict
from fastgmm.cli.sample import sample
from fastgmm.cli.show import show


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with exit_codes(), reporting_trouble():
            return super().invoke(ctx)


@click.group(
    "fastgmm",
    cls=_Commands,
    commands=[fit, predict, sample, show, plot],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done, 1 a bug, 2 wrong usage, 3 unusable data or model, 4 a missing "
    "file or another fault of the system, 130 interrupted, 141 closed pipe, 143 terminated.",
)
@click.version_option(fastgmm.__version__, message="fastgmm %(version)s")
def main() -> None:
    """Fit Gaussian mixtures to Parquet, CSV and .npy files, and use them."""


def run() -> None:
    """Run the command as a process of its own."""
    # Schedulers stop jobs with SIGTERM, which by default would leave a draft behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A column name that the locale cannot encode must not end a finished job.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # On Windows click would expand globs itself, even quoted ones, and so list hidden files too.
    main(prog_name="fastgmm", windows_expand_args=False)
