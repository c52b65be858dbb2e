"""Each conditional against its formula in plain NumPy. Copies of one problem stand in for repeated draws."""

import numpy as np
import pytest
from scipy import linalg, stats

import bayesrec as br
from bayesrec.factor.design import Design, Side
from bayesrec.factor.kernels import (
    embeddings,
    grams,
    noise_scales,
    population,
    scores,
    thresholds,
    time_effects,
)
from bayesrec.factor.kernels.latent import draw_latent
from bayesrec.factor.kernels.rescaling import NOTHING
from bayesrec.factor.likelihoods import Gaussian, Ordinal
from bayesrec.factor.likelihoods.base import ResponsePrior
from bayesrec.factor.terms.embedding_steps import Population
from bayesrec.factor.terms.timeline import SESSION, Timeline
from bayesrec.runtime.stacks import WIDEST_STACK
from bayesrec.runtime.streams import stream_key

COPIES = 4000


def floats(values):
    return np.ascontiguousarray(values, np.float32)


def arranged(users, items, shape, times=None):
    """Return the design of these pairs, with every user and item in it."""
    ids = br.Ratings.from_matrix(np.eye(*shape) + np.eye(*shape, 1) + 0.5)
    data = br.Ratings(ids.users, ids.items, users, items, np.zeros(len(users)), times, ids.scale)
    sides = Side(np.arange(shape[0]), shape[0], shape[0]), Side(np.arange(shape[1]), shape[1], shape[1])
    return Design(data, *sides, np.arange(len(users)), data.by_user.starts, items.astype(np.int32))


def copies_of(count, days=None):
    """Return the design of COPIES users who all rated the same items."""
    times = None if days is None else np.tile(days, COPIES) * 86_400.0
    return arranged(
        np.arange(COPIES).repeat(count), np.tile(np.arange(count), COPIES), (COPIES, max(count, 2)), times
    )


def tiled(values):
    return floats(np.r_[np.tile(values, COPIES), np.zeros(WIDEST_STACK)])


def assert_gaussian(draws, mean, covariance):
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4.5 / np.sqrt(len(draws))
    assert np.abs(np.atleast_2d(np.cov(white)) - np.eye(len(mean))).max() < 6.5 / np.sqrt(len(draws))


def positive_definite(rng, size):
    return np.cov(rng.normal(size=(size, 3 * size))) * 3


@pytest.mark.parametrize(
    ("rank", "count", "relaxation"), [(1, 3, 0.0), (8, 0, 0.0), (11, 200, 0.0), (32, 40, -0.6)]
)
def test_rows_are_draws_from_the_regression_posterior(rank, count, relaxation):
    rng = np.random.default_rng(rank)
    neighbours, roots = floats(rng.normal(size=(count, rank + 1))), floats(rng.uniform(0.5, 2, count))
    layout, observed = copies_of(count), tiled(rng.normal(size=count))
    prior_mean, prior_precision = rng.normal(size=rank + 1), positive_definite(rng, rank + 1)
    design, weights = np.c_[neighbours[:, :-1], np.ones(count)], (1.3 * roots) ** 2
    covariance = np.linalg.inv(prior_precision + design.T * weights @ design)
    mean = covariance @ (
        prior_precision @ prior_mean + design.T * weights @ (observed[:count] - neighbours[:, -1])
    )

    packed = grams.Regressors.empty(count, rank)
    grams.pack(neighbours, roots, packed)
    prior = Population(None, np.tile(prior_mean, (1, COPIES, 1)), prior_precision[None]).prior(True)
    before = floats(rng.multivariate_normal(mean, covariance, COPIES))
    drawn, own_roots = before.copy(), np.full(COPIES, 1.3, np.float32)
    embeddings.draw_embeddings(
        stream_key(0),
        0,
        COPIES // 8 - 1,
        layout.regressions["users"].batches,
        observed,
        packed,
        own_roots,
        prior,
        relaxation,
        drawn,
    )
    np.testing.assert_array_equal(drawn[-8:], before[-8:])
    assert_gaussian(drawn, mean, covariance)
    assert np.corrcoef(before[:, 0], drawn[:, 0])[0, 1] == pytest.approx(relaxation, abs=0.06)


@pytest.mark.parametrize("rank", [1, 2, 3, 7, 8, 9, 16, 30, 32, 33, 70])
def test_rows_that_share_some_neighbours_each_get_their_own_regression(rank):
    rng = np.random.default_rng(rank)
    n_rows, n_neighbours, size = 21, 700, rank + 1
    rated = rng.random((n_rows, n_neighbours)) < rng.beta(0.5, 0.5, (n_rows, 1)) * rng.beta(
        0.7, 0.5, n_neighbours
    )
    rated[3] = False
    targets, neighbours = rng.normal(size=rated.shape), floats(rng.normal(size=(n_neighbours, size)))
    # The rows are items here, so their targets are scattered over the users' order.
    layout = arranged(*np.nonzero(rated.T), rated.T.shape)
    observed = layout.padded(targets.T[rated.T])
    roots, packed = floats(rng.uniform(0.5, 2, n_neighbours)), grams.Regressors.empty(n_neighbours, rank)
    grams.pack(neighbours, roots, packed)
    precisions = np.array([positive_definite(rng, size) for _ in range(3)])
    prior = Population(None, rng.normal(size=(3, 7, size)), precisions).prior(True)
    own_roots, drawn = floats(rng.uniform(0.5, 2, n_rows)), np.zeros((n_rows, size), np.float32)
    # A relaxation of -1 mirrors a row in its conditional mean, with no noise.
    embeddings.draw_embeddings(
        stream_key(0),
        0,
        3,
        layout.regressions["items"].batches,
        observed,
        packed,
        own_roots,
        prior,
        -1.0,
        drawn,
    )
    design = np.c_[neighbours[:, :-1], np.ones(n_neighbours)]
    for row in range(n_rows):
        weighted = design.T * rated[row] * (roots * own_roots[row]) ** 2
        weighted_mean = prior.weighted_means[row] + weighted @ (targets[row] - neighbours[:, -1])
        mean = np.linalg.solve(precisions[row % 3] + weighted @ design, weighted_mean)
        np.testing.assert_allclose(drawn[row] / 2, mean, atol=2e-4)


@pytest.mark.parametrize("rank", [3, 8, 19])
def test_scores(rank):
    rng = np.random.default_rng(rank)
    layout = copies_of(3)
    users, items = (floats(rng.normal(size=(count, rank + 1))) for count in (COPIES, 3))
    found = layout.padded()
    scores.score_ratings(
        0, COPIES, layout.starts, layout.item_of, users, items, scores.factors_of(users), found
    )
    wanted = users[:, :-1] @ items[:, :-1].T + users[:, -1:] + items[:, -1]
    np.testing.assert_allclose(found[:-WIDEST_STACK], wanted.ravel(), atol=1e-5)


def test_latent_ratings_are_truncated_normals_even_far_out():
    likelihood = Ordinal(n_levels=4, user_noise=True, anchor=1, center=0.2)
    levels = np.array([0, 1, 2, 3, 0, 3, 1, 2, 2])
    means, response = np.array([0.0, 0.3, -1, 1, 6, -6, 5, -4, 0.5]), np.log([0.7, 1.1, 0.8])
    layout, latent = copies_of(9), tiled(np.zeros(9))
    arguments = (layout.starts, tiled(levels), tiled(means), NOTHING, likelihood.anchor, likelihood.center)
    draw_latent(stream_key(0), 0, COPIES, *arguments, floats(np.tile(response, (COPIES, 1))), latent)
    edges = np.array([-np.inf, -0.5, 0.2, 1.3, np.inf])
    for draws, level, mean in zip(latent[:-WIDEST_STACK].reshape(COPIES, -1).T, levels, means, strict=True):
        law = stats.truncnorm(*(edges[level : level + 2] - mean) / 0.8, loc=mean, scale=0.8)
        assert stats.kstest(draws, law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "likelihood",
    [
        Ordinal(n_levels=4, user_noise=True, anchor=1, center=0.2),
        Ordinal(n_levels=4, user_noise=False, center=-0.4),
        Ordinal(n_levels=2, user_noise=True),
        Gaussian(user_noise=True),
        Gaussian(user_noise=True, user_amplitude=True),
    ],
)
def test_responses_reach_the_posterior_that_importance_sampling_finds(likelihood):
    rng = np.random.default_rng(1)
    means, size = rng.normal(size=11), likelihood.n_personal
    observed = (
        rng.integers(likelihood.n_levels, size=11) if isinstance(likelihood, Ordinal) else rng.normal(size=11)
    )
    prior_mean, covariance = np.full(size, -0.2), 0.15 * (np.eye(size) + 0.5)
    proposals = np.zeros((200_000, len(likelihood.labels)))
    proposals[:, :size] = rng.multivariate_normal(prior_mean, covariance, len(proposals))
    noise = np.exp(proposals[:, -1:])
    if isinstance(likelihood, Ordinal):
        cutpoints = np.c_[np.zeros(len(noise)), np.exp(proposals[:, :-1]).cumsum(axis=1)]
        edges = np.pad(
            cutpoints - cutpoints[:, [likelihood.anchor]] + likelihood.center,
            ((0, 0), (1, 1)),
            constant_values=(-99, 99),
        )
        chances = stats.norm.cdf(edges[:, observed + 1], means, noise) - stats.norm.cdf(
            edges[:, observed], means, noise
        )
    else:
        amplitude = np.exp(proposals[:, :1]) if likelihood.user_amplitude else 1
        chances = stats.norm.pdf(observed, amplitude * means, amplitude * noise)
    weights = chances.prod(axis=1)

    layout, drawn = copies_of(11), floats(proposals[:COPIES])
    prior = ResponsePrior.of(COPIES, prior_mean[None, None], np.linalg.inv(covariance)[None], size)
    ratings, latent = (0, COPIES, layout.starts, tiled(observed), tiled(means), NOTHING), tiled(means)
    for step in range(60):
        if isinstance(likelihood, Ordinal):
            thresholds.draw_thresholds(
                stream_key(step), *ratings, likelihood.anchor, likelihood.center, prior, drawn
            )
        else:
            noise_scales.draw_noise_scales(stream_key(step), *ratings, prior, drawn, latent)
    wanted = proposals[:, :size]
    assert_gaussian(
        drawn[:, :size], np.average(wanted, 0, weights), np.atleast_2d(np.cov(wanted.T, aweights=weights))
    )


def test_bias_drift_days_and_sessions_are_one_gaussian_block():
    days, latent = np.array([0, 0, 0.5, 30, 90, 90.5]), np.array([1.0, 0.4, 0.9, -0.5, 0.2, 1.5])
    design, variances = copies_of(6, days), np.array([[0.4, 0.2, 0.3, 0.1]])
    timeline = tuple(Timeline.of(design, SESSION)[:5])
    users, deviations = floats(np.tile([0.5, -0.3], (COPIES, 1))), np.full(COPIES, -0.5, np.float32)
    effects, *summaries = np.zeros((3, 5 * COPIES), np.float32)
    residuals = tiled(latent), tiled([-0.3] * 6), NOTHING, effects, np.full(COPIES, 1.5, np.float32)
    time_effects.summarize(0, COPIES, design.starts, timeline, residuals, tuple(summaries))
    layers = tuple(np.zeros(count * COPIES, np.float32) for count in (3, 3, 5))
    block = timeline, tuple(summaries), deviations, variances, users, layers, effects
    time_effects.draw_effects(stream_key(0), 0, COPIES, *block)

    of_day, of_session = np.eye(3)[[0, 0, 0, 1, 2, 2]], np.eye(5)[[0, 0, 1, 2, 3, 4]]
    matrix = np.c_[np.ones(6), of_day[:, 1:], of_day, of_session]
    prior = linalg.block_diag(0.4, 0.2 * np.array([[1, 1], [1, 3]]), 0.3 * np.eye(3), 0.1 * np.eye(5))
    covariance = np.linalg.inv(np.linalg.inv(prior) + 1.5**2 * matrix.T @ matrix)
    mean = covariance @ (1.5**2 * matrix.T @ latent + 0.2 / 0.4 * np.eye(11)[0])
    drifts, *others = (layer.reshape(COPIES, -1) for layer in layers)
    assert_gaussian(np.c_[users[:, 1], drifts[:, 1:], *others], mean, covariance)


def test_wishart_moments():
    inverse_scale = positive_definite(np.random.default_rng(0), 3)
    drawn = np.array([population.draw_wishart(np.uint64(key), 6, inverse_scale) for key in range(20_000)])
    law = stats.wishart(6, np.linalg.inv(inverse_scale))
    assert np.abs((drawn.mean(axis=0) - law.mean()) / np.sqrt(law.var() / len(drawn))).max() < 4
    np.testing.assert_allclose(drawn.var(axis=0), law.var(), rtol=0.07)


def test_coefficients_reach_their_matrix_normal():
    rng = np.random.default_rng(0)
    design, values, precision = rng.normal(size=(9, 3)), rng.normal(size=(9, 2)), positive_definite(rng, 2)
    gram, shrinkage, current, drawn = design.T @ design, np.array([1.0, 5.0, 0.3]), np.zeros((3, 2)), []
    for key in range(10 * COPIES):
        population.draw_coefficients(
            np.uint64(key), gram, design.T @ values, precision, shrinkage, -0.6, current
        )
        drawn.append(current.ravel().copy())
    across = np.linalg.inv(gram + np.diag(shrinkage))
    assert_gaussian(
        np.array(drawn[10::10]),
        (across @ design.T @ values).ravel(),
        np.kron(across, np.linalg.inv(precision)),
    )


def test_shrinkage_reaches_the_posterior_that_importance_sampling_finds():
    rng, squares, kinds = np.random.default_rng(0), np.array([9.0, 0.5, 4.0]), np.array([0, 1, 1])
    proposals = rng.gamma(2, 1 / rng.gamma(0.5, 1 / 2, (400_000, 1)), (400_000, 2))
    weights = (proposals**1.5 * np.exp(-proposals * squares[1:] / 2)).prod(axis=1)
    current, drawn = np.ones(3), []
    for key in range(5 * COPIES):
        population.draw_shrinkage(np.uint64(key), squares, 3, kinds, current)
        drawn.append(np.log(current[1:]))
    logs = np.log(proposals)
    assert_gaussian(np.array(drawn[5::5]), np.average(logs, 0, weights), np.cov(logs.T, aweights=weights))
    assert current[0] == 1
