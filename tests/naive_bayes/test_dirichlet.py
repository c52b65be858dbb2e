import numpy as np
import pytest
from scipy import stats

from bayesrec.naive_bayes import dirichlet
from bayesrec.runtime.streams import stream_key


def test_counts_and_their_posterior_mean():
    counts = dirichlet.count_table((np.array([0, 0, 0]), np.array([2, 2, 0])), (2, 3))
    assert counts.tolist() == [[1, 0, 2], [0, 0, 0]]
    np.testing.assert_allclose(dirichlet.posterior_mean(counts, 1.0), [[2 / 6, 1 / 6, 3 / 6], [1 / 3] * 3])


def test_marginal_likelihood_is_the_product_of_one_step_predictions():
    counts, expected = np.zeros((3, 4)), 0.0
    for row, outcome in np.random.default_rng(0).integers(0, [2, 3], (30, 2)):
        expected += np.log(dirichlet.posterior_mean(counts, 0.3)[row, outcome])
        counts[row, outcome] += 1
    assert dirichlet.log_marginal_likelihood(counts, 0.3) == pytest.approx(expected)


def test_draws_have_beta_marginals_and_sum_to_one():
    concentration = np.array([[0.2, 1.0, 5.0], [30.0, 0.01, 2.0]])
    shares = np.exp(dirichlet.draw_log_shares(stream_key(0), concentration, 4000))
    np.testing.assert_allclose(shares.sum(axis=-1), 1.0)
    for row, outcome in [(0, 0), (0, 2), (1, 2)]:
        own = concentration[row, outcome]
        marginal = stats.beta(own, concentration[row].sum() - own)
        assert stats.kstest(shares[:, row, outcome], marginal.cdf).pvalue > 0.001


def test_more_draws_leave_the_first_ones_alone_and_tiny_priors_stay_finite():
    concentration = np.full(3, 1e-9)
    few, many = (dirichlet.draw_log_shares(stream_key(1), concentration, n) for n in (3, 50))
    assert np.isfinite(many).all()
    np.testing.assert_array_equal(few, many[:3])
