"""Users' text in plots: never maths or markup, and in a font that has its characters."""

import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from bayesrec.posterior.display import printable

CJK_FAMILIES = (
    "Noto Sans CJK SC",
    "Noto Sans SC",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "SimHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Noto Sans CJK JP",  # the first face of Noto's collection, and all that older matplotlib sees of it
    "Arial Unicode MS",
)


def lettered(texts: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Return `texts` ready to draw, and the options of matplotlib's ``Text`` to draw them with.

    Characters that no font has become boxes here, with one warning rather than matplotlib's one for each.
    """
    from matplotlib import rcParams

    texts, families = [printable(text) for text in texts], list(rcParams["font.family"])
    missing = _lacking(set("".join(texts)), families)
    if missing:
        families += [*_cjk_family(), "DejaVu Sans"]
        missing = _lacking(missing, families)
    if missing:
        warnings.warn(
            "Some characters show as boxes, because no font in use has them. For Chinese, install Noto Sans "
            "CJK (on Debian and Ubuntu: apt install fonts-noto-cjk). For other scripts, add a font to "
            "matplotlib's rcParams['font.family'].",
            skip_file_prefixes=(str(Path(__file__).parents[2]),),
        )
    boxes = dict.fromkeys(map(ord, missing), "□")
    options = {"fontfamily": families, "parse_math": False, "usetex": False}
    return [text.translate(boxes) for text in texts], options


def _lacking(characters: set[str], families: list[str]) -> set[str]:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    for family in families:
        font = get_font(findfont(FontProperties(family=[family])))
        characters = {character for character in characters if not font.get_char_index(ord(character))}
    return characters


def _cjk_family() -> list[str]:
    """Return the first installed of `CJK_FAMILIES`, or nothing."""
    from matplotlib.font_manager import fontManager

    if set(CJK_FAMILIES).isdisjoint(fontManager.get_font_names()):
        _register_new_fonts()
    installed = set(fontManager.get_font_names())
    return [family for family in CJK_FAMILIES if family in installed][:1]


@cache
def _register_new_fonts() -> None:
    """Tell matplotlib of fonts installed since it cached its list, which it never notices by itself."""
    from matplotlib.font_manager import findSystemFonts, fontManager

    for path in sorted(set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}):
        with suppress(OSError, RuntimeError):  # bitmap fonts, which matplotlib skips too
            fontManager.addfont(path)
