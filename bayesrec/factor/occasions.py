"""Occasions: a user's ratings of one UTC day share an effect, and so do those of one sitting within it."""

from typing import NamedTuple, Self

import numpy as np

# The length of each kind of occasion, in seconds. Each divides the one before, so that occasions nest.
PERIODS = {"day": 86_400, "sitting": 900}
_UNDATED = 2**31  # period numbers from here up are each one rating's own
# Sittings are left out unless they can be told both from days and from single ratings' noise.
_LEAST_SITTINGS_PER_DAY, _LEAST_RATINGS_PER_SITTING = 1.2, 2.0


class Occasions(NamedTuple):
    """The sorted keys of the occasions of one kind, and each rating's index among them."""

    keys: np.ndarray
    of_rating: np.ndarray

    @classmethod
    def of(cls, kind: str, users: np.ndarray, times: np.ndarray) -> Self:
        """Group ratings. One with no time has an occasion to itself, which integrates the effect out."""
        keys = occasion_keys(kind, users, times)
        untimed = np.flatnonzero(keys < 0)
        keys[untimed] = (users[untimed].astype(np.int64) << 32) | (_UNDATED + untimed)
        keys, of_rating = np.unique(keys, return_inverse=True)
        return cls(keys, of_rating.astype(np.int32))


def useful_occasions(users: np.ndarray, times: np.ndarray) -> dict[str, Occasions]:
    """Return the ratings' days and, where the times are fine enough to show them, their sittings."""
    days, sittings = (Occasions.of(kind, users, times) for kind in PERIODS)
    if (
        _LEAST_SITTINGS_PER_DAY * len(days.keys)
        <= len(sittings.keys)
        <= len(users) / _LEAST_RATINGS_PER_SITTING
    ):
        return {"day": days, "sitting": sittings}
    return {"day": days}


def occasion_keys(kind: str, users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return an int64 for each user and period, ordered by user; -1 where either is unknown."""
    known = np.isfinite(times) & (users >= 0)
    periods = np.clip(np.floor(np.where(known, times, 0) / PERIODS[kind]) + 2**30, 0, _UNDATED - 1)
    return np.where(known, (users.astype(np.int64) << 32) | periods.astype(np.int64), -1)


def is_dated(keys: np.ndarray) -> np.ndarray:
    """Tell the keys of real occasions from those that stand for one rating with no time."""
    return keys & _UNDATED == 0
