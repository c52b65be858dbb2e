"""What users do with a fitted choice model."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from bayesrec.choice import export, saved
from bayesrec.choice.counts import Workers
from bayesrec.choice.predictor import Predictor
from bayesrec.choice.scorer import ChoiceScorer
from bayesrec.choice.signals import SIGNALS
from bayesrec.data.events import Events, checked_events
from bayesrec.data.ids import Ids, quote_some
from bayesrec.data.readers import read_events
from bayesrec.data.terms import item_terms
from bayesrec.errors import DataWarning, InputError, Keyword
from bayesrec.posterior.export import as_datatree, pair_labels
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.storage import Snapshot, Variable
from bayesrec.ranking.eligibility import distinct_ids
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.recommender import VISITOR
from bayesrec.runtime.limits import require_count
from bayesrec.runtime.workers import Columns

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

_VISITORS = Ids(pd.Index([VISITOR], object))
_EXPLAINED = 128  # of a history's items, latest first; each costs one pass over the catalogue


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ChoiceFit(ChoiceScorer):
    """The posterior of `ChoiceModel`. ``expected`` is the probability that a user's pick is the item."""

    def predict(self, pairs: Any, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """Return the probability that each user's pick is the item.

        Returns
        -------
        DataFrame
            ``user, item, expected, sd, lower, upper, known_user, known_item``: a row per pair, in order.
            Without `repeats`, an item that the user has seen has probability 0.
        """
        interval, table = Interval(ci_prob, ci_kind), self.asked(pairs)

        def summed_up(batch: Pairs, _: np.ndarray) -> Columns:
            parts = []
            for rows in np.split(np.arange(len(batch)), self._batch_starts(batch.users)):
                draws = self.expected_draws(batch[rows])
                parts.append((self.expected(batch[rows]), draws.std(axis=1), *interval.of(draws)))
            columns = map(np.concatenate, zip(*parts, strict=True))
            return dict(zip(("expected", "sd", "lower", "upper"), columns, strict=True)) | self.known(batch)

        table = table[["user", "item"]].assign(**self.by_pair(summed_up, self.coded(table)))
        table.attrs = interval.attrs
        return table

    def similar_items(
        self,
        item: Any,
        n: int = 5,
        *,
        candidates: Any = None,
        exclude: Any = None,
        ci_prob: float = CI_PROB,
        ci_kind: str = CI_KIND,
    ) -> pd.DataFrame:
        """List the `n` other items likeliest to be picked by a visitor who has picked only `item`.

        Returns
        -------
        DataFrame
            ``position, item, expected, lower, upper, p_top``. For a list of items, ``query`` comes first.
        """
        (codes, labels), offered = distinct_ids(self.seen.items, item), self.eligibility(candidates, exclude)
        if len(codes) == 0 or codes.min() < 0:
            raise InputError(
                f"The item {quote_some(labels[codes < 0])} is not in this fit, so nothing is like it."
            )
        barred, tables = self.seen.items.labels.delete(offered.items[offered.items >= 0]), []
        for label in labels:
            table = self.recommend(
                history=[label], n=n, exclude=[label, *barred], ci_prob=ci_prob, ci_kind=ci_kind
            )
            tables.append(table.assign(query=label))
        columns = ["query"] * pd.api.types.is_list_like(item) + [
            "position",
            "item",
            "expected",
            "lower",
            "upper",
            "p_top",
        ]
        return pd.concat(tables, ignore_index=True)[columns]

    def top_items(self, n: int = 10, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """List what is popular now: the `n` likeliest picks of a visitor without a history."""
        table = self.recommend(history=[], n=n, ci_prob=ci_prob, ci_kind=ci_kind)
        return table.drop(columns=["user", "score", "known_user", "known_item"])

    def explain(self, user: Any, item: Any, n: int = 5) -> pd.DataFrame:
        """List the `n` of the user's own picks that weigh most in the probability of `item`.

        Returns
        -------
        DataFrame
            ``item, effect``: the log of the probability over what it would be without the user's events on
            that item. Largest in size first, among the user's latest 128 items.
        """
        n, own = require_count("n", n), self.histories.take(self.seen.users.codes([user]))
        target, causes = self.seen.items.codes([item]), pd.unique(own.items[::-1])[:_EXPLAINED]
        copies = own.take(np.zeros(len(causes) + 1, np.int64))
        copies = copies.where(copies.items != np.r_[-1, causes][copies.rows])
        refused = self.refused(int(self.seen.users.codes([user])[0]))
        refused = (
            refused if self.repeats else np.r_[refused, own.items]
        )  # the choice stays among the same items
        scored = self.predictor.each(copies, lambda _: refused, np.arange(len(copies)))
        whole, *without = (float(row.of(target)[0]) for row in scored)
        if whole == 0:
            raise InputError(f"The user {user!r} has seen {item!r}, and without repeats can't pick it again.")
        effects = np.log(whole / np.array(without))
        order = np.argsort(-np.abs(effects), kind="stable")[:n]
        return pd.DataFrame({"item": self.seen.items.labels[causes[order]], "effect": effects[order]})

    def weights(self, *, ci_prob: float = CI_PROB, ci_kind: str = CI_KIND) -> pd.DataFrame:
        """Return ``signal, weight, sd, lower, upper`` for users with a history.

        Signals overlap, so read them together: one weight alone can have either sign.
        """
        (names, draws), logit = export.weight_draws(self), self.predictor.logits[0]
        lower, upper = Interval(ci_prob, ci_kind).of(draws)
        columns = {"weight": logit.mean[logit.varies], "sd": np.linalg.norm(logit.root[logit.varies], axis=1)}
        return pd.DataFrame({"signal": names, **columns, "lower": lower, "upper": upper})

    @property
    def worth(self) -> pd.Series:
        """What each kind of event counts for, beside the kind that says most about a user's picks."""
        worth = self.predictor.plan.worth
        return pd.Series(worth.values, pd.Index(worth.kinds, name="event"), name="worth")

    def update(self, new_events: Any = None, *, item_features: Any = None, client: Any = None) -> Self:
        """Return a new fit that also knows `new_events`, from new or known users and items.

        The signals are counted anew. The weights stay, unless the log has doubled since they were learnt.
        `item_features` replaces the whole table of features.
        """
        if len(self.events) == 0:
            raise InputError("This fit was saved without its events, so it can't add to them. Fit again.")
        is_empty = new_events is None or (hasattr(new_events, "columns") and len(new_events) == 0)
        events = self.events if is_empty else self.events.merged(Events.of(new_events))
        old, workers = self.predictor, Workers(self.cores, client)
        terms = old.counts.setting.terms
        if item_features is not None:
            items, terms = item_terms(item_features, events.items)
            events = replace(events, items=items)
        elif terms is not None:
            blank = csr_array((len(events.items) - terms.shape[0], terms.shape[1]), dtype=np.float32)
            terms = vstack([terms, blank], format="csr")
        if len(events) >= 2 * old.n_learnt or (terms is None) != (old.counts.setting.terms is None):
            return replace(self, events=events, predictor=self.model.learnt(events, terms, self.run, workers))
        return replace(self, events=events, predictor=old.recounted(events, terms, workers))

    def with_visitor(self, history: Any) -> tuple[Self, Any]:
        """Return a fit whose only user has this `history`: items, oldest first, or a table of events."""
        fit, unknown = self.visited(_visitor_events(history))
        if len(unknown):
            problem = f" has items that the fit does not know, and leaves out: {quote_some(unknown)}."
            warnings.warn(DataWarning(Keyword("history"), problem), stacklevel=3)
        return fit, VISITOR

    def visited(self, log: Events) -> tuple[Self, pd.Index]:
        """Return a fit whose only user had the events in `log`, and the items of those that are unknown."""
        codes = self.seen.items.codes(log.items.labels)
        own = replace(
            log,
            users=_VISITORS,
            items=self.seen.items,
            user_codes=np.zeros(len(log), np.int32),
            item_codes=np.maximum(codes, -1).astype(np.int32)[log.item_codes],
        )
        return replace(self, events=own.take(own.item_codes >= 0), visiting=True), log.items.labels[codes < 0]

    def without_users(self, codes: np.ndarray) -> Self:
        """Return the fit of the log without these users, learnt anew so that nothing of them stays."""
        events = checked_events(self.events.without_users(codes))
        predictor = self.model.learnt(
            events, self.predictor.counts.setting.terms, self.run, Workers(self.cores)
        )
        return replace(self, events=events, predictor=predictor)

    def without_history(self) -> Self:
        """Return a fit with no users or events, for visitors. It is learnt anew without the neighbours."""
        if len(self.events) == 0:
            return self
        old, signals = self.predictor, [name for name, signal in SIGNALS.items() if not signal.holds_users]
        new = Predictor.learnt(
            old.plan, self.events, old.counts.setting.terms, self.run, Workers(self.cores), signals
        )
        return replace(
            self, events=self.events.without_users(np.arange(len(self.events.users))), predictor=new
        )

    def to_arviz(self, pairs: Any = None, *, all_weights: bool = False) -> "xr.DataTree":
        """Return draws of ``weight`` (chain, draw, signal) and ``pick_probability`` (chain, draw, pair).

        Parameters
        ----------
        pairs : DataFrame, optional
            By default a dozen users, each with their likeliest item.
        all_weights : bool
            By default only the 24 that are farthest from zero in sds, so that ArviZ can plot everything.
        """
        if pairs is None:
            coded, labels = export.shown_pairs(self)
        else:
            table = self.asked(pairs).drop_duplicates(["user", "item"])
            coded, labels = self.coded(table), pair_labels(table["user"], table["item"])
        return as_datatree(
            {"posterior": export.posterior_group(self, coded, labels, all_weights)}, self.manifest
        )

    def to_pymc(self) -> "pm.Model":
        """Return the weights' model in PyMC, with the signals and the hidden units as given data."""
        from bayesrec.choice.twin import twin

        return twin(self.predictor, self.events, self.cores)

    def parameter_draws(self) -> dict[str, Variable]:
        """Return the weights."""
        return {"weight": (("draw", "signal"), export.weight_draws(self)[1].T)}

    def monitored_pairs(self) -> Pairs:
        """Return a few users, each with their likeliest item."""
        return export.shown_pairs(self)[0]

    def data_checksum(self) -> str:
        """Return the SHA-256 of the events."""
        return self.events.checksum()

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        plan, logit = self.predictor.plan, self.predictor.logits[0]
        lines = {
            "pick": plan.question + ("" if plan.target is None else f" ({', '.join(plan.target)})"),
            "repeats": "a user may pick an item again" if plan.repeats else "only items new to the user",
            "signals": f"{logit.weighted.sum()}, and {len(logit.biases)} hidden units",
        }
        if len(plan.worth.kinds) > 1:
            lines["worth"] = ", ".join(f"{kind} {value:.2g}" for kind, value in self.worth.items())
        if plan.worth.exponent:
            lines["counts"] = f"to the power {plan.worth.exponent:.2g}"
        return {"data": repr(self.events), **super().describe(), **lines}

    def snapshot(self) -> Snapshot:
        """Return the events, what was learnt from them, and a small posterior for ArviZ."""
        posterior = export.posterior_group(self, *export.shown_pairs(self), all_weights=False)
        snapshot = Snapshot({}, saved.event_groups(self.events) | {"posterior": posterior})
        saved.add_predictor(snapshot, self.predictor)
        return snapshot

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Rebuild what `snapshot` described."""
        events = saved.saved_events(snapshot)
        predictor = saved.saved_predictor(snapshot)
        if len(events.items) != len(predictor.counts.available):
            raise ValueError("its signals do not match its items")
        if len(events):
            predictor = predictor.recounted(events, predictor.counts.setting.terms, Workers(1), tables=False)
        return {"events": events, "predictor": predictor}

    def _batch_starts(self, users: np.ndarray) -> np.ndarray:
        """Return where sorted `users` must be cut for each part to be scored once."""
        size = self.predictor.batch_users
        return np.unique(users, return_index=True)[1][size::size]


def _visitor_events(history: Any) -> Events:
    if hasattr(history, "columns") and len(history):
        log = pd.DataFrame({name: history[name] for name in history.columns})
        if "user" in log and log["user"].nunique() > 1:
            raise InputError(Keyword("history"), " holds one visitor's events. For several, use update.")
        log = read_events(log.assign(user=0))
        return Events.from_table(log if {"time", "order"} & set(log) else log.assign(order=range(len(log))))
    items = [history] if isinstance(history, str) or not np.iterable(history) else list(history)
    items = [] if hasattr(history, "columns") else items
    if isinstance(history, dict) or any(pd.api.types.is_list_like(item) for item in items):
        raise InputError(Keyword("history"), " must be a list of items, or a table of events.")
    # Each event gets a label of its own, which spares sorting them.
    places = np.arange(len(items), dtype=np.int32)
    return Events(_VISITORS, Ids(pd.Index(items, object)), 0 * places, places, orders=places.astype(float))
