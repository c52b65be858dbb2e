"""What bayesrec raises and warns about."""

from collections.abc import Callable
from typing import NamedTuple


class Keyword(NamedTuple):
    """A parameter that a message names, and the value that it quotes or suggests, if any."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is None else f"{self.name}={self.value!r}"


class Message(Exception):
    """A message whose arguments are its parts: text, and keywords that each interface spells its own way.

    Examples
    --------
    >>> str(InputError("Pass ", Keyword("missing", 99), " or ", Keyword("levels"), "."))
    'Pass missing=99 or levels=.'
    """

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters that the message names."""
        return [part.name for part in self.args if isinstance(part, Keyword)]

    def spelled(self, spell: Callable[[Keyword], str]) -> str:
        """Return the message, with its keywords as `spell` writes them."""
        return "".join(spell(part) if isinstance(part, Keyword) else str(part) for part in self.args)

    def __str__(self) -> str:
        return self.spelled(str)


class InputError(Message, ValueError):
    """Data, a file or a setting that can't be used. The message names the cause and the way out."""


class ConvergenceWarning(Message, UserWarning):
    """The chains disagree or hold too few effective draws, so intervals may be off."""


class DataWarning(Message, UserWarning):
    """Some of the input was left out, such as blank or repeated ratings. The message says how much."""
