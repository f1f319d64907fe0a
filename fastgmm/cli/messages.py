"""The library's messages, as they suit a terminal."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import click

_FLAGS = {
    "columns": "--columns",
    "covariance_type": "--family",
    "decimal": "--decimal",
    "device": "--device",
    "encoding": "--encoding",
    "exclude": "--exclude",
    "missing": "--missing",
    "prefix": "--prefix",
    "reg_covar": "--reg-covar",
    "separator": "--separator",
    "skip_rows": "--skip-rows",
}
_PHRASES = {
    "header=True": "--header",
    "header=False": "--no-header",
    "sample_weight": "--weights",
    "reg_covar": "--reg-covar",
    "X": "the input",
}
# Quoted text comes first, to be passed over: it is the user's own, such as a column named 'X'.
_PYTHON_TERM = re.compile(
    rf"""(?<![\w=])(?:'[^']*'|"[^"]*")"""
    rf"|(?<![^\s(])(?:(?P<name>{'|'.join(_FLAGS)})=(?P<value>'[^']*'|-?\d+)?(?![\w/])"
    rf"|(?P<phrase>{'|'.join(_PHRASES)})(?=[.,]?(?:\s|$)))"
)


def _translate(term: re.Match[str]) -> str:
    if term["name"]:
        value = re.sub(r"^'([\w-]+)'$", r"\1", term["value"] or "")
        return f"{_FLAGS[term['name']]} {value}".rstrip()
    return _PHRASES.get(term["phrase"], term[0])


def in_flags(message: str) -> str:
    """Return a message in one line, with flags in place of the Python API's arguments."""
    return _PYTHON_TERM.sub(_translate, " ".join(message.strip().split("\n")))


def printable(text: str) -> str:
    """Spell out control characters, by which a file's text could steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def tell(message: str) -> None:
    """Write a line to standard error."""
    click.echo(printable(message), err=True)


class _TroubleLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `fit` lists these columns in its summary, and the other commands use the model's.
        if not (message := record.getMessage()).startswith("Left out of the features"):
            tell(f"trouble: {in_flags(message)}")


@contextmanager
def reporting_trouble() -> Iterator[None]:
    """Show warnings and the library's log as short lines on standard error."""
    logger, handler = logging.getLogger("fastgmm"), _TroubleLog()
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: tell(f"trouble: {in_flags(str(message))}")
            yield
    finally:
        logger.removeHandler(handler)
