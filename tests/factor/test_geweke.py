"""Geweke's (2004) test: sweeps that alternate with fresh data must keep the prior as their marginal."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from bayesrec.factor.conditionals import grams, population
from bayesrec.factor.layout import Layout
from bayesrec.factor.link import Link
from bayesrec.factor.state import Problem, State
from scipy import stats

from bayesrec.factor.covariates import Covariates
from bayesrec.factor.priors import LEVEL_SHAPE, SHRINKAGE_SHAPE, FactorPriors
from bayesrec.factor.sweep import Sweeper
from bayesrec.runtime.streams import stream_key
from bayesrec.runtime.thread_pool import ThreadPool

USERS = np.array([0, 0, 0, 0, 1, 1, 2, 2, 2])
ITEMS = np.array([0, 1, 2, 3, 0, 2, 1, 2, 3])
OCCASIONS = {"day": np.array([0, 0, 0, 1, 2, 2, 3, 3, 4]), "sitting": np.array([0, 0, 1, 2, 3, 3, 4, 5, 6])}
RANK, SWEEPS, LIMIT = 2, 12_000, 4.2
LINKS = {
    "ordinal": Link(5, user_noise=True, anchor=1, center=-0.3),
    "gaussian": Link(0, user_noise=True, user_amplitude=True),
    "plain": Link(0, user_noise=False),
}


def make_problem(link):
    def covariates(n_rows):
        design = np.c_[np.ones(n_rows), np.random.default_rng(n_rows).normal(0, 0.7, (n_rows, 2))]
        return Covariates(design.astype(np.float32), None, None, None, np.array([0, 1, 1]), None, None)

    layout = Layout.of(USERS, ITEMS, (3, 4), np.zeros(len(USERS)), OCCASIONS if link.user_noise else {})
    priors = FactorPriors(strength=8, day_sd=0.5)
    return Problem(layout, link, RANK, priors, None, covariates(3), covariates(4), np.zeros(link.style_size))


def draw_prior(problem, state, rng):
    """Write a draw from the prior into `state`, with no code of the sampler's."""
    priors, link = problem.priors, problem.link

    def precision_and_normals(variances, count):
        size = len(variances)
        samples = rng.normal(size=(size + 9, size)) / np.sqrt(8 * variances)
        precision = samples.T @ samples
        return precision, rng.normal(size=(count, size)) @ np.linalg.cholesky(np.linalg.inv(precision)).T

    state.factor_scale[0] = rng.gamma(30, 1 / 30)
    variances = priors.row_variances(RANK) * [*state.factor_scale.repeat(RANK), 1]
    for side, covariates in ((state.users, problem.user_covariates), (state.items, problem.item_covariates)):
        side.shrinkage[1:] = rng.gamma(SHRINKAGE_SHAPE, 1 / rng.gamma(LEVEL_SHAPE, 1 / 2), 2)
        side.precision[:], normals = precision_and_normals(variances, 3 + len(side.rows))
        side.coefficients[:] = normals[:3] / np.sqrt(side.shrinkage)[:, None]
        side.rows[:] = covariates.rated @ side.coefficients + normals[3:]
    styles = state.styles
    if link.user_noise:
        styles.precision[:], normals = precision_and_normals(np.full(link.n_personal, priors.style_sd**2), 3)
        styles.coefficients[0] = rng.normal(*link.style_mean_prior())
        styles.rows[:] = styles.coefficients + normals
        for values, sds in state.effects.values():
            sds[0] = abs(rng.normal(0, priors.day_sd))
            values[:] = rng.normal(0, sds[0], len(values))
    else:
        styles.rows[:] = -0.5 * np.log(rng.gamma(priors.noise_shape, 1 / priors.noise_rate))


def scores_of(state):
    users, items = state.users.rows[USERS], state.items.rows[ITEMS]
    scores = (users[:, :-1] * items[:, :-1]).sum(axis=1) + users[:, -1] + items[:, -1]
    return scores + sum(effects.values[OCCASIONS[kind]] for kind, effects in state.effects.items())


def draw_data(problem, state, rng):
    link, styles = problem.link, np.exp(state.styles.rows[USERS])
    latent = rng.normal(scores_of(state), styles[:, -1])
    if link.is_ordinal:
        cutpoints = np.c_[np.zeros(len(USERS)), styles[:, :-1].cumsum(axis=1)]
        latent = (latent[:, None] > cutpoints - cutpoints[:, [link.anchor]] + link.center).sum(axis=1)
    if link.user_amplitude:
        latent *= styles[:, 0]
    problem.layout.observed[: len(USERS)] = latent


def statistics(problem, state):
    scores, observed, styles = scores_of(state), problem.layout.observed[: len(USERS)], state.styles
    values = [np.tanh(scores).mean(), np.log1p(scores**2).mean(), np.tanh(scores * (observed - 1)).mean()]
    values += [np.log1p((observed - scores) ** 2).mean(), *styles.rows.mean(axis=0), (styles.rows**2).mean()]
    for side, covariates in ((state.users, problem.user_covariates), (state.items, problem.item_covariates)):
        residuals = side.rows - covariates.rated @ side.coefficients
        scaled = side.coefficients * np.sqrt(side.shrinkage)[:, None]
        values += [(part @ side.precision * part).mean() for part in (residuals, scaled)]
        values += [
            np.log(side.precision[0, 0]),
            np.log(side.precision[-1, -1]),
            np.tanh(side.precision[0, 1]),
        ]
        values += [np.mean(1 / (1 + side.shrinkage[1:])), np.log1p(side.rows[:, -1] ** 2).mean()]
    values += [state.factor_scale[0], np.log(state.factor_scale[0]) ** 2]
    if problem.link.user_noise:
        residuals = styles.rows - styles.coefficients
        values += [(residuals @ styles.precision * residuals).mean(), np.log(styles.precision[0, 0])]
        scaled = {kind: drawn / sds[0] for kind, (drawn, sds) in state.effects.items()}
        values += [sds[0] for _, sds in state.effects.values()] + [
            np.mean(each**2) for each in scaled.values()
        ]
        values += [np.mean(scaled["day"][OCCASIONS["day"]] * scaled["sitting"][OCCASIONS["sitting"]])]
    return values


def z_scores(link, sweeps=SWEEPS):
    problem, rng = make_problem(link), np.random.default_rng(0)
    state = State.initial(problem, 0, 0)
    independent, chained = [], []
    for _ in range(sweeps // 3):
        draw_prior(problem, state, rng)
        draw_data(problem, state, rng)
        independent.append(statistics(problem, state))
    sweeper = Sweeper(problem, state, stream_key(1), ThreadPool())
    for number in range(sweeps):
        draw_data(problem, state, rng)
        sweeper.sweep(number)
        chained.append(statistics(problem, state))
    chained = np.array(chained).T
    errors = np.hypot(array_stats.mcse(chained[:, None, :]), stats.sem(independent))
    return (chained.mean(axis=1) - np.mean(independent, axis=0)) / errors


@pytest.mark.parametrize("name", LINKS)
def test_sweeps_keep_the_joint_distribution(name):
    assert np.abs(z_scores(LINKS[name])).max() < LIMIT


def test_a_wishart_with_two_degrees_too_many_is_caught(monkeypatch):
    right = population.draw_wishart
    monkeypatch.setattr(
        population, "draw_wishart", lambda key, degrees, scale: right(key, degrees + 2, scale)
    )
    assert np.abs(z_scores(LINKS["ordinal"], SWEEPS // 4)).max() > LIMIT


def test_rows_that_overweigh_their_ratings_are_caught(monkeypatch):
    right = grams.pack
    monkeypatch.setattr(grams, "pack", lambda values, roots, *out: right(values, 1.5 * roots, *out))
    assert np.abs(z_scores(LINKS["plain"], SWEEPS // 4)).max() > LIMIT
