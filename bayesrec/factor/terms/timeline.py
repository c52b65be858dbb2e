"""Users' days (in UTC) and the sessions within them, and stored draws of their effects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesrec.factor.design import Design
from bayesrec.factor.draws import Patched, gathered

DAY, SESSION, MONTH = 86_400, 900, 30  # the first two in seconds, the last in days
UNDATED = 2**31  # period numbers from here up each belong to one rating without a time
PERIOD = 2**32 - 1  # the bits of a key that hold its period


def period_keys(seconds: int, users: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Return an int64 for each user and period, ordered by user; -1 where either is unknown."""
    times = np.full(len(users), np.nan) if times is None else times
    known = np.isfinite(times) & (users >= 0)
    periods = np.clip(np.floor(np.where(known, times, 0) / seconds) + 2**30, 0, UNDATED - 1)
    return np.where(known, (users.astype(np.int64) << 32) | periods.astype(np.int64), -1)


class Timeline(NamedTuple):
    """A design's ratings by user, day and session. One with no time has a last day to itself.

    Attributes
    ----------
    session_of : int32 array (ratings,)
    counts : float32 array (sessions,)
        The weight of each session's ratings.
    sessions : int64 array (days + 1,)
        Day d has the sessions ``sessions[d]:sessions[d + 1]``.
    days : int64 array (users + 1,)
        Likewise for users' days.
    elapsed : float32 array (days,)
        Months since the user's previous day.
    session_keys, day_keys : int64 arrays
        From `period_keys`, with the fit's codes of users.
    """

    session_of: np.ndarray
    counts: np.ndarray
    sessions: np.ndarray
    days: np.ndarray
    elapsed: np.ndarray
    session_keys: np.ndarray
    day_keys: np.ndarray

    @classmethod
    def of(cls, design: Design, seconds: int) -> Self:
        """Return the timeline whose sessions are so many `seconds` long. A design remembers its last one."""
        if design.memo.get("timeline", (None,))[0] != seconds:
            design.memo["timeline"] = seconds, cls._built(design, seconds)
        return design.memo["timeline"][1]

    @classmethod
    def _built(cls, design: Design, seconds: int) -> Self:
        session_of, parts, n_sessions = np.empty(len(design), np.int32), [], 0
        for span, users in design.blocks():
            rows, times = design.rows[span], design.ratings.times
            keys = period_keys(seconds, users, None if times is None else times[rows])
            undated = np.flatnonzero(keys < 0)
            keys[undated] = (users[undated].astype(np.int64) << 32) | (
                UNDATED + rows[undated].astype(np.int64)
            )
            keys, numbers = np.unique(keys, return_inverse=True)
            parts.append(
                (
                    keys,
                    np.bincount(numbers, design.weights[span] if len(design.weights) else None).astype(
                        np.float32
                    ),
                )
            )
            session_of[span], n_sessions = numbers + n_sessions, n_sessions + len(keys)
        keys, counts = map(np.concatenate, zip(*parts, strict=True))
        users, periods = keys >> 32, keys & PERIOD
        dates = np.where(periods < UNDATED, (periods - 2**30) // (DAY // seconds) + 2**30, periods)
        firsts = np.flatnonzero(np.diff((users << 32) | dates, prepend=-1))
        follows = (np.diff(users[firsts], prepend=-1) == 0) & (dates[firsts] < UNDATED)
        owners = design.users.codes[users // design.n_copies] << 32
        return cls(
            session_of,
            counts,
            np.append(firsts, len(keys)),
            np.searchsorted(users[firsts], np.arange(len(design.starts))),
            (follows * np.diff(dates[firsts], prepend=0) / MONTH).astype(np.float32),
            owners | periods,
            (owners | dates)[firsts],
        )

    def copies(self, n_copies: int, of_sessions: bool) -> np.ndarray:
        """Return the copy in the design that each day, or each session, belongs to."""
        starts = self.sessions[self.days] if of_sessions else self.days
        return (np.arange(len(starts) - 1) % n_copies).repeat(np.diff(starts))


@dataclass(frozen=True)
class Layer:
    """Draws of `effects` (draws, keys, 1) for the `keys` of `period_keys`, and of their `sd` (draws,)."""

    effects: Patched
    keys: np.ndarray
    sd: np.ndarray

    @cached_property
    def _dated(self) -> tuple[np.ndarray, np.ndarray]:
        """The dated keys in order, between two that match no user, and their codes."""
        codes = np.flatnonzero(self.keys & UNDATED == 0)
        codes = codes[np.argsort(self.keys[codes], kind="stable")]
        return np.r_[-(2**62), self.keys[codes], 2**63 - 1], np.r_[-1, codes, -1]

    def around(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes (2, keys) of the user's last key up to each and first after it, and how far.

        Where there is none, the code is -1 and the distance infinite.
        """
        ordered, codes = self._dated
        places = np.searchsorted(ordered, keys, "right") - np.array([[1], [0]])
        own = ordered[places] >> 32 == keys >> 32
        return np.where(own, codes[places], -1), np.where(own, np.abs(ordered[places] - keys), np.inf)

    def codes_of(self, keys: np.ndarray) -> np.ndarray:
        """Return the code of each key, or -1."""
        codes, distances = self.around(keys)
        return np.where(distances[0] == 0, codes[0], -1)

    def take(self, codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return effects (codes, draws), which are 0 for a code of -1."""
        distinct, inverse = np.unique(codes, return_inverse=True)
        return np.ascontiguousarray(gathered(self.effects.sources(distinct, draws))[:, :, 0].T)[inverse]

    def with_effects(self, keys: np.ndarray, effects: np.ndarray) -> Self:
        """Return these draws with the dated ones among `keys` set to `effects` (draws, keys, 1)."""
        dated = keys & UNDATED == 0
        keys, codes = keys[dated], self.codes_of(keys[dated])
        new = codes < 0
        codes[new] = len(self.keys) + np.arange(new.sum())
        return replace(
            self,
            effects=self.effects.with_rows(codes, effects[:, dated]),
            keys=np.append(self.keys, keys[new]),
        )

    def of_rows(self, rows: np.ndarray, keys: np.ndarray) -> Self:
        """Return only some `rows` (sorted), under new `keys`."""
        return replace(self, effects=self.effects.of_rows(rows, keys >> 32), keys=keys)
