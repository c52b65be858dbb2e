"""Draws made on demand, against draws of whole Dirichlet tables by NumPy."""

import numpy as np
import pytest
from scipy import stats

import bayesrec as br
from bayesrec.ranking.pairs import Pairs


def dirichlet_draws(fit, matrix, users, item, count):
    rng, posterior = np.random.default_rng(item), fit.dirichlet(item)
    shares = np.log(rng.dirichlet(posterior["shares"], count))
    gammas = rng.gamma(posterior["tables"], size=(count, *posterior["tables"].shape))
    tables = np.log(gammas / gammas.sum(axis=-1, keepdims=True))
    for user in users:
        own = np.delete(matrix[user], item)
        rated = np.flatnonzero(np.isfinite(own))
        scores = shares + tables[:, :, rated, own[rated].astype(int) - 1].sum(axis=2)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        yield weights @ np.arange(1, 6) / weights.sum(axis=1)


def fitted(n_items, alpha):
    rng = np.random.default_rng(0)
    matrix = np.clip(np.round(rng.normal(3, 1, (80, 1)) + rng.normal(0, 1, (80, n_items))), 1, 5)
    matrix[rng.random(matrix.shape) < 0.6] = np.nan
    matrix[0], matrix[1, 1:], matrix[1, 0], matrix[3] = np.nan, np.nan, 4, matrix[2]
    model = br.NaiveBayesCF.textbook(alpha)
    return model.fit(br.Ratings.from_matrix(matrix), draws=2000, random_seed=0), matrix


@pytest.mark.parametrize(
    ("n_items", "alpha", "kind"),
    [(8, 0.2, "exact"), (30, 1.0, "moment-matched"), (30, 0.5, "moment-matched")],
)
def test_draws_are_distributed_as_dirichlet_draws(n_items, alpha, kind):
    fit, matrix = fitted(n_items, alpha)
    assert kind in repr(fit)
    users = np.array([0, 1, 2, 4])  # with no rating, one, and many
    for item in (3, 5):
        ours = fit.expected_draws(Pairs.crossing(users, np.array([item])))
        for own, real in zip(ours, dirichlet_draws(fit, matrix, users, item, 4000), strict=True):
            assert stats.ks_2samp(own.round(3), real.round(3)).statistic < 0.05


def test_users_share_an_items_tables_on_a_small_catalogue():
    first, twin = fitted(8, 1.0)[0].expected_draws(Pairs(np.array([2, 3]), np.array([5, 5])))
    np.testing.assert_array_equal(first, twin)


def test_new_users_share_an_items_level_shares():
    draws = fitted(30, 1.0)[0].expected_draws(Pairs(np.array([-5, -6, -5]), np.array([5, 5, 6])))
    np.testing.assert_array_equal(draws[0], draws[1])
    assert abs(np.corrcoef(draws[0], draws[2])[0, 1]) < 0.06


@pytest.mark.parametrize("alpha", [1e-300, 1e-6, 1e9])
@pytest.mark.parametrize("n_items", [8, 30])
def test_extreme_priors_give_finite_draws(alpha, n_items):
    draws = fitted(n_items, alpha)[0].expected_draws(Pairs.crossing(np.arange(-1, 5), np.array([-1, 3])))
    assert ((draws >= 1) & (draws <= 5)).all()
