"""Scoring a choice model on later events."""

from typing import Any

import pandas as pd

from bayesrec.choice.fit import ChoiceFit
from bayesrec.choice.model import ChoiceModel
from bayesrec.choice.plan import NEXT
from bayesrec.data.event_splits import LAST, windows
from bayesrec.data.events import Events
from bayesrec.errors import InputError
from bayesrec.evaluation.pick_metrics import PickScores, PickTest
from bayesrec.posterior.model import Seed, resolve_seed
from bayesrec.runtime.limits import require_choice, require_count


def pick_scores(
    fit: ChoiceFit,
    test: Any,
    n: int = 10,
    by: str = "expected",
    *,
    baselines: bool = True,
    random_seed: Seed = 0,
    candidates: Any = None,
    lists: Any = None,
    newcomers: bool = False,
) -> PickScores:
    """Score each test user's list. The arguments are those of `evaluate`."""
    require_choice("by", by, fit.policies)
    judge = PickTest(fit, Events.of(test), require_count("n", n), candidates, newcomers)
    return judge.scores(by, resolve_seed(random_seed), baselines, lists)


def check_promises(fit: ChoiceFit, test: Any, n: int = 10, groups: int = 5, **options: Any) -> pd.DataFrame:
    """Compare the hits that lists promised with those they got, in groups of users from least to most sure.

    A list promises the sum of its ``expected``: the chance that it holds a pick. `options` are as in
    `evaluate`.

    Returns
    -------
    DataFrame
        A row per group: ``promised``; ``real``, the share of picks that the lists held, and its ``se``; and
        the number of ``users``.
    """
    if not isinstance(fit, ChoiceFit):
        raise InputError(f"check_promises needs the fit of a ChoiceModel, not {type(fit).__name__}.")
    groups = require_count("groups", groups)
    options.setdefault("baselines", False)
    return pick_scores(fit, test, n, **options).promises(groups)


def default_split(model: ChoiceModel) -> str | None:
    """Return the split that asks what `model` answers."""
    return LAST if model.horizon == NEXT else model.horizon


def rolling_scores(
    model: ChoiceModel, events: Any, k: int, at: Any, options: dict[str, Any], fit_options: dict[str, Any]
) -> list[PickScores]:
    """Fit `model` before each of the last `k` windows, and score it on that one."""
    splits = list(windows(Events.of(events), k, default_split(model) if at is None else at))
    return [pick_scores(model.fit(train, **fit_options), test, **options) for train, test in splits]
