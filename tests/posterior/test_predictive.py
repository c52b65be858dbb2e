import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import integrate, stats

from bayesrec.data.scale import Scale
from bayesrec.posterior.intervals import Interval
from bayesrec.ranking.ranks import count_ranks
from bayesrec.rating.predictive import LevelDistribution, NormalMixture

STARS = Scale(1, 5, (1.0, 2.0, 3.0, 4.0, 5.0))


def test_level_distribution_by_hand():
    levels = LevelDistribution(np.array([[0.07, 0.01, 0.02, 0.3, 0.6]]), STARS)
    assert levels.mean() == pytest.approx(4.35)
    assert levels.sd() == pytest.approx(np.sqrt(20.09 - 4.35**2))
    assert levels.interval(Interval()) == (1, 5)
    assert levels.interval(Interval(kind="hdi")) == (4, 5)
    assert np.ravel(levels.below_and_up_to(4.0)) == pytest.approx([0.1, 0.4])
    assert levels.log_score(np.array([4.0])) == pytest.approx(np.log(0.3))
    assert levels.crps(np.array([4.0])) == pytest.approx(0.07**2 + 0.08**2 + 0.1**2 + 0.6**2)


@pytest.mark.parametrize("components", [1, 2, 13])
def test_normal_mixture_matches_scipy(components):
    rng = np.random.default_rng(components)
    means, sds, ratings = (
        rng.normal(3, 1, (6, components)),
        rng.uniform(0.3, 1, (6, components)),
        rng.normal(3, 1, 6),
    )
    mixture = NormalMixture(means, sds)

    def cumulative(points):
        return stats.norm.cdf(np.reshape(points, (-1, 1)), means, sds).mean(axis=1)

    for share in (0.001, 0.055, 0.5, 0.945):
        np.testing.assert_allclose(cumulative(mixture.quantile(share)), share, atol=1e-4)
    np.testing.assert_allclose(mixture.below_and_up_to(ratings)[0], cumulative(ratings), atol=1e-6)
    np.testing.assert_allclose(
        mixture.log_score(ratings), np.log(stats.norm.pdf(ratings[:, None], means, sds).mean(axis=1))
    )
    grid = np.linspace(-6, 12, 9001)
    squares = [(cumulative(point) - (ratings <= point)) ** 2 for point in grid]
    np.testing.assert_allclose(mixture.crps(ratings), integrate.trapezoid(squares, grid, axis=0), atol=2e-3)
    wanted = np.diff([cumulative(edge) for edge in (-99, 1.5, 2.5, 3.5, 4.5, 99)], axis=0).T
    np.testing.assert_allclose(mixture.on(STARS).probabilities, wanted, atol=1e-6)


def test_far_levels_keep_their_tiny_probabilities():
    far = NormalMixture(np.array([[1.0]]), np.array([[0.3]])).on(STARS).probabilities[0, -1]
    assert far == pytest.approx(stats.norm.sf(3.5 / 0.3), rel=1e-6, abs=0)


def test_intervals_match_arviz():
    draws = np.random.default_rng(0).gamma(2, size=(3, 501))
    np.testing.assert_allclose(np.transpose(Interval(0.8).of(draws)), array_stats.eti(draws, 0.8))
    np.testing.assert_allclose(np.transpose(Interval(0.8, "hdi").of(draws)), array_stats.hdi(draws, 0.8))


def test_tied_items_share_the_top_place_fairly():
    places = np.empty((3000, 3), np.int32)
    scores = np.tile(np.float32([0, 9, 0, 0, -1]), (3000, 1, 1))
    count_ranks(
        scores,
        np.array([[True, False, True, True, True]]),
        np.arange(5),
        np.array([0, 3]),
        np.array([0, 2, 3]),
        0,
        places,
    )
    assert (np.sort(places, axis=1) == [1, 2, 3]).all()
    np.testing.assert_allclose((places == 1).mean(axis=0), 1 / 3, atol=0.03)
