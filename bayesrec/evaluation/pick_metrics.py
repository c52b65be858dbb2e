"""How well lists hold what users went on to pick, and whether they promised that much."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrec.choice.fit import ChoiceFit
from bayesrec.data.events import Events
from bayesrec.data.ids import Ids
from bayesrec.data.ratings import pair_keys
from bayesrec.data.readers import read_pairs
from bayesrec.data.readers.cells import to_numbers
from bayesrec.data.readers.tables import read_table
from bayesrec.errors import InputError, Keyword
from bayesrec.evaluation.estimates import clustered_mean
from bayesrec.evaluation.hits import hit_scores
from bayesrec.evaluation.list_metrics import Lists
from bayesrec.evaluation.pick_baselines import baseline_lists
from bayesrec.posterior.intervals import Interval
from bayesrec.ranking.eligibility import Eligibility
from bayesrec.ranking.lists import top_table
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import Policy, Request
from bayesrec.runtime.workers import Columns, batches, joined, parallel_map

_OWN = "value"
_RESERVED = ("value", "se", "n", "users_scored", "users_skipped")


@dataclass(frozen=True)
class PickScores:
    """A row for each list: its user's label, and the scores of the fit and of each rival, by column name."""

    users: pd.Index
    scores: dict[str, Columns]
    n_test_users: int
    attrs: dict[str, Any]

    @classmethod
    def pooled(cls, parts: list[Self]) -> Self:
        """Join the scores of several windows."""
        names = [name for name in parts[0].scores if all(name in part.scores for part in parts)]
        scores = {name: joined([part.scores[name] for part in parts]) for name in names}
        users = parts[0].users.append([part.users for part in parts[1:]])
        picks = {name: sum(part.attrs[name] for part in parts) for name in ("picks_scored", "picks_skipped")}
        return cls(users, scores, sum(part.n_test_users for part in parts), parts[0].attrs | picks)

    def table(self) -> pd.DataFrame:
        """Return a row per metric, with standard errors clustered by user."""
        clusters, own = Ids.encode(self.users)[1], self.scores[_OWN]
        rows = {name: clustered_mean(column, clusters)._asdict() for name, column in own.items()}
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("metric").assign(n=len(clusters))
        table.loc["catalogue_coverage", "se"] = np.nan  # it belongs to all the lists together
        for name, scores in self.scores.items():
            if name != _OWN:
                table[name] = pd.Series({metric: column.mean() for metric, column in scores.items()})
        table = table.assign(users_scored=len(clusters), users_skipped=self.n_test_users - len(clusters))
        table.attrs = dict(self.attrs)
        return table

    def promises(self, groups: int = 5) -> pd.DataFrame:
        """Return ``promised, real, se, users`` for equal groups of users, from the least promised up."""
        own, rows = self.scores[_OWN], []
        for group in np.array_split(np.argsort(own["promised_hits"]), min(groups, len(self.users))):
            real = clustered_mean(own["recall"][group], np.arange(len(group)))
            rows.append((own["promised_hits"][group].mean(), *real, len(group)))
        return pd.DataFrame(
            rows, pd.RangeIndex(1, len(rows) + 1, name="group"), ["promised", "real", "se", "users"]
        )


@dataclass(frozen=True)
class PickTest:
    """Later events as the judge of lists of length `n`. The other fields are as in `evaluate`."""

    fit: ChoiceFit
    test: Events
    n: int
    candidates: Any = None
    newcomers: bool = False

    def scores(self, by: str, seed: int, baselines: bool, lists: Any = None) -> PickScores:
        """Score the fit's lists by this policy, the baselines, and the caller's own `lists`."""
        if len(self._users) == 0:
            raise InputError(
                "No test event is a pick that could have been listed: by a known user, of a known item"
                + ("." if self.fit.repeats else " that is new to them.")
                + " Split the log with split_events, or pass ",
                Keyword("newcomers", True),
                ".",
            )
        rivals = {name: self._given(name, table) for name, table in _named(lists).items()}
        fit, request = (
            self.fit,
            Request(self.fit, min(self.n, max(len(self._eligibility.items), 1)), Interval(), seed),
        )
        parts = batches(len(self._users), fit.predictor.batch_users)
        found = joined(parallel_map(partial(self._listed, request), fit.policies[by], parts, cores=fit.cores))
        own, offered = Lists(found["user"], found["item"], found["position"]), found["offered"]
        losses = np.log(offered[self._owners] / found["chance"])
        scores, log_loss = self._judged(own), np.bincount(self._owners, losses) / np.bincount(self._owners)
        promised = np.bincount(own.users, found["expected"], len(self._users)) / offered
        scores |= {
            "log_loss": log_loss,
            "promised_hits": promised,
            "promised_less_real": promised - scores["recall"],
        }
        if baselines and len(self.fit.events):
            rivals = baseline_lists(self.fit, self._codes, self.n, self._eligibility) | rivals
        rival_scores = {name: self._judged(found) for name, found in rivals.items()}
        scored = len(self._picks[0])
        attrs = {"n": self.n, "by": by, "picks_scored": scored, "picks_skipped": len(self._pairs[0]) - scored}
        attrs["pick"] = self.fit.predictor.plan.question
        return PickScores(self._labels, {_OWN: scores, **rival_scores}, len(self.test.users), attrs)

    @cached_property
    def _eligibility(self) -> Eligibility:
        return self.fit.eligibility(self.candidates)

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct pairs that were picked: the user's code in the test, and the item's in the fit."""
        test = self.test
        rows = np.flatnonzero(test.in_favour & test.of_kinds(self.fit.predictor.plan.target))
        rows = rows[np.unique(pair_keys(test.user_codes[rows], test.item_codes[rows]), return_index=True)[1]]
        return test.user_codes[rows], self.fit.seen.items.codes(test.items.labels)[test.item_codes[rows]]

    @cached_property
    def _picks(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of `_pairs` that count."""
        (users, items), eligibility, seen = self._pairs, self._eligibility, self.fit.seen
        codes, counts = seen.users.codes(self.test.users.labels), np.zeros(len(users), bool)
        for rows in np.split(np.arange(len(users)), np.flatnonzero(np.diff(users)) + 1) if len(users) else []:
            user = codes[users[rows[:1]]]
            if self.newcomers or (user[0] >= 0 and seen.known_users[user[0]]):
                places = np.searchsorted(eligibility.items, items[rows])
                offered = np.append(eligibility.items, 0)[places] == items[rows]
                counts[rows] = offered & np.append(eligibility.mask(user)[0], False)[places]
                counts[rows] |= (items[rows] < 0) & self.newcomers & (self.candidates is None)
        return users[counts], items[counts]

    @cached_property
    def _users(self) -> np.ndarray:
        return np.unique(self._picks[0])

    @cached_property
    def _labels(self) -> pd.Index:
        return self.test.users.labels[self._users]

    @cached_property
    def _codes(self) -> np.ndarray:
        return self.fit.seen.users.codes(self._labels)

    @cached_property
    def _owners(self) -> np.ndarray:
        return np.searchsorted(self._users, self._picks[0])

    def _listed(self, request: Request, policy: Policy, part: slice) -> Columns:
        """Return some users' lists, their picks' ``chance``, and that of all they are ``offered``.

        The three are asked for together, so that each user is scored once.
        """
        fit, eligibility, users = self.fit, self._eligibility, self._codes[part]
        table = top_table(request, policy, eligibility, self._labels[part], False, None)
        rows = slice(*np.searchsorted(self._owners, [part.start, part.stop]))
        offered = np.ones(len(users))
        if self.candidates is not None:
            offered = (fit.chances(users, eligibility.items) * eligibility.mask(users)).sum(axis=1)
        return {
            "user": part.start + self._labels[part].get_indexer(table["user"]),
            "item": fit.seen.items.codes(table["item"]),
            "position": table["position"].to_numpy(),
            "expected": table["expected"].to_numpy(),
            "chance": fit.expected(Pairs(self._codes[self._owners[rows]], self._picks[1][rows])),
            "offered": offered,
        }

    def _coded(self, table: pd.DataFrame, positions: np.ndarray) -> Lists:
        users = Ids(self._labels).codes(table["user"])
        kept = (users >= 0) & (positions <= self.n)
        return Lists(users[kept], self.fit.seen.items.codes(table["item"])[kept], positions[kept])

    def _given(self, name: str, table: Any) -> Lists:
        """Code the caller's lists: by ``position``, or by falling ``score``, or else in the order of rows."""
        table = read_table(table, "records", ())
        pairs, columns = read_pairs(table, time=False), {str(name): at for at, name in enumerate(table.names)}
        for column, sign in (("position", 1), ("rank", 1), ("score", -1)):
            if column in columns:
                pairs = pairs.iloc[
                    np.argsort(sign * to_numbers(table, table.column(columns[column])), kind="stable")
                ]
                break
        pairs = pairs.drop_duplicates()
        lists = self._coded(pairs, pairs.groupby("user").cumcount().to_numpy() + 1)
        if len(lists.users) == 0:
            raise InputError(
                f"The lists {name!r} are for none of the test's users. Spell their ids as in the log."
            )
        return lists

    def _judged(self, lists: Lists) -> Columns:
        wanted = pd.MultiIndex.from_arrays([self._owners, self._picks[1]])
        is_hit = pd.MultiIndex.from_arrays([lists.users, lists.items]).isin(wanted)
        scores = hit_scores(lists.users[is_hit], lists.positions[is_hit], np.bincount(self._owners), self.n)
        coverage = len(np.unique(lists.items[lists.items >= 0])) / len(self.fit.seen.items)
        return {
            "hit_rate": 1.0 * (scores["recall"] > 0),
            **scores,
            "catalogue_coverage": np.full(len(self._users), coverage),
        }


def _named(lists: Any) -> Mapping[str, Any]:
    named = {} if lists is None else lists if isinstance(lists, Mapping) else {"lists": lists}
    for name in named.keys() & _RESERVED:
        raise InputError(
            Keyword("lists"), f" can't be named {name!r}, which is a column already. Rename them."
        )
    return named
