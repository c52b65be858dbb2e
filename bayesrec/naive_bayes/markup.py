"""Reducing HTML pages to their text."""

import re
from html.parser import HTMLParser

_LOOKS_LIKE_HTML = re.compile(r"</[a-z][a-z0-9]*>|<(?:!doctype|html|body|p|br|div|img)[\s/>]", re.IGNORECASE)
_HIDDEN = ("script", "style")
_WITHIN_WORDS = ("b", "i", "u", "em", "strong", "mark")


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self.hidden = tag in _HIDDEN

    def handle_endtag(self, tag: str) -> None:
        self.hidden = False
        if tag not in _WITHIN_WORDS:
            self.parts.append(" ")

    def handle_data(self, data: str) -> None:
        if not self.hidden:
            self.parts.append(data)


def page_text(page: str) -> str:
    """Return the visible text of an HTML page. Plain text, such as ``a < b``, stays as it is."""
    if not _LOOKS_LIKE_HTML.search(page):
        return page
    reader = _Reader()
    reader.feed(page)
    reader.close()
    return "".join(reader.parts)
