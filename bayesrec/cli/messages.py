"""What goes to standard error: notes, warnings and errors, each on one plain line."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bayesrec.errors import ConvergenceWarning, DataWarning, InputError

_SWITCHES = {"header=True": "--header", "header=False": "--no-header", "time=False": "--no-times"}
_COLUMNS = ("user", "item", "rating", "time", "title", "id", "text", "label", "event")
_OPTIONS = (
    *("levels", "missing", "duplicates", "layout", "encoding", "item_features", "user_features"),
    *("rank", "penalty", "draws", "tune", "thin", "chains", "test_size"),
)
_FLAGS = {name: f"--{name}-column" for name in _COLUMNS} | {
    name: f"--{name.replace('_', '-')}" for name in _OPTIONS
}
# Only after a space or a bracket, which leaves quoted values and paths alone.
_KEYWORD = re.compile(rf"(?<![^ (])(?:({'|'.join(_SWITCHES)})|({'|'.join(_FLAGS)})=(?=([^\s.,])?))")


def note(message: object) -> None:
    """Write one line to standard error."""
    from bayesrec.posterior.display import printable

    if sys.stderr is not None:
        print(printable(message), file=sys.stderr, flush=True)


def with_flags(message: object) -> str:
    """Respell the Python keywords that a message recommends as the options that set them."""
    return _KEYWORD.sub(
        lambda found: _SWITCHES[found[1]] if found[1] else _FLAGS[found[2]] + " " * bool(found[3]),
        str(message),
    )


@contextmanager
def plain_messages(*, flags: bool) -> Iterator[None]:
    """Show warnings as single lines. With `flags`, they and errors name options rather than keywords."""
    respell = with_flags if flags else str

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        note(f"Warning: {respell(message)}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        for category in (ConvergenceWarning, DataWarning):
            warnings.simplefilter("always", category)
        try:
            yield
        except InputError as error:
            raise InputError(respell(error)) from error
