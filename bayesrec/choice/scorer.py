"""The choice model's draws of scores, as lists need them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesrec.choice.histories import Histories
from bayesrec.choice.predictor import Predictor
from bayesrec.choice.probabilities import Probabilities
from bayesrec.data.events import Events
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import POLICIES, Request, nth_largest
from bayesrec.ranking.recommender import Recommender
from bayesrec.ranking.scorer import ALL_DRAWS, Block, Grid
from bayesrec.ranking.seen import Seen

_RIVALS = 512  # beyond so many likelier items, one hardly ever overtakes a listed item in a draw


def likeliest(chances: np.ndarray, eligible: np.ndarray, n: int) -> np.ndarray:
    """Return the mask of each row's `n` likeliest `eligible` items, and of their equals."""
    chances = np.where(eligible, chances, -1)
    return eligible & (chances >= nth_largest(chances, n))


def _rivals(request: Request, block: Block) -> np.ndarray:
    return request.fit.shortlist(block, request.n, 1.0)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ChoiceScorer(Recommender):
    """Probabilities of picks for the users of `events`.

    Attributes
    ----------
    events : Events
    predictor : Predictor
    visiting : bool
        Whether `events` are a visitor's, and not those that were counted.
    """

    policies = {name: policy._replace(rivals=_rivals) for name, policy in POLICIES.items()}  # noqa: RUF012
    axis_name = "Probability of a pick"

    events: Events
    predictor: Predictor
    visiting: bool = False

    @property
    def repeats(self) -> bool:
        """Whether a user may pick an item again, so that lists hold seen items."""
        return self.predictor.plan.repeats

    @property
    def grid_cells(self) -> int:  # type: ignore[override]
        """Users x items ranked at a time: as many as are scored at a time."""
        return self.predictor.batch_users * len(self.events.items)

    @cached_property
    def seen(self) -> Seen:
        """The ids, and the items of all of each user's events."""
        events = self.events
        starts = np.searchsorted(events.user_codes, np.arange(len(events.users) + 1, dtype=np.int32))
        known_users = np.append(np.diff(starts) > 0, False)  # unknown users look at entry 0, even of none
        known_items = self.predictor.counts.states["popularity"]["no events"] == 0
        return Seen(
            events.users,
            events.items,
            starts,
            events.item_codes,
            known_users[: max(len(events.users), 1)],
            known_items,
        )

    @cached_property
    def histories(self) -> Histories:
        """Each user's events that count in favour."""
        histories = self.predictor.plan.histories(self.events, self.predictor.now)
        return replace(histories, users=np.full(len(histories), -1)) if self.visiting else histories

    def refused(self, user: int) -> np.ndarray:
        """Return the items that a user turned down; without repeats, all that they saw and did not keep."""
        rows = slice(*self.seen.starts[user : user + 2]) if user >= 0 else slice(0)
        events = self.events
        return events.item_codes[rows][events.turned_down[rows] if self.repeats else ~events.in_favour[rows]]

    def each(self, users: np.ndarray) -> Iterator[Probabilities]:
        """Yield each user's probabilities."""
        return self.predictor.each(self.histories, self.refused, users)

    def chances(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the probabilities of shape (users, items)."""
        return np.array([user.of(items) for user in self.each(users)]).reshape(len(users), len(items))

    def expected(self, pairs: Pairs) -> np.ndarray:
        """Return the probability that each user's pick is the item."""
        return self._by_user(pairs, Probabilities.of, np.empty(len(pairs)))

    def expected_draws(self, pairs: Pairs, draws: slice = ALL_DRAWS) -> np.ndarray:
        """Return those probabilities in the chosen draws, of shape (pairs, draws)."""
        out = np.empty((len(pairs), len(range(self.run.total)[draws])))
        return np.exp(self._by_user(pairs, lambda user, items: user.log_draws(items, draws), out))

    def score_grid(self, users: np.ndarray, items: np.ndarray) -> Grid:
        """Return draws of log probabilities, with a finite stand-in for log 0."""
        scored = list(self.each(users)) if len(users) <= self.predictor.batch_users else None
        return lambda draws: np.stack(
            [np.maximum(user.log_draws(items, draws).T, -1e30) for user in scored or self.each(users)], axis=1
        )

    def shortlist(self, block: Block, n: int, n_sds: float) -> np.ndarray:
        """Narrow the block's mask to the likeliest items."""
        return likeliest(
            self.chances(block.users, block.items), block.eligible, 4 * n + _RIVALS if n_sds else n
        )

    def _by_user(
        self, pairs: Pairs, read: Callable[[Probabilities, np.ndarray], np.ndarray], out: np.ndarray
    ) -> np.ndarray:
        order = np.argsort(pairs.users, kind="stable")
        users, starts = np.unique(pairs.users[order], return_index=True)
        for user, rows in zip(self.each(users), np.split(order, starts[1:]), strict=False):
            out[rows] = read(user, pairs.items[rows])
        return out
