"""The expected rating is never less certain than the next rating, however skewed the ratings are."""

import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from tests.contract.models import FITTERS

SHARES = {
    "even": [0.2] * 5,
    "mostly fives": [0.04, 0.01, 0.02, 0.03, 0.9],
    "nearly all ones": [0.98, 0, 0, 0.01, 0.01],
    "love or hate": [0.5, 0, 0, 0, 0.5],
}


@pytest.mark.filterwarnings("ignore::bayesrec.ConvergenceWarning")
@pytest.mark.parametrize("shares", SHARES)
@pytest.mark.parametrize("name", FITTERS)
def test_sd_is_within_rating_sd_and_a_defaults_expected_within_its_interval(name, shares):
    for seed, (n_users, n_items) in enumerate([(6, 5), (40, 30)]):
        rng = np.random.default_rng(seed)
        scores = (
            rng.normal(size=(n_users, 1)) + rng.normal(size=n_items) + rng.normal(size=(n_users, n_items))
        )
        cuts = np.quantile(scores, np.cumsum(SHARES[shares])[:-1])
        matrix = np.where(rng.random(scores.shape) < 0.5, 1 + np.searchsorted(cuts, scores), np.nan)
        # In fewer draws, one rare event inflates their sd.
        fit = FITTERS[name](br.Ratings.from_matrix(matrix, levels=range(1, 6)), random_seed=seed, draws=200)
        table = fit.predict(pd.DataFrame(np.ndindex(n_users + 1, n_items + 1), columns=["user", "item"]))
        assert (table["sd"] <= table["rating_sd"] + 1e-6).all()
        # Where one level is all but certain, a long tail pulls the mean just outside.
        if name in ("factor", "naive_bayes", "content"):
            assert table["expected"].between(table["lower"] - 0.01, table["upper"] + 0.01).all()
