"""Which of several fits predicts the same held-out ratings best."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayesrec.errors import InputError, Keyword
from bayesrec.evaluation.estimates import clustered_mean, root_mean_square
from bayesrec.evaluation.held_out import checked_test, outcomes, require_rating_fit, score_kind
from bayesrec.rating.fit import RatingFit


def compare(fits: Mapping[Any, RatingFit], test: Any) -> pd.DataFrame:
    """Compare fits by their log scores on the same test ratings, rating by rating.

    Parameters
    ----------
    fits : dict
        Two or more fits, by name.
    test : Ratings or DataFrame

    Returns
    -------
    DataFrame
        A row per fit, best first. ``log_loss`` is minus the mean log score, and ``difference`` its excess
        over the best fit's. ``se`` and ``difference_se`` are clustered by user; the second is paired, and
        is the one to judge a gap by. ``rmse`` and the number of ratings ``n`` follow.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError('compare needs two or more fits by name, such as {"a": fit_a, "b": fit_b}.')
    for fit in fits.values():
        require_rating_fit(fit, "compare")
    kinds = {score_kind(fit): name for name, fit in fits.items()}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds['probability']!r} gives each rating a probability and {kinds['density']!r} "
            "gives it a density, so their log scores can't be compared. Fit both with the same ",
            Keyword("levels"),
            ", or compare their rmse and crps from evaluate.",
        )
    losses, rmse = {}, {}
    for name, fit in fits.items():
        test = checked_test(fit, test)
        outcome = outcomes(fit, test)
        losses[name], rmse[name] = outcome["log_loss"], root_mean_square(outcome["error"], test.user_codes)
    names, users = sorted(losses, key=lambda name: losses[name].mean()), test.user_codes
    table = pd.DataFrame(
        [
            (
                *clustered_mean(losses[name], users),
                *clustered_mean(losses[name] - losses[names[0]], users),
                rmse[name].value,
                len(test),
            )
            for name in names
        ],
        pd.Index(names, name="model", tupleize_cols=False),
        ["log_loss", "se", "difference", "difference_se", "rmse", "n"],
    )
    table.attrs = {"log_loss": next(iter(kinds))}
    return table
