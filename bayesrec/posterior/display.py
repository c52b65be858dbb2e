"""How models and fits print, in a terminal and in a notebook."""

import html
import re

_CONTROL_CODES = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Spell out the control codes in users' text, so that they can't act on a terminal or a page."""
    return _CONTROL_CODES.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


class Described:
    """Prints its class name above the lines of `describe`."""

    def describe(self) -> dict[str, str]:
        """Return a label and a text for each line."""
        raise NotImplementedError

    def __repr__(self) -> str:
        lines = self.describe()
        width = max(map(len, lines), default=0)
        rows = (f"  {label:<{width}}  {printable(text)}" for label, text in lines.items())
        return "\n".join([type(self).__name__, *rows])

    def _repr_html_(self) -> str:
        cell = 'style="text-align:left"'
        rows = "".join(
            f"<tr><th {cell}>{html.escape(label)}</th><td {cell}>{html.escape(printable(text))}</td></tr>"
            for label, text in self.describe().items()
        )
        return f"<table><caption {cell}><b>{type(self).__name__}</b></caption>{rows}</table>"
