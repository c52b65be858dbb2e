"""What goes to standard error: notes, warnings and errors, each on one plain line."""

import logging
import shlex
import sys
import warnings
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from bayesrec.errors import ConvergenceWarning, DataWarning, InputError, Keyword, Message


def note(message: object) -> None:
    """Write one line to standard error."""
    from bayesrec.posterior.display import printable

    if sys.stderr is not None:
        print(printable(message), file=sys.stderr, flush=True)


def as_option(keyword: Keyword, options: Container[str]) -> str:
    """Spell `keyword` as the one of a command's `options` that sets it, if there is one."""
    name, value = keyword
    if name == "time" and value is False and "no_times" in options:
        return "--no-times"
    if f"{name}_column" in options:
        name = f"{name}_column"
    elif name not in options:
        return str(keyword)
    elif isinstance(value, bool):
        name, value = name if value else f"no_{name}", None
    flag = f"--{name.replace('_', '-')}"
    values = value if isinstance(value, list) else [value]
    texts = [",".join(map(str, values))] if name == "levels" else map(str, values)  # others are repeated
    return flag if value is None else " ".join(f"{flag} {shlex.quote(text)}" for text in texts)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def plain_messages(options: Container[str] = ()) -> Iterator[None]:
    """Show what was read, and warnings, as single lines. Messages name the `options`, not keywords."""
    spell = partial(as_option, options=options)

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        note(f"Warning: {Message(message).spelled(spell)}")

    logger, handler = logging.getLogger("bayesrec"), _Notes()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    with warnings.catch_warnings():
        warnings.showwarning = show
        for category in (ConvergenceWarning, DataWarning):
            warnings.simplefilter("always", category)
        try:
            yield
        except InputError as error:
            raise InputError(error.spelled(spell)) from error
        finally:
            logger.removeHandler(handler)
