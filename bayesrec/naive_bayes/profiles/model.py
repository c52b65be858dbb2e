"""Interest profiles: a like-or-dislike text classifier for each customer of a site."""

import hashlib
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import vstack

from bayesrec.data.events import are_negative
from bayesrec.data.ids import Ids, quote_some
from bayesrec.data.ratings import pair_keys
from bayesrec.data.readers import read_events
from bayesrec.data.tokens import Tokenizer, as_texts
from bayesrec.errors import DataWarning, InputError, Keyword
from bayesrec.naive_bayes.bags import Bags, Features, united
from bayesrec.naive_bayes.counts import along, renumbered, sparse_from, sparse_group
from bayesrec.naive_bayes.markup import page_text
from bayesrec.naive_bayes.profiles.catalogue import Catalogue, calibration_users
from bayesrec.naive_bayes.profiles.fit import ProfilePosterior
from bayesrec.naive_bayes.tempering import Tempering
from bayesrec.naive_bayes.text import TextModel
from bayesrec.posterior.model import Run, Seed
from bayesrec.posterior.storage import Snapshot
from bayesrec.ranking.recommender import VISITOR
from bayesrec.ranking.seen import Seen
from bayesrec.rating.export import Asked, posterior_group
from bayesrec.runtime.limits import require_choice, require_positive
from bayesrec.runtime.workers import parallel_map

_NO_EVENTS = pd.DataFrame({"user": [], "item": []})
_PURCHASE = r"\s*(?:buy|bought|purchase|order|checkout|transaction|paid|购|已购|买|下单|支付)"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ProfileFit(ProfilePosterior):
    """The posterior of `InterestProfiles`. ``expected`` is P(like)."""

    @property
    def events(self) -> pd.DataFrame:
        """``user, item, weight``: each page that a customer opened, and what it counts for."""
        seen = self.seen
        users, items = seen.users.labels[_user_codes(seen)], seen.items.labels[seen.item_codes]
        return pd.DataFrame({"user": users, "item": items, "weight": self.weights})

    def update(self, events: Any = None, pages: Any = None) -> Self:
        """Return a new fit that also knows these `events`, and these new or rewritten `pages`."""
        fit = self
        if pages is not None:
            (given, texts), old = _read_pages(pages), self.catalogue
            items = self.seen.items.extended(given.labels)
            new = self.model.bags(texts, self.cores)
            both = self.model.catalogued([Bags(old.matrix, old.features), *new])
            rows = np.arange(len(items))
            rows[items.codes(given.labels)] = len(self.seen.items) + np.arange(len(given))
            matrix = both.matrix[rows]
            used = np.unique(matrix.indices)
            catalogue = replace(both, matrix=matrix[:, used], features=both.features.take(used))
            fit = replace(self, opened=replace(self.seen, items=items), catalogue=catalogue)
        is_empty = events is None or (hasattr(events, "columns") and len(events) == 0)
        return fit.with_events(_NO_EVENTS if is_empty else read_events(events)).calibrated()

    def with_events(self, log: pd.DataFrame) -> Self:
        """Add a table from `read_events`."""
        old = self.seen
        users, items = old.users.extended(log["user"]), old.items.codes(log["item"])
        known = items >= 0
        if not known.all():
            warnings.warn(
                f"{(~known).sum():,} events are about items without a page, such as "
                f"{quote_some(log['item'][~known])}, and were left out.",
                DataWarning,
                stacklevel=3,
            )
        weights = self._weights_of(log)
        user_codes = np.r_[_user_codes(old), users.codes(log["user"])[known]].astype(np.int32)
        item_codes = np.r_[old.item_codes, items[known]].astype(np.int32)
        weights = np.r_[self.weights, weights[known]]
        keys, is_old = pair_keys(user_codes, item_codes), np.arange(len(weights)) < len(self.weights)
        # Turning a page down stands over all else, then a purchase, a visit, and an earlier refusal.
        order = np.argsort(np.where(weights == 0, 3 * is_old, 1 + (weights == 1.0)), kind="stable")
        kept = order[np.unique(keys[order], return_index=True)[1]]
        opened = _opened(users, old.items, user_codes[kept], item_codes[kept])
        return replace(self, opened=opened, weights=weights[kept])

    def calibrated(self) -> Self:
        """Return the fit with its tempering learnt anew, if the model has any."""
        if not self.model.calibrate:
            return self
        counts = self.weights > 0
        starts = np.r_[0, np.cumsum(counts)][self.seen.starts]
        chosen = calibration_users(starts, self.catalogue.hashes[self.seen.item_codes[counts]])
        return replace(self, tempering=self.catalogue.tempering([self.history(user) for user in chosen]))

    def with_visitor(self, history: Any) -> tuple[Self, Any]:
        """Return a fit whose only customer opened `history`: items, or a table of items and events."""
        if hasattr(history, "columns"):
            frame = pd.DataFrame({name: history[name] for name in history.columns})
        else:
            items = [history] if isinstance(history, str) or not np.iterable(history) else list(history)
            frame = pd.DataFrame({"item": pd.Series(items, dtype=object)})
        nothing = np.zeros(0, np.int32)
        opened = _opened(Ids(pd.Index([VISITOR])), self.seen.items, nothing, nothing)
        log = read_events(frame.assign(user=VISITOR)) if len(frame) else _NO_EVENTS
        return replace(self, opened=opened, weights=np.zeros(0)).with_events(log), VISITOR

    def without_users(self, codes: np.ndarray) -> Self:
        """Drop those customers and calibrate anew, so that nothing of them remains."""
        seen, kept = self.seen, ~np.isin(np.arange(len(self.seen.users)), codes)
        rows = kept[_user_codes(seen)]
        numbers = (np.cumsum(kept, dtype=np.int32) - 1)[_user_codes(seen)[rows]]
        opened = _opened(Ids(seen.users.labels[kept]), seen.items, numbers, seen.item_codes[rows])
        return replace(self, opened=opened, weights=self.weights[rows]).calibrated()

    def without_history(self) -> Self:
        """Refuse: a profile is built from the opened pages at every query."""
        raise InputError(
            "A profile is the pages that a customer opened, so it can't be saved with ",
            Keyword("history", False),
            ". Erase customers with without(users=), and pass their pages as recommend(history=).",
        )

    def _weights_of(self, log: pd.DataFrame) -> np.ndarray:
        """Return what each row counts for: 0 if it turns its page down."""
        weights = np.ones(len(log))
        if "event" in log:
            weights[log["event"].str.match(_PURCHASE, case=False).to_numpy(bool)] = self.model.purchase_weight
        return np.where(are_negative(log), 0.0, weights)

    def with_tokenizer(self, tokenizer: Tokenizer) -> Self:
        """Return this fit with its own `tokenizer` back in place, which new pages need after loading."""
        return replace(self, model=self.model.with_tokenizer(tokenizer))

    def data_checksum(self) -> str:
        """Return the SHA-256 of the events and the pages' terms."""
        seen = self.seen
        arrays = seen.starts, seen.item_codes, self.weights, self.catalogue.hashes
        ids = repr([seen.users.texts.tolist(), seen.items.texts.tolist()]).encode()
        return hashlib.sha256(ids + b"".join(array.tobytes() for array in arrays)).hexdigest()

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        opened, users, items = len(self.weights), len(self.seen.users), len(self.seen.items)
        data = f"{opened:,} pages opened by {users:,} customers, among {items:,} pages"
        return {"data": data, **super().describe()}

    def snapshot(self) -> Snapshot:
        """Return the events, the pages' terms, the tempering, and a small posterior for ArviZ."""
        seen = self.seen
        events = {"user_code": _user_codes(seen), "item_code": seen.item_codes, "weight": self.weights}
        groups = {
            "users": along("row", seen.users.to_arrays()),
            "items": along("row", seen.items.to_arrays()),
            "events": along("row", events),
            "features": self.catalogue.features.to_arrays(),
            "pages": sparse_group(self.catalogue.matrix),
            "posterior": posterior_group(self, Asked.known(self, self.monitored_pairs()), is_brief=True),
        }
        return Snapshot({"tempering": vars(self.tempering)}, groups)

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Rebuild what `snapshot` described."""
        features = Features.from_arrays(snapshot.arrays("features"))
        matrix = sparse_from(snapshot.arrays("pages"), len(features.keys))
        users, items = (Ids.from_arrays(snapshot.arrays(group)) for group in ("users", "items"))
        events = snapshot.arrays("events")
        return {
            "opened": _opened(users, items, events["user_code"], events["item_code"]),
            "weights": events["weight"],
            "catalogue": Catalogue(matrix, features, model.alpha, model.calibrate),
            "tempering": Tempering.from_settings(snapshot.header["tempering"]),
        }


@dataclass(frozen=True, repr=False)
class InterestProfiles(TextModel):
    """Ranks pages by how much they resemble those that a customer opened.

    Parameters
    ----------
    alpha : float
        The prior's count for an average term.
    ngrams, binary, tokenizer
        As in `TextNaiveBayes`.
    calibrate : bool
        Centre the prior on the catalogue, leave a page's own words out of dislike when scoring it, and temper
        by leave-one-out. False gives the textbook formula.
    purchase_weight : float
        How many browsed pages one bought page counts for.
    """

    fit_class = ProfileFit
    alpha: float = 0.2
    ngrams: int = 2
    binary: bool = True
    calibrate: bool = True
    purchase_weight: float = 2.0
    tokenizer: Tokenizer | None = None

    def __post_init__(self) -> None:
        require_positive("alpha", self.alpha)
        require_positive("purchase_weight", self.purchase_weight)
        require_choice("calibrate", self.calibrate, (True, False))
        self.check_terms()

    @classmethod
    def textbook(cls, alpha: float = 1) -> Self:
        """Return the classic model: counts of single tokens, with Laplace smoothing."""
        return cls(alpha, ngrams=1, binary=False, calibrate=False, purchase_weight=1.0)

    def fit(
        self,
        events: Any,
        pages: Any,
        *,
        draws: int = 50,
        chains: int = 2,
        cores: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = False,
    ) -> "ProfileFit":
        """Return the customers' profiles.

        Parameters
        ----------
        events : DataFrame
            Columns ``user``, ``item`` and optionally ``event``. Events that start with "buy", "bought",
            "purchase", "order" or "购" are purchases. A page opened twice counts once. One that the
            customer disliked, cancelled or returned counts as dislike, and is not listed.
        pages : Series or dict
            Text or HTML, indexed by item.
        draws, chains, cores, random_seed, progressbar
            As in `TextNaiveBayes.fit`.
        """
        run, log = Run.checked(draws, chains, random_seed), read_events(events)
        items, texts = _read_pages(pages)
        catalogue = self.catalogued(self.bags(texts, cores))
        if catalogue.matrix.nnz == 0:
            raise InputError("The pages hold no text. Pass a Series of text indexed by item.")
        if (items.codes(log["item"].unique()) < 0).all():
            raise InputError(
                f"No event is about a page: events have items such as {quote_some(log['item'])} and pages "
                f"{quote_some(items.labels)}. Index the pages by item."
            )
        users, nothing = Ids.encode(log["user"])[0], np.zeros(0, np.int32)
        blank = ProfileFit(
            model=self,
            run=run,
            cores=cores,
            opened=_opened(users, items, nothing, nothing),
            weights=np.zeros(0),
            catalogue=catalogue,
            tempering=Tempering.identity(2),
        )
        return blank.with_events(log).calibrated()

    def bags(self, pages: list[str], cores: int | None) -> list[Bags]:
        """Return the terms of `pages`, in batches."""
        encoder = self.encoder_for()
        return parallel_map(type(encoder).bags, encoder, encoder.pieces(map(page_text, pages)), cores=cores)

    def catalogued(self, parts: list[Bags]) -> Catalogue:
        """Join batches of pages."""
        features, positions = united([part.features for part in parts])
        pairs = zip(parts, positions, strict=True)
        matrices = [renumbered(part.matrix.tocsr(), at, len(features.keys)) for part, at in pairs]
        return Catalogue(vstack(matrices, format="csr"), features, self.alpha, self.calibrate)

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        shape = " x relative sqrt(catalogue frequency)" if self.calibrate else ""
        return {
            "likelihood": f"multinomial, on {self.describe_terms()}",
            "classes": f"opened pages (bought x {self.purchase_weight:g}) against the rest, at even odds",
            "word shares": f"Dirichlet({self.alpha:g}{shape})",
            "calibration": "tempered by leave-one-out" if self.calibrate else "none: the textbook formula",
        }


def _opened(users: Ids, items: Ids, user_codes: np.ndarray, item_codes: np.ndarray) -> Seen:
    """Index the events. A page is known by its text, whether or not anyone opened it."""
    return replace(Seen.of(users, items, user_codes, item_codes), known_items=np.ones(len(items), bool))


def _user_codes(seen: Seen) -> np.ndarray:
    return np.repeat(np.arange(len(seen.users), dtype=np.int32), np.diff(seen.starts))


def _read_pages(pages: Any) -> tuple[Ids, list[str]]:
    """Return the items in their usual order, and their texts."""
    if not isinstance(pages, pd.Series | dict):
        raise InputError(f"pages must be a Series of text indexed by item, not a {type(pages).__name__}.")
    pages = pd.Series(pages)
    items, codes = Ids.encode(Ids.from_labels(pages.index).labels)
    return items, as_texts(pages.iloc[np.argsort(codes)])
