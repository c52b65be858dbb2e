"""What bayesrec raises and warns about."""

from collections.abc import Callable, Iterator
from typing import NamedTuple


class Keyword(NamedTuple):
    """A parameter that a message names, and the value that it quotes or suggests, if any."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is None else f"{self.name}={self.value!r}"


class Message(Exception):
    """A message whose arguments are its parts: text, and keywords that each interface spells its own way.

    A part may also be a tuple of parts, or another message.

    Examples
    --------
    >>> str(InputError("Pass ", Keyword("missing", 99), " or ", Keyword("levels"), "."))
    'Pass missing=99 or levels=.'
    """

    def __init__(self, *parts: object) -> None:
        super().__init__(*_flattened(parts))

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters that the message names."""
        return [part.name for part in self.args if isinstance(part, Keyword)]

    def spelled(self, spell: Callable[[Keyword], str]) -> str:
        """Return the message, with its keywords as `spell` writes them."""
        return "".join(spell(part) if isinstance(part, Keyword) else str(part) for part in self.args)

    def __str__(self) -> str:
        return self.spelled(str)


def _flattened(parts: tuple) -> Iterator[object]:
    for part in parts:
        if isinstance(part, Message) or type(part) is tuple:
            yield from _flattened(part.args if isinstance(part, Message) else part)
        else:
            yield part


class InputError(Message, ValueError):
    """Data, a file or a setting that can't be used. The message names the cause and the way out."""


class ConvergenceWarning(Message, UserWarning):
    """The chains disagree or hold too few effective draws, so intervals may be off."""


class DataWarning(Message, UserWarning):
    """Some of the input was left out, such as blank or repeated ratings. The message says how much."""
