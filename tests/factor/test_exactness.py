"""Parameters from the prior and data from those are a draw from the posterior, and a sweep must keep it one.

So no statistic may differ, on average over independent draws, between before and after a few sweeps
(Geweke, 2004). The data have 1,000 ratings, the rank is 16 and the priors are the default ones.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrec as br
from bayesrec.factor.design import Design
from bayesrec.factor.kernels import grams, population
from bayesrec.factor.priors import LEVEL_SHAPE, SHRINKAGE_SHAPE
from bayesrec.factor.sweep import Chain

RANK, REPLICATES, SWEEPS, LIMIT = 16, 600, 3, 4.0
MODELS = {
    "ordinal": br.MatrixFactorization(RANK, pattern_rank=2),
    "gaussian": br.MatrixFactorization(RANK, "gaussian", pattern_rank=2),
    "plain": br.MatrixFactorization(RANK, "gaussian", user_noise=False, pattern_rank=0, day_effect=False),
}


def made_up_ratings():
    """Only who rated what and when matters. Users have from 2 to 38 ratings."""
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((50, 40)) < np.linspace(0.05, 0.95, 50)[:, None])
    days, hours = rng.integers(3, size=(2, len(users)))
    frame = pd.DataFrame({"user": users, "item": items, "rating": rng.integers(1, 6, len(users))})
    return br.Ratings.from_frame(frame.assign(time=days**4 * 86_400.0 + hours * 3600))


class Simulation:
    """Writes draws from the model into a chain, with no code of the sampler's."""

    def __init__(self, model, ratings):
        self.design, self.rng, self.priors = Design.of(ratings), np.random.default_rng(1), model.priors
        self.parts = model.resolved(ratings).parts(self.design)
        self.chain = Chain(self.design, self.parts, 0, (0,))
        self.chain.sweeps = 100  # past the sweeps that aren't overrelaxed
        self.state, self.likelihood = self.chain.state, self.parts[0]
        self.observed = self.chain.likelihood.ratings[1][: len(self.design)]
        self.users, self.items = self.design.user_of, self.design.item_of
        self.groups = {}
        if len(self.parts) > 2:
            self.timeline = timeline = self.parts[1].timeline(self.design)
            days = np.arange(len(timeline.elapsed)).repeat(np.diff(timeline.sessions))[timeline.session_of]
            self.groups = {"drift": days, "day": days, "sitting": timeline.session_of}

    def precision_and_normals(self, variances, count):
        samples = self.rng.normal(size=(len(variances) + 9, len(variances))) / np.sqrt(8 * variances)
        precision = samples.T @ samples
        root = np.linalg.cholesky(np.linalg.inv(precision))
        return precision, self.rng.normal(size=(count, len(variances))) @ root.T

    def draw_prior(self):
        state, rng, priors = self.state, self.rng, self.priors
        state["factor_scale"][0] = rng.gamma(3, 1 / 3)
        variances = np.r_[
            np.full(RANK, state["factor_scale"][0] * priors.interaction_sd / 4), priors.bias_sd**2
        ]
        for name, covariates in self.parts[-1].covariates.items():
            (n_rows, count), shrinkage = covariates.rated.shape, state[f"{name}_shrinkage"]
            if count > 1:
                shrinkage[1:] = rng.gamma(
                    SHRINKAGE_SHAPE, 1 / rng.gamma(LEVEL_SHAPE, 1 / (count - 1)), count - 1
                )
            state[f"{name}_precision"][:], normals = self.precision_and_normals(variances, count + n_rows)
            state[f"{name}_coefficients"][:] = normals[:count] / np.sqrt(shrinkage)[:, None]
            state[f"{name}_rows"][:] = covariates.rated @ state[f"{name}_coefficients"] + normals[count:]
        rows = state["responses_rows"]
        if self.likelihood.user_noise:
            variances = np.full(rows.shape[1], priors.style_sd**2)
            state["responses_precision"][:], normals = self.precision_and_normals(variances, len(rows))
            state["responses_coefficients"][0] = rng.normal(*self.likelihood.mean_prior())
            rows[:] = state["responses_coefficients"] + normals
        else:
            rows[:] = -0.5 * np.log(rng.gamma(priors.noise_shape, 1 / priors.noise_rate))
        for name in self.groups:
            sd, effects = state[f"{name}_sd"], state[f"{name}_effects"]
            sd[0] = abs(rng.normal(0, priors.drift_sd if name == "drift" else priors.day_sd))
            effects[:] = rng.normal(0, sd[0], len(effects))
            if name == "drift":
                steps = np.split(effects * np.sqrt(self.timeline.elapsed), self.timeline.days[1:-1])
                effects[:] = np.concatenate([own.cumsum() for own in steps])

    def scores(self):
        users, items = self.state["users_rows"][self.users], self.state["items_rows"][self.items]
        scores = (users[:, :-1] * items[:, :-1]).sum(axis=1) + users[:, -1] + items[:, -1]
        return scores + sum(
            self.state[f"{name}_effects"][of_rating] for name, of_rating in self.groups.items()
        )

    def edges(self):
        """Return the ends of each rating's levels."""
        gaps = np.exp(self.state["responses_rows"][self.users, :-1])
        cutpoints = np.c_[np.zeros(len(gaps)), gaps.cumsum(axis=1)]
        cutpoints += self.likelihood.center - cutpoints[:, [self.likelihood.anchor]]
        return np.pad(cutpoints, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))

    def draw_data(self):
        sizes = np.exp(self.state["responses_rows"][self.users])
        latent = self.rng.normal(self.scores(), sizes[:, -1])
        if sizes.shape[1] > 2:
            self.observed[:] = (latent[:, None] > self.edges()[:, 1:]).sum(axis=1)
        else:
            self.observed[:] = latent * (sizes[:, 0] if self.likelihood.user_noise else 1)
        self.chain.restore(self.state)

    def statistics(self):
        state, scores = self.state, self.scores()
        rows, sizes = state["responses_rows"], np.exp(state["responses_rows"][self.users])
        if sizes.shape[1] > 2:
            ends = np.take_along_axis(self.edges(), self.observed.astype(int)[:, None] + [0, 1], axis=1)
            misfit = -np.log(np.diff(stats.norm.cdf((ends - scores[:, None]) / sizes[:, -1:])) + 1e-12)
        else:
            misfit = (
                (self.observed / (sizes[:, 0] if self.likelihood.user_noise else 1) - scores) / sizes[:, -1]
            ) ** 2
        found = {"misfit": misfit.mean(), "score": np.tanh(scores).mean(), "size": np.log(np.mean(scores**2))}
        found |= {f"response {at}": value for at, value in enumerate(rows.mean(axis=0))}
        found["factor scale"] = np.log(state["factor_scale"][0])
        for name, covariates in self.parts[-1].covariates.items():
            own, coefficients, precision, shrinkage = (
                state[f"{name}_{part}"] for part in ("rows", "coefficients", "precision", "shrinkage")
            )
            residuals = own - covariates.rated @ coefficients
            scaled = coefficients * np.sqrt(shrinkage)[:, None]
            found[f"{name} residuals"] = (residuals @ precision * residuals).mean()
            found[f"{name} coefficients"] = (scaled @ precision * scaled).mean()
            found[f"{name} factor precision"] = np.log(precision[:-1, :-1].trace())
            found[f"{name} bias precision"] = np.log(precision[-1, -1])
            found[f"{name} shrinkage"] = np.log(shrinkage).mean()
            found[f"{name} biases"] = np.log(np.mean(own[:, -1] ** 2))
        if self.likelihood.user_noise:
            residuals, precision = rows - state["responses_coefficients"], state["responses_precision"]
            found["response residuals"] = (residuals @ precision * residuals).mean()
            found["noise spread"] = np.log(precision[-1, -1])
            found["stretch spread"] = np.log(precision[:-1, :-1].sum())
            found["mean noise"], found["mean stretch"] = state["responses_coefficients"][0, [-1, 0]]
        for name in self.groups:
            found[f"{name} sd"] = np.log(sd := state[f"{name}_sd"][0])
            found[f"{name} effects"] = np.mean((state[f"{name}_effects"] / sd) ** 2)
        return found


def z_scores(name, replicates=REPLICATES):
    simulation, changes = Simulation(MODELS[name], made_up_ratings()), []
    for _ in range(replicates):
        simulation.draw_prior()
        simulation.draw_data()
        before = pd.Series(simulation.statistics())
        for _ in range(SWEEPS):
            simulation.chain.sweep()
        changes.append(pd.Series(simulation.statistics()) - before)
    changes = pd.DataFrame(changes)
    assert changes.notna().all(axis=None)
    return (changes.mean() / changes.sem()).dropna()


@pytest.mark.parametrize("name", MODELS)
def test_sweeps_keep_the_joint_distribution(name):
    found = z_scores(name)
    assert found.abs().max() < LIMIT, found[found.abs() > 3]


@pytest.mark.parametrize("name", MODELS)
def test_a_likelihood_that_is_six_percent_too_precise_is_caught(name, monkeypatch):
    right = grams.pack
    monkeypatch.setattr(
        grams, "pack", lambda rows, roots, out: right(rows, np.float32(1.06**0.5) * roots, out)
    )
    assert z_scores(name).abs().max() > 1.25 * LIMIT


def test_a_wishart_with_two_degrees_too_many_is_caught(monkeypatch):
    right = population.draw_wishart
    monkeypatch.setattr(
        population, "draw_wishart", lambda key, degrees, scale: right(key, degrees + 2, scale)
    )
    assert z_scores("plain", REPLICATES // 4).abs().max() > 1.5 * LIMIT
