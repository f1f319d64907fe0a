"""``fastgmm show``."""

from pathlib import Path

import click

import fastgmm
from fastgmm.cli import options


@click.command()
@options.model
@options.as_json
def show(model_path: Path, as_json: bool) -> None:
    """Print a model's weights, means and spreads."""
    from fastgmm.cli.summary import describe, print_summary

    print_summary(describe(fastgmm.load(model_path)), as_json)
