"""Cutting text into tokens: words, single Chinese characters, punctuation and symbols."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesrec.errors import InputError
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.streams import branch

type Tokenizer = Callable[[str], Iterable[str]]

_GAP, _IN_WORD, _ALONE = range(3)
_UNSPACED_SCRIPTS = ("THAI", "LAO", "KHMER", "MYANMAR")


class Tokens(NamedTuple):
    """The tokens of many texts: text t is ``words[codes[bounds[t] : bounds[t + 1]]]``."""

    words: list[str]
    codes: np.ndarray
    bounds: np.ndarray


def tokenize(text: str) -> list[str]:
    """Cut `text` into words, single Chinese characters, punctuation and symbols.

    Case and full-width forms are folded. A word is a run of letters and digits; in Chinese, Japanese,
    Korean, Thai, Lao, Khmer and Burmese each character is a token.

    Examples
    --------
    >>> tokenize("ＵＳＢ3 线，很好!")
    ['usb3', '线', ',', '很', '好', '!']
    """
    if not isinstance(text, str):
        raise InputError(f"tokenize takes one string, not {text!r:.80}.")
    tokens = tokenize_all([text])
    return [tokens.words[code] for code in tokens.codes]


def as_texts(texts: Any) -> list[str]:
    """Return one string or a column of them as a list. A missing value is an empty text."""
    if isinstance(texts, str):
        return [texts]
    if getattr(texts, "ndim", 1) == 2 and texts.shape[1] == 1:
        texts = np.asarray(texts, object)[:, 0]
    if isinstance(texts, bytes | dict | set) or not isinstance(texts, Iterable) or hasattr(texts, "columns"):
        raise InputError(f"Texts must be a list or one column of strings, not a {type(texts).__name__}.")
    listed = texts.tolist() if hasattr(texts, "tolist") else list(texts)
    for row, text in enumerate(listed):
        if not isinstance(text, str):
            if pd.isna(text) is not True:
                raise InputError(f"Text {row} is {text!r:.80}, not a string. Decode or convert it first.")
            listed[row] = ""
    return listed


def tokenize_all(texts: Sequence[str], tokenizer: Tokenizer | None = None) -> Tokens:
    """Tokenise `texts` in one compiled pass, or one by one with the caller's own `tokenizer`."""
    if tokenizer is not None:
        return _apply(tokenizer, texts)
    lowered = [unicodedata.normalize("NFC", text).casefold() for text in texts]
    points = np.frombuffer("".join(lowered).encode("utf-32-le", "surrogatepass"), np.uint32)
    folds, roles = _character_tables(points)
    hashes, spans = np.empty(len(points), np.uint64), np.empty((len(points), 2), np.int64)
    bounds = _scan(points, _bounds(lowered), folds, roles, hashes, spans)
    codes, distinct = pd.factorize(hashes[: bounds[-1]])
    folded = folds[points].tobytes().decode("utf-32-le")
    words = [folded[start:stop] for start, stop in spans[an_occurrence(codes, len(distinct))].tolist()]
    return Tokens(words, codes, bounds)


def an_occurrence(codes: np.ndarray, n_codes: int) -> np.ndarray:
    """Return a position (n_codes,) at which each code occurs."""
    positions = np.empty(n_codes, np.int64)
    positions[codes] = np.arange(len(codes))
    return positions


def _bounds(pieces: Sequence[Any]) -> np.ndarray:
    return np.r_[0, np.fromiter(map(len, pieces), np.int64, len(pieces)).cumsum()]


def _apply(tokenizer: Tokenizer, texts: Sequence[str]) -> Tokens:
    pieces: list[list[Any]] = []
    for text in texts:
        result = tokenizer(text)
        tokens = list(result) if isinstance(result, Iterable) and not isinstance(result, str) else [None]
        if not all(isinstance(token, str) for token in tokens):
            raise InputError(f"A tokenizer must return a list of strings, not {result!r:.80}.")
        pieces.append(tokens)
    seen: dict[str, int] = {}
    codes = [seen.setdefault(token, len(seen)) for tokens in pieces for token in tokens]
    return Tokens(list(seen), np.array(codes, np.int64), _bounds(pieces))


def _character_tables(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the folded form and the role of each character in `points`, indexed by code point."""
    folds = np.zeros(int(points.max(initial=0)) + 1, np.uint32)
    roles = np.zeros(len(folds), np.uint8)
    roles[points] = 1
    for point in np.flatnonzero(roles).tolist():
        folds[point], roles[point] = _describe(point)
    return folds, roles


@cache
def _describe(point: int) -> tuple[int, int]:
    plain = unicodedata.normalize("NFKC", chr(point)).casefold()
    character = plain if len(plain) == 1 else chr(point)
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category[0] == "Z" or category in ("Cc", "Cf", "Cs") or name.startswith("VARIATION SELECTOR"):
        return ord(" "), _GAP
    unspaced = unicodedata.east_asian_width(character) == "W" or name.startswith(_UNSPACED_SCRIPTS)
    return ord(character), _IN_WORD if category[0] in "LMN" and not unspaced else _ALONE


@kernel
def _scan(
    points: np.ndarray,
    text_bounds: np.ndarray,
    folds: np.ndarray,
    roles: np.ndarray,
    hashes: np.ndarray,
    spans: np.ndarray,
) -> np.ndarray:
    """Fill in each token's hash and span, and return where each text's tokens start."""
    bounds = np.zeros_like(text_bounds)
    n_tokens = 0
    for text in range(len(text_bounds) - 1):
        previous = _GAP
        for position in range(text_bounds[text], text_bounds[text + 1]):
            role = roles[points[position]]
            if role != _GAP:
                if role == _ALONE or previous != _IN_WORD:
                    hashes[n_tokens], spans[n_tokens, 0] = 0, position
                    n_tokens += 1
                hashes[n_tokens - 1] = branch(hashes[n_tokens - 1], folds[points[position]])
                spans[n_tokens - 1, 1] = position + 1
            previous = role
        bounds[text + 1] = n_tokens
    return bounds
