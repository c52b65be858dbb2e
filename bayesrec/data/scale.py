"""The values that ratings can take."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.errors import InputError, Keyword

MAX_SEEN_LEVELS = 21
MAX_DECLARED_LEVELS = 101
_TOLERANCE = 1e-6  # as a share of the scale: forgives ratings that were stored as float32


@dataclass(frozen=True)
class Scale:
    """The range of the ratings and, if they are discrete, their levels.

    Attributes
    ----------
    low, high : float
        The ends of the scale.
    levels : tuple of float or None
        The possible ratings in increasing order, or None if ratings are continuous.
    words : tuple of str
        What the input called the levels 1, 2 and so on, if it had words for them.
    """

    low: float
    high: float
    levels: tuple[float, ...] | None
    words: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def infer(cls, values: Any, levels: Any = None, check: bool = True) -> Self:
        """Return the scale of `values`.

        Its levels are the declared `levels`. Failing those, they are the values seen, provided these lie
        on a grid of at most 21 evenly spaced points. Otherwise the scale is continuous.
        """
        values = np.asarray(values, float)
        is_continuous = isinstance(levels, str) and levels == "continuous"
        if levels is not None and not is_continuous:
            words = tuple(level_words(levels))
            declared = _declared_levels(range(1, len(words) + 1) if words else levels)
            scale = cls(declared[0], declared[-1], declared, words)
            scale.check(values if check else [])
            return scale
        if len(values) == 0:
            raise InputError("There are no ratings in it.")
        low, high = float(values.min()), float(values.max())
        if low == high:
            raise InputError(
                f"All ratings are {low:g}, so they tell nothing about taste. Add other ratings, or "
                "declare the scale with ",
                Keyword("levels"),
                ". For clicks or purchases, use ChoiceModel.",
            )
        return cls(low, high, None if is_continuous else seen_levels(values))

    def __str__(self) -> str:
        if self.levels is None:
            return f"continuous from {self.low:g} to {self.high:g}"
        return (
            "levels "
            + ", ".join(f"{level:g}" for level in self.levels)
            + f" for {list(self.words)}" * bool(self.words)
        )

    @property
    def like_threshold(self) -> float:
        """The first rating from three quarters of the way up the scale: 4 on whole or half stars."""
        bar = self.low + 0.75 * (self.high - self.low)
        return next((level for level in self.levels or () if self.reaches(level, bar)), bar)

    def reaches(self, values: Any, bar: float) -> Any:
        """Tell which of `values` are at least `bar`, forgiving rounding."""
        return values >= bar - 1e-9 * (self.high - self.low)

    def checked_threshold(self, like_threshold: float | None) -> float:
        """Return the lowest rating that counts as liked: the one given, or the default."""
        if like_threshold is None:
            return self.like_threshold
        if not isinstance(like_threshold, Real) or not self.low <= like_threshold <= self.high:
            raise InputError(
                f"like_threshold must lie on the scale, {self.low:g} to {self.high:g}, "
                f"not {like_threshold!r}."
            )
        return like_threshold

    def codes(self, values: Any) -> np.ndarray:
        """Return the 0-based int64 position of each of `values` among the levels."""
        if self.levels is None:
            raise InputError(
                f"These ratings are {self}, without levels. Declare some with ", Keyword("levels"), "."
            )
        self.check(values)
        return self._nearest(np.asarray(values, float))

    def check(self, values: Any) -> None:
        """Refuse `values` that are off the levels. A continuous scale accepts any."""
        stray = self.strays(values)
        if len(stray):
            problem = (
                f"The rating {stray[0]:.10g} is not among the {self}. Correct it, or declare every level"
            )
            raise InputError(problem, " with ", Keyword("levels"), " when the training ratings are read.")

    def strays(self, values: Any) -> np.ndarray:
        """Return the distinct `values` that are off the levels, in order of appearance."""
        if self.levels is None:
            return np.empty(0)
        distinct = pd.unique(np.asarray(values, float).ravel())
        gap = np.abs(distinct - np.take(self.levels, self._nearest(distinct)))
        return distinct[~(gap <= _TOLERANCE * (self.high - self.low))]

    def _nearest(self, values: np.ndarray) -> np.ndarray:
        levels = np.asarray(self.levels)
        return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)


def level_words(levels: Any) -> dict[str, int]:
    """Return the number that each of `levels` stands for, from 1, if they are words rather than numbers."""
    words = levels.words if isinstance(levels, Scale) else levels if pd.api.types.is_list_like(levels) else ()
    if not isinstance(words, list | tuple | np.ndarray | pd.Index | pd.Series) or not all(
        isinstance(word, str) for word in words
    ):
        return {}
    if len(words) < 2 or pd.to_numeric(pd.Series(list(words), dtype=object), errors="coerce").notna().all():
        return {}
    return {word.strip().lower(): number for number, word in enumerate(words, 1)}


def _declared_levels(levels: Any) -> tuple[float, ...]:
    usage = f"levels must list two or more finite numbers, such as [1, 2, 3, 4, 5], not {levels!r}."
    if not pd.api.types.is_list_like(levels):
        raise InputError(usage)
    levels = levels if hasattr(levels, "__len__") else list(levels)
    if len(levels) > MAX_DECLARED_LEVELS:
        raise InputError(
            f"{len(levels):,} levels were declared, and the limit is {MAX_DECLARED_LEVELS}. Leave out ",
            Keyword("levels"),
            " to treat the ratings as continuous.",
        )
    try:
        distinct = sorted({float(level) for level in levels})
    except (TypeError, ValueError):
        raise InputError(usage) from None
    if len(distinct) < 2 or not np.isfinite(distinct).all():
        raise InputError(usage)
    return tuple(distinct)


def seen_levels(values: np.ndarray) -> tuple[float, ...] | None:
    """Return the distinct `values` if they lie on a grid of at most 21 evenly spaced points."""
    if len(pd.unique(values[:10_000])) > 10 * MAX_SEEN_LEVELS:  # spares hashing millions of reals
        return None
    seen = np.sort(pd.unique(values)) + 0.0  # -0.0 becomes 0.0
    share = (seen - seen[0]) / (seen[-1] - seen[0])
    for steps in range(1, MAX_SEEN_LEVELS):
        points = np.round(share * steps)
        if np.abs(share - points / steps).max() <= _TOLERANCE / 2:
            return tuple(seen[np.unique(points, return_index=True)[1]].tolist())
    return None
