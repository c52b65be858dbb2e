"""What every recommender offers on top of its draws of scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesrec.errors import InputError, Keyword
from bayesrec.posterior.diagnostics import convergence_line, diagnosis, monitored_rows
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.model import Seed, resolve_seed
from bayesrec.posterior.storage import FilePath, Variable
from bayesrec.ranking.caps import Caps
from bayesrec.ranking.charts import chart
from bayesrec.ranking.eligibility import Eligibility, distinct_ids
from bayesrec.ranking.lists import rank_draws, top_table
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import POLICIES, Policy, Request
from bayesrec.ranking.scorer import Block, Scorer
from bayesrec.runtime.limits import require_choice, require_count, require_memory
from bayesrec.runtime.streams import generator

if TYPE_CHECKING:
    import xarray as xr

VISITOR = "visitor"  # the user in a list for ``history=``


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Recommender(Scorer):
    """A fit that makes lists. It needs no ratings: `Scorer` says what a model defines."""

    policies: ClassVar[dict[str, Policy]] = POLICIES
    axis_name: ClassVar[str] = "Score"  # what ``expected`` is, in plots

    @property
    def repeats(self) -> bool:
        """Whether lists hold seen items without being asked to."""
        return False

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        by: str = "expected",
        *,
        history: Any = None,
        candidates: Any = None,
        exclude: Any = None,
        include_rated: bool = False,
        categories: Any = None,
        max_per_category: int | None = None,
        like_threshold: float | None = None,
        uncertainty: bool = True,
        ci_prob: float = CI_PROB,
        ci_kind: str = CI_KIND,
        random_seed: Seed = None,
        client: Any = None,
    ) -> pd.DataFrame:
        """List each user's `n` best eligible items, and how sure that is.

        Parameters
        ----------
        users : id or list of ids, optional
            All users by default. An unknown user gets the prior's list.
        n : int
        by : str
            "expected"; the "lower" or "upper" end of its interval (safe bets, exploration); or
            "thompson", one posterior draw per user. With ratings, also "like", P(rating >=
            `like_threshold`); "relevance", that times how likely the user is to pick the item; or the
            "most_likely" level, with ties going to the larger probability.
        history : list of item ids, or DataFrame, optional
            In place of `users`, one visitor with no id: what they picked, oldest first, or a table of their
            events or ratings without the column ``user``. The fit stays as it is.
        candidates, exclude : list of item ids, or DataFrame with columns user and item, optional
            The only items to consider, and items to leave out: for everyone, or user by user.
        include_rated : bool
            Whether items that the user has rated or picked are eligible.
        categories, max_per_category : Series or dict by item, and int, optional
            Pass over an item once the list holds so many of its category.
        like_threshold : float, optional
            Three quarters of the way up the scale by default.
        uncertainty : bool
            False leaves out the columns that need draws, and is much faster.
        ci_prob, ci_kind
            As in `predict`.
        random_seed : int, optional
            Picks the draws of "thompson". The fit's own seed by default; pass a new one each round.
        client : dask.distributed.Client, optional
            Ranks blocks of users on its workers.

        Returns
        -------
        DataFrame
            ``user, position, item, score, expected, lower, upper, p_top, position_lower,
            position_upper, known_user, known_item``. ``p_top`` is the posterior probability that
            the item is among the user's `n` best eligible items, and the position interval is
            of its rank among them all: by "like" or "relevance" for those, and otherwise by ``expected``.
            "thompson" adds ``p_shown``, the probability that a list by this policy holds the item.
        """
        require_choice("by", by, self.policies)
        if history is not None and users is not None:
            raise InputError("Pass ", Keyword("users"), " or ", Keyword("history"), ", not both.")
        fit, users = (self, users) if history is None else self.with_visitor(history)
        interval = Interval(ci_prob, ci_kind)
        eligibility = fit.eligibility(candidates, exclude, include_rated)
        n = min(require_count("n", n), max(len(eligibility.items), 1))
        seed = self.run.seed if random_seed is None else resolve_seed(random_seed)
        visit = None if history is None else (self, history)
        request = Request(fit, n, interval, seed, self.checked_threshold(like_threshold), visit)
        caps = Caps.of(categories, max_per_category, eligibility.labels)
        table = top_table(request, self.policies[by], eligibility, users, uncertainty, client, caps)
        table.attrs = {**interval.attrs, "by": by, "n": n}
        return table

    def ranks(self, user: Any, items: Any = None) -> "xr.DataArray":
        """Return draws (chain, draw, item) of the items' ranks by ``expected`` for `user`, for ArviZ.

        Rank 1 is the best among all the items that the user may be offered, and `items`. By default those are
        all of them.
        """
        import xarray as xr

        users, labels = self.seen.users.codes([user]), self.seen.items.labels
        asked, names = (
            (np.empty(0, np.int64), labels) if items is None else distinct_ids(self.seen.items, items)
        )
        codes = np.union1d(np.arange(len(labels)), asked)
        eligible = np.isin(codes, asked)
        eligible[codes >= 0] |= self.eligibility().mask(users)[0]
        columns = np.flatnonzero(eligible) if items is None else np.searchsorted(codes, asked)
        block = Block(users, codes, eligible[None])
        found = np.empty((0, self.run.total), np.int32)
        if len(columns):
            found = rank_draws(
                self, self.block_grid(block), block, np.zeros_like(columns), columns, self.cores
            )
        coords = {
            "chain": range(self.run.chains),
            "draw": range(self.run.draws),
            "item": (names[columns] if items is None else names).to_numpy(),
        }
        return xr.DataArray(
            found.T.reshape(self.run.chains, self.run.draws, len(columns)), coords, name="rank"
        )

    def top_users(
        self,
        item: Any,
        n: int = 10,
        *,
        include_rated: bool = False,
        ci_prob: float = CI_PROB,
        ci_kind: str = CI_KIND,
    ) -> pd.DataFrame:
        """List the `n` users with the highest ``expected`` for `item`, among those who have not seen it.

        Returns
        -------
        DataFrame
            ``position, user, expected, lower, upper, p_top, position_lower, position_upper``.
        """
        seen, code, interval = self.seen, self.seen.items.codes([item]), Interval(ci_prob, ci_kind)
        users = np.arange(len(seen.users))
        if not (include_rated or self.repeats):
            users = np.setdiff1d(
                users, np.searchsorted(seen.starts, np.flatnonzero(seen.item_codes == code), "right") - 1
            )
        require_memory(12 * len(users) * self.run.total, f"Draws for {len(users):,} users", "Use predict.")
        found = self.by_pair(
            lambda pairs, _: {
                "expected": self.expected(pairs),
                "draws": self.expected_draws(pairs).astype(np.float32),
            },
            Pairs.crossing(users, code),
        )
        return chart("user", seen.users.labels[users], found["draws"], found["expected"], n, interval)

    def without(self, *, users: Any) -> Self:
        """Return the fit with the ids, histories and own parameters of `users` erased.

        What their data taught about items and about users in general remains. To remove that too, fit again.
        """
        codes, labels = distinct_ids(self.seen.users, users)
        if (codes < 0).any():
            raise InputError(
                f"The user {labels.tolist()[codes.argmin()]!r} is not in this fit, so nothing was erased."
            )
        if len(codes) == len(self.seen.users):
            raise InputError("That would erase every user. Keep some, or delete the fit.")
        return self.without_users(codes)

    def save(self, path: FilePath, *, history: bool = True) -> None:
        """Write the fit to one netCDF file, which `bayesrec.load` and ArviZ open.

        With `history`, the file holds who rated or picked what: share it as you would share that. Without,
        lists no longer leave out a user's seen items unless those are passed as `exclude`. An old file at
        `path` stays whole until the new one is.
        """
        Scorer.save(self if history else self.without_history(), path)

    def without_users(self, codes: np.ndarray) -> Self:
        """Return the fit with no trace of the users with these codes."""
        raise InputError(f"A {type(self).__name__} can't erase users. Fit it again without them.")

    def without_history(self) -> Self:
        """Return the fit with no trace of who has seen what."""
        raise InputError(
            f"A {type(self).__name__} needs its history to predict, so it can't be saved without."
        )

    def prefers(self, user: Any, item: Any, other: Any) -> float:
        """Return the probability that `user` has a higher ``expected`` for `item` than `other`."""
        pairs = Pairs.crossing(self.seen.users.codes([user]), self.seen.items.codes([item, other]))
        first, second = self.expected_draws(pairs)
        return float(np.mean(first > second) + np.mean(first == second) / 2)

    def diagnose(self) -> pd.DataFrame:
        """Return R-hat (95th percentile) and bulk ESS (median) of monitored predictions and parameters."""
        return self._diagnosis.copy()

    def eligibility(
        self, candidates: Any = None, exclude: Any = None, include_rated: bool = False
    ) -> Eligibility:
        """Return who may get what, given these arguments of `recommend`."""
        return Eligibility.of(self.seen, candidates, exclude, include_rated or self.repeats)

    def with_visitor(self, history: Any) -> tuple[Self, Any]:
        """Return a fit that also knows a visitor with this `history`, and the visitor's label in it."""
        raise InputError(f"A {type(self).__name__} takes no ", Keyword("history"), ". Use its update method.")

    def checked_threshold(self, like_threshold: float | None) -> float | None:
        """Return the least liked rating, where there are ratings."""
        if like_threshold is not None:
            raise InputError(
                Keyword("like_threshold", like_threshold), " needs a model of ratings. Leave it out."
            )
        return None

    def parameter_draws(self) -> dict[str, Variable]:
        """Return a few identified parameters to export and diagnose, each with draws first."""
        return {}

    def parameter_labels(self) -> dict[str, Any]:
        """Return the labels of each dimension of `parameter_draws`, other than the draws'."""
        return {}

    def monitored_pairs(self) -> Pairs:
        """Pair users and items at random, each as often as it occurs in the data."""
        rows = monitored_rows(len(self.seen.item_codes))
        users = np.searchsorted(self.seen.starts, rows, "right") - 1
        return Pairs(users, generator(1).permutation(self.seen.item_codes[rows]).astype(np.int64))

    def monitored_draws(self) -> np.ndarray:
        """Return the draws (pairs, draws) that `diagnose` judges predictions by."""
        return self.expected_draws(self.monitored_pairs())

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        mixing = convergence_line(self.diagnose()) if self.has_chains else "independent draws"
        return {**super().describe(), "diagnostics": mixing}

    @cached_property
    def _diagnosis(self) -> pd.DataFrame:
        parameters = {
            name: draws.reshape(len(draws), -1).T for name, (_, draws) in self.parameter_draws().items()
        }
        return diagnosis({"predictions": self.monitored_draws(), **parameters}, self.run.chains)
