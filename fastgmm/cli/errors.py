"""From exceptions to messages and exit codes."""

import dis
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from fastgmm.cli.messages import in_flags, printable

# Python exits with 1 after a traceback, and click with 2 for wrong usage.
BAD_INPUT, SYSTEM_FAULT, INTERRUPTED, CLOSED_PIPE = 3, 4, 130, 141


class Failure(click.ClickException):
    """Ends the command with one line on standard error."""

    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


def _is_refusal(error: Exception) -> bool:
    """Say whether a ``raise`` of ours made the error. The same types from elsewhere are bugs."""
    last = error.__traceback__
    assert last is not None
    while last.tb_next is not None:
        last = last.tb_next
    is_ours = last.tb_frame.f_globals.get("__name__", "").startswith("fastgmm.")
    return is_ours and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


@contextmanager
def exit_codes() -> Iterator[None]:
    """Turn what a user can put right into a message, and leave a bug its traceback."""
    try:
        yield
    except KeyboardInterrupt:
        raise Failure("Interrupted.", INTERRUPTED) from None
    except BrokenPipeError:
        # Python flushes standard output as it ends, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(CLOSED_PIPE)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        raise Failure(message, SYSTEM_FAULT) from None
    except MemoryError as error:
        raise Failure(in_flags(str(error)) or "Out of memory.", SYSTEM_FAULT) from None
    except ValueError as error:
        if not _is_refusal(error):
            raise
        raise Failure(in_flags(str(error)), BAD_INPUT) from None
