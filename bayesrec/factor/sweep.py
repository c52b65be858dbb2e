"""One Gibbs sweep: the likelihood's step, then each term's. Fitting and updating both use it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from hashlib import blake2b
from itertools import pairwise
from operator import call
from typing import Any

import numpy as np

from bayesrec.factor.design import Design, Side
from bayesrec.runtime.streams import generator
from bayesrec.runtime.thread_pool import ThreadPool

_RELAXATION = -0.6  # gave the most effective draws of predictions on MovieLens
_SETTLING_SWEEPS = 10  # overrelaxation overshoots from a poor start

type Arrays = dict[str, np.ndarray]


class Step:
    """One part of the model in one chain: its state, and how a sweep redraws it.

    Attributes
    ----------
    state : dict of arrays
        All that a checkpoint needs, under names that start with the part's. They are updated in place.
    unsaved : tuple of str
        The arrays that a fit keeps no draws of.
    by_id : dict
        For each array that has a row per user or item with ratings, that side of the design.
    """

    unsaved: tuple[str, ...] = ()

    def __init__(self, chain: "Chain", **state: np.ndarray) -> None:
        self.chain, self.state = chain, state
        self.by_id: dict[str, Side] = {}

    def add_scores(self, first: int, last: int, sign: float, values: np.ndarray) -> None:
        """Add `sign` times this term's share to the `values` of the ratings by users `first` to `last`."""
        raise NotImplementedError

    def prior_draws(self) -> list[Callable[[], None]]:
        """Return draws that read only this part's own state. They run beside the likelihood's step."""
        return []

    def draw(self) -> None:
        """Redraw the state given everything else, and keep ``chain.scores`` up to date."""

    def refresh(self) -> None:
        """Recompute whatever is derived from the state, which was set from outside."""

    def redrawn(self) -> Arrays:
        """Return what an update hands to the part's `folded_in`: by default, copies of the free rows."""
        copies = self.chain.design.n_copies
        return {
            name: self.state[name].reshape(len(side.codes), copies, -1)[: side.n_free].copy()
            for name, side in self.by_id.items()
        }


class Chain:
    """A Markov chain over a likelihood and terms, the embeddings last.

    The randomness of sweep n depends on the seed, the path and n alone.

    Attributes
    ----------
    draws : int array, or None
        In an update, the stored draw that each copy in the design is conditional on.
    scores : float32 array (ratings,)
        The sum of the terms.
    latent : float32 array (ratings,)
        Normal around `scores`. The likelihood's step draws them, and the terms are regressions on them.
    roots : float32 array (users,)
        The inverse sd of each user's noise around `scores`.
    """

    def __init__(
        self,
        design: Design,
        parts: Sequence[Any],
        seed: int,
        path: tuple[int, ...],
        pool: ThreadPool | None = None,
        draws: np.ndarray | None = None,
    ) -> None:
        self.design, self.pool, self.draws = design, pool or ThreadPool(), draws
        self.random, self.sweeps = generator(seed, *path), 0
        self._base = self._key = int(self.random.integers(2**63))
        n_users = len(design.starts) - 1
        self.scores, self.latent, self.roots = design.padded(), design.padded(), np.ones(n_users, np.float32)
        self.by_users = self.shares(design.starts + 8 * np.arange(n_users + 1))  # a user costs eight ratings
        n_free = design.users.n_free * design.n_copies
        self.by_free_users = [(first, min(last, n_free)) for first, last in self.by_users if first < n_free]
        self.steps: list[Any] = [part.step(self) if self.learns else part.update_step(self) for part in parts]
        self.likelihood, *self.others, self.embeddings = self.steps

    @property
    def learns(self) -> bool:
        """Whether what all users share is drawn too, as it is in a fit and not in an update."""
        return self.draws is None

    @property
    def relaxation(self) -> float:
        """The correlation between successive draws of a Gaussian conditional (Adler, 1981)."""
        return _RELAXATION if self.learns and self.sweeps >= _SETTLING_SWEEPS else 0.0

    @property
    def state(self) -> Arrays:
        """Every part's arrays."""
        return {name: array for step in self.steps for name, array in step.state.items()}

    def restore(self, state: Arrays) -> None:
        """Move to `state`."""
        for name, array in self.state.items():
            array[...] = state[name].reshape(array.shape)
        for step in self.steps:
            step.refresh()

    def key(self, name: str) -> np.uint64:
        """Return the key of the random stream that has this `name` in this sweep."""
        return np.uint64(self._key ^ _named(name))

    def sweep(self) -> None:
        """Draw every part of the model once."""
        self._key = _hashed(f"{self._base} {self.sweeps}")
        priors = [draw for step in self.steps for draw in step.prior_draws()] if self.learns else []
        tasks = [*priors, *(partial(self._rescore, *users) for users in self.by_users)]
        self.pool.run(call, [(task,) for task in tasks])
        for step in self.steps:
            step.draw()
        self.sweeps += 1

    def _rescore(self, first: int, last: int) -> None:
        self.embeddings.set_scores(first, last)
        for step in self.others:
            step.add_scores(first, last, 1.0, self.scores)
        self.likelihood.draw_users(first, last)

    def shares(self, work: np.ndarray) -> list[tuple[int, int]]:
        """Cut tasks into ranges for threads to take in turn, given their cumulative `work` in ratings."""
        # Waking a thread costs about 5,000 ratings. Shares shrink, so that threads finish close together.
        n_threads = max(1, min(self.pool.size, int(work[-1]) // 5_000))
        rounds = min(1 + int(work[-1]) // (60_000 * n_threads), 12) if n_threads > 1 else 1
        ends = np.arange(rounds, 0, -1).repeat(n_threads).cumsum()
        inner = np.searchsorted(work, work[-1] * ends[:-1] / ends[-1])
        return list(pairwise([0, *inner.tolist(), len(work) - 1]))


def _hashed(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


_named = cache(_hashed)
