"""A check of the expected rating's intervals that needs no known truth.

If a posterior is right, more data moves its mean by just what its variance loses, and a draw from the later
posterior falls in the earlier 89% interval 89% of the time.
"""

from typing import Any

import numpy as np
import pandas as pd

from bayesrec.data.ratings import as_ratings
from bayesrec.errors import InputError
from bayesrec.evaluation.estimates import clustered_mean
from bayesrec.evaluation.held_out import require_rating_fit
from bayesrec.posterior.intervals import CI_KIND, CI_PROB, Interval
from bayesrec.posterior.model import Model, Seed, resolve_seed
from bayesrec.ranking.pairs import Pairs
from bayesrec.rating.fit import RatingFit
from bayesrec.rating.missed_taste import rated_rows
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import Columns

_PAIRS, _LISTS, _LIST_LENGTH = 10_000, 300, 10  # enough to know a ratio within a few percent
_FEW = 1 / 3  # the share of pairs that count as having few ratings


def check_intervals(
    model: Any,
    ratings: Any,
    *,
    ci_prob: float = CI_PROB,
    ci_kind: str = CI_KIND,
    random_seed: Seed = 0,
    **fit_options: Any,
) -> pd.DataFrame:
    """Check whether a fit of half the ratings anticipates the fit of them all, on pairs that nobody rated.

    It can't see an error that both fits share, such as more missed taste than its prior allows.

    Parameters
    ----------
    model : Model
        A model of ratings, not its fit.
    ratings : Ratings or DataFrame
    ci_prob, ci_kind
        As in ``predict``.
    random_seed : int
        Seeds the half, the pairs and the fits.
    **fit_options
        Passed to ``model.fit``: ``draws``, ``item_features`` and so on.

    Returns
    -------
    DataFrame
        A row for random pairs, for the thirds of those whose users or items have the fewest ratings, and for
        the half's top-10 lists. ``n`` counts pairs. ``coverage`` is the share of the whole fit's draws inside
        the half's intervals; it should be `ci_prob`, and ``se`` is clustered by user. ``shift`` and ``moved``
        are the mean and the root mean square of the change in ``expected``. ``anticipated`` is the root of
        the mean fall in its variance, and ``ratio`` is moved / anticipated: above 1, the model is too sure.
    """
    if not isinstance(model, Model):
        raise InputError(
            f"check_intervals needs a model, such as MatrixFactorization(), not {type(model).__name__}. "
            "For a fit, pass fit.model."
        )
    data, interval, seed = as_ratings(ratings), Interval(ci_prob, ci_kind), resolve_seed(random_seed)
    half = data.split(0.5, random_seed=seed)[0].with_ids(data.users, data.items)
    part, whole = (_fitted(model, some, {**fit_options, "random_seed": seed}) for some in (half, data))

    rng = generator(seed)
    users, items = (
        codes[rng.integers(len(data), size=_PAIRS)] for codes in (data.user_codes, data.item_codes)
    )
    random = pd.DataFrame({"user": data.users.labels[users], "item": data.items.labels[items]})
    askers = data.users.labels[rng.permutation(data.n_users)[:_LISTS]]
    listed = part.recommend(askers, _LIST_LENGTH, exclude=data, uncertainty=False)
    unrated = rated_rows(data, Pairs(users, items)) < 0
    if not unrated.any():
        raise InputError("check_intervals needs pairs without a rating, and here everyone rated everything.")

    changes = _changes(part, whole, random[unrated], interval)
    rows = {"random": _summary(changes)}
    for name, codes, asked in (("users", data.user_codes, users), ("items", data.item_codes, items)):
        counts = np.bincount(codes)[asked[unrated]]
        few = counts <= np.quantile(counts, _FEW)
        rows[f"{name} with few ratings"] = _summary({key: column[few] for key, column in changes.items()})
    rows["listed"] = _summary(_changes(part, whole, listed, interval))
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("pairs")
    table.attrs = interval.attrs
    return table


def _fitted(model: Any, ratings: Any, options: dict[str, Any]) -> RatingFit:
    fit = model.fit(ratings, **options)
    require_rating_fit(fit, "check_intervals")
    if fit.interrupted:
        raise KeyboardInterrupt
    return fit


def _changes(part: RatingFit, whole: RatingFit, table: pd.DataFrame, interval: Interval) -> Columns:
    before = part.predict(table, **interval.attrs)

    def compare(pairs: Pairs, rows: np.ndarray) -> Columns:
        draws, earlier = whole.expected_draws(pairs), before.iloc[rows]
        lower, upper = (earlier[[end]].to_numpy() for end in ("lower", "upper"))
        return {
            "user": pairs.users,
            "inside": np.mean((lower <= draws) & (draws <= upper), axis=1),
            "change": whole.expected(pairs) - earlier["expected"].to_numpy(),
            "fall": earlier["sd"].to_numpy() ** 2 - draws.var(axis=1),
        }

    return whole.by_pair(compare, whole.coded(table))


def _summary(changes: Columns) -> dict[str, float]:
    coverage = clustered_mean(changes["inside"], changes["user"])
    moved, anticipated = np.sqrt([np.mean(changes["change"] ** 2), max(changes["fall"].mean(), 0.0)])
    return {
        "n": len(changes["user"]),
        "coverage": coverage.value,
        "se": coverage.se,
        "shift": changes["change"].mean(),
        "moved": moved,
        "anticipated": anticipated,
        "ratio": moved / anticipated if anticipated else np.inf,
    }
