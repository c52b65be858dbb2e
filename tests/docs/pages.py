"""The manual's pages, and the examples on them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, languages):
    """Return the page's fenced blocks in `languages`, a regex, padded to keep their line numbers."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(rf"^```(?:{languages})\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def run_python(page):
    """Run the page's Python blocks from top to bottom, and return the names that they define."""
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)
    return names


def table_rows(page, header):
    """Return the cells below the table header that starts with `header`, by each row's first cell."""
    table = page.read_text(encoding="utf-8").split(f"\n{header}")[1].split("\n\n")[0]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]
    return {name: cells for name, *cells in rows}
