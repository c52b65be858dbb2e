"""Judging whether a column's values are ratings on one scale."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.scale import MAX_SEEN_LEVELS, Scale, seen_levels
from bayesrec.errors import InputError

_USUAL_TOPS = (5, 10, 100)
_ENOUGH = 20  # ratings, to show where a scale ends


def checked_scale(
    values: np.ndarray,
    cells: pd.Series,
    levels: Any,
    missing: list[Any],
    error: Callable[..., InputError],
    is_named: bool,
) -> Scale:
    """Return the scale of `values`, which `to_numbers` made of `cells`, or refuse them if they are doubtful.

    `levels` settles every doubt, and a column that `is_named` may look like counts. `error` takes a problem,
    its position in `values` and the ways out.
    """
    seen, counts = np.unique(values, return_counts=True)
    seen, counts = seen[~np.isnan(seen)], counts[~np.isnan(seen)]
    if (unread := np.isinf(seen)).any():
        words = pd.unique(cells[np.isinf(values)].astype(str).str.strip())
        row, problem = np.isinf(values).argmax(), f"the rating {words[0][:40]!r} is not a finite number."
        if unread.all() and levels is None and len(words) <= MAX_SEEN_LEVELS:
            raise error(
                f"{problem} If ratings are words, list them all from worst to best, as in",
                row,
                levels=sorted(words),
            )
        raise error(
            f"{problem} Correct it or, if it means unrated, pass",
            row,
            missing=_one_or_all([*missing, words[0]]),
        )
    try:
        scale = levels if isinstance(levels, Scale) else Scale.infer(seen, levels, check=False)
    except InputError as refusal:
        raise error(refusal, None) from None
    if levels is not None:
        odd, problem = scale.strays(seen), f"is not among the {scale}"
        wider = np.union1d(scale.levels or (), odd)
        ways: dict[str, Any] = (
            {"levels": _plain(wider)} if scale.levels and len(wider) <= MAX_SEEN_LEVELS else {}
        )
    elif (
        looks_like_counts(seen, counts) or ((seen > 100).sum() > 3 and not (seen % 1).any()) or seen[0] > 1000
    ):
        if is_named:
            return scale
        problem = (
            f"values from {seen[0]:.10g} to {seen[-1]:.10g} look like counts, ids or times, not ratings. "
            "Counts are for the choice model (ChoiceModel). Or name the column of ratings, or pass"
        )
        raise error(problem, (values == seen[-1]).argmax(), levels="continuous")
    else:
        odd, problem = _codes(seen, counts)
        can_list = len(seen) <= MAX_SEEN_LEVELS + len(odd)
        ways = {"levels": _plain(seen) if can_list else "continuous"}
    if len(odd):
        problem = f"the rating {odd[0]:.10g} {problem}. Correct it, or say what it is with"
        raise error(
            problem, (values == odd[0]).argmax(), missing=_one_or_all(missing + _plain(odd[:10])), **ways
        )
    return scale


def looks_like_counts(seen: np.ndarray, counts: np.ndarray) -> bool:
    """Tell whether the distinct values `seen`, `counts` times each, are whole numbers with a long tail."""
    median = seen[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
    has_tail = (seen > max(10, 3 * median)).sum() > 3 and seen @ counts > 1.3 * median * counts.sum()
    has_tail |= seen[0] == 1 and counts[0] > counts.sum() / 3 and (seen > 5).sum() > 2 and seen[-1] > 10
    could_be_percent = seen[-1] <= 100 and median > 5
    return bool(has_tail and seen[0] >= 0 and not could_be_percent and not (seen % 1).any())


def _codes(seen: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the values that look like codes or slips rather than ratings, and why."""
    n = counts.sum()
    for cut in range(max(2, len(seen) - 10), len(seen)):  # a gap below the highest few
        top, gap, span = seen[cut - 1], seen[cut] - seen[cut - 1], seen[cut - 1] - seen[0]
        is_far = seen[cut] > max(10, top + max(span, top)) and (top <= 10 or n >= _ENOUGH)
        is_filled = 5 <= cut <= min(MAX_SEEN_LEVELS, n / 3)  # so that a level is not skipped by chance
        skips = (
            is_filled
            and gap >= 2 * np.diff(seen[:cut]).max()
            and (gap >= span or seen[-1] not in _USUAL_TOPS)
        )
        is_rare = is_filled and top in _USUAL_TOPS and counts[cut:].sum() < counts[cut - 1] / 100
        if (is_far or skips or is_rare) and (len(seen) - cut <= 3 or counts[cut:].sum() <= n / 20):
            return seen[cut:], f"is above the others, which go from {seen[0]:g} to {top:g}"
    if len(seen) > 3 and seen[0] < 0 and seen[0] % 1 == 0:
        is_only_negative = seen[1] >= 0 and seen[-1] > 2 and (seen[1] > 0 or n >= _ENOUGH)
        if is_only_negative or seen[1] - seen[0] > max(seen[-1] - seen[1], 10):
            return seen[:1], f"is below the others, which go from {seen[1]:g} to {seen[-1]:g}"
    if seen[0] == 0 and seen[-1] > 2:
        stands_out = counts[0] > n / 4 and counts[0] - counts[1] > 2 * np.sqrt(counts[:2].sum())  # 2 sd
        if counts[0] > max(3, 2 * n / 3) or (len(seen) > 3 and (counts[0] > n / 2 or stands_out)):
            return seen[:1], f"makes up {counts[0] / n:.0%} of all ratings"
    is_common = counts > max(1, n / 1000)
    if is_common.sum() > 1 and counts[is_common].sum() >= 0.95 * n and seen_levels(common := seen[is_common]):
        off = [value for value in seen[~is_common][:100] if not seen_levels(np.append(common, value))]
        return np.array(off), "lies between the levels of the others"
    return seen[:0], ""


def _plain(values: np.ndarray) -> list[float]:
    return [int(value) if value.is_integer() else value for value in values.tolist()]


def _one_or_all(values: list[Any]) -> Any:
    return values if values[1:] else values[0]
