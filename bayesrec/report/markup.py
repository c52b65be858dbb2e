"""Pieces of HTML. Every string is escaped unless it is `Markup`, which only these functions make."""

import base64
import html
import io
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bayesrec.posterior.display import printable

_PICTURE_INCHES = (3.9, 4.1)
_VOID = ("img", "meta")


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """Return an element. In an attribute's name, ``_`` stands for ``-`` and is dropped at the end."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items()
    )
    content = "".join(child if isinstance(child, Markup) else _escaped(child) for child in children)
    return Markup(f"<{name}{listed}>" if name in _VOID else f"<{name}{listed}>{content}</{name}>")


def section(name: str, *parts: Markup) -> Markup:
    """Return a section under a heading."""
    return tag("section", tag("h2", name), *parts)


def note(text: Any) -> Markup:
    """Return a paragraph in small print."""
    return tag("p", text, class_="note")


def number(value: float, digits: int = 3) -> str:
    """Spell a number for a table; a dash if there is none."""
    return "–" if math.isnan(value) else f"{value:,.{digits}f}"


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]], kind: str = "numbers") -> Markup:
    """Return a table that scrolls sideways on a narrow screen."""
    head = tag("thead", tag("tr", *(tag("th", cell, scope="col") for cell in header)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body, class_=kind), class_="scroll")


def facts(lines: Mapping[str, Any]) -> Markup:
    """Return a list of names and values."""
    return tag("dl", *(part for name, text in lines.items() for part in (tag("dt", name), tag("dd", text))))


def picture(plot: Callable[..., Any], *arguments: Any, caption: str, **options: Any) -> Markup:
    """Return one of `plots` as an embedded image, drawn without pyplot."""
    from matplotlib.figure import Figure

    figure, image = Figure(_PICTURE_INCHES, layout="constrained"), io.BytesIO()
    title = plot(*arguments, **options, ax=figure.subplots()).get_title()
    figure.savefig(image, format="png", dpi=200)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return tag("figure", tag("img", src=source, alt=title), tag("figcaption", caption))


def _escaped(value: Any) -> str:
    return html.escape(printable(value))
