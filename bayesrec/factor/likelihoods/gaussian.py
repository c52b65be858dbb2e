"""The Gaussian likelihood, with an amplitude and a noise sd for each user or one noise sd for all."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.data.scale import Scale
from bayesrec.factor.design import Design
from bayesrec.factor.kernels import noise_scales, population
from bayesrec.factor.likelihoods.base import Latent, Likelihood, ResponseStep
from bayesrec.factor.priors import RESOLUTION, UNIT_SD
from bayesrec.factor.sweep import Arrays, Chain, Step
from bayesrec.factor.trace import Trace
from bayesrec.posterior.model import Run
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import NormalMixture, Predictive


@dataclass(frozen=True, kw_only=True, eq=False)
class Gaussian(Likelihood):
    """rating = `center` + `unit` x amplitude x (score + noise).

    The `textbook` form has a noise sd of 1, and predictions that may leave the scale.
    """

    unit: float = 1.0
    user_amplitude: bool = False
    textbook: bool = False

    @classmethod
    def of(cls, ratings: Ratings, **settings: Any) -> Self:
        """Return the likelihood that standardises `ratings`."""
        unit = float(ratings.values.std()) or (ratings.scale.high - ratings.scale.low) / 4
        return cls(
            center=float(ratings.values.mean()), unit=unit, user_amplitude=settings["user_noise"], **settings
        )

    @property
    def labels(self) -> list[str]:
        """The names of the response parameters."""
        return ["log amplitude"] * self.user_amplitude + ["log noise"]

    def mean_prior(self) -> np.ndarray:
        """Expect noise to be half of the ratings' variance. The mean log amplitude sets the unit."""
        return np.transpose([(0.0, UNIT_SD)] * self.user_amplitude + [(np.log(0.7), 1.0)])

    def step(self, chain: Chain) -> Step:
        """Start from unit noise."""
        design = chain.design
        if "standardized" not in design.memo:
            design.memo["standardized"] = design.padded(
                (design.ratings.values[design.rows] - self.center) / self.unit
            )
        step = _Step(chain, self, design.memo["standardized"], np.zeros(len(self.labels)))
        step.refresh()
        return step

    def forecast(self, latent: Latent, scale: Scale) -> Forecast:
        """Return expected ratings, their draws and the predictive."""
        means, sds = self._moments(latent)
        draws, mixture = np.clip(means, *self._bounds(scale)), NormalMixture(means, sds, *self._bounds(scale))
        return Forecast(draws.mean(axis=1, dtype=np.float64), mixture.on(scale), draws)

    def expected_draws(self, latent: Latent, scale: Scale) -> np.ndarray:
        """Return the expected ratings, of shape (pairs, draws)."""
        return np.clip(self._moments(latent)[0], *self._bounds(scale))

    def draw_predictive(self, latent: Latent, scale: Scale) -> Predictive:
        """Return the next rating's distribution given each draw."""
        means, sds = (part.reshape(-1, 1) for part in self._moments(latent))
        return NormalMixture(means, sds, *self._bounds(scale)).on(scale)

    def _moments(self, latent: Latent) -> tuple[np.ndarray, np.ndarray]:
        count = latent.n_draws
        amplitudes = latent.sizes[:, 0, :count] if self.user_amplitude else np.ones((len(latent.sizes), 1))
        units = self.unit * amplitudes.astype(np.float64)
        return self.center + units[latent.slots] * latent.scores[:, :count], (units * latent.sds[:, :count])[
            latent.slots
        ]

    def _bounds(self, scale: Scale) -> tuple[float, float]:
        return (-np.inf, np.inf) if self.textbook else (scale.low, scale.high)

    def rating_units(self, sizes: np.ndarray, ratings: Ratings, users: np.ndarray) -> np.ndarray:
        """Return the unit times the amplitude."""
        return self.unit * sizes[..., 0] ** self.user_amplitude

    def normalized(self, draw: int) -> tuple[float, float, np.ndarray]:
        """Take a typical amplitude of 1 as the unit."""
        log_amplitude = float(self.responses.coefficients[draw, 0, 0]) * self.user_amplitude
        return (
            np.exp(-log_amplitude),
            0.0,
            np.array([-log_amplitude, log_amplitude][-len(self.labels) :], np.float32),
        )

    def with_prior_draws(self, run: Run, random: np.random.Generator) -> Self:
        """Also draw the one noise sd, where there is one."""
        drawn = super().with_prior_draws(run, random)
        if not self.user_noise and not self.textbook:
            drawn.responses.coefficients[:, 0, 0] = -0.5 * np.log(
                random.gamma(self.priors.noise_shape, 1 / self.priors.noise_rate, run.total)
            )
        return drawn

    def log_prior(self) -> Arrays:
        """Also cover the one noise sd."""
        if self.user_noise or self.textbook:
            return super().log_prior()
        logs = -2.0 * self.responses.coefficients[:, 0, 0]
        return {"noise_sd": (self.priors.noise_shape - 1) * logs - self.priors.noise_rate * np.exp(logs)}

    def twin(self, design: Design, scores: Any, users: np.ndarray) -> None:
        """Add the amplitudes, the noise and the observed ratings."""
        import pymc as pm
        import pytensor.tensor as pt

        unit: Any = self.unit
        noise: Any = 1.0
        if self.user_noise:
            logs = self.twin_parameters()
            noise = pm.Deterministic("noise_sd", pt.exp(logs[:, -1]), dims="user")[users]
            unit *= pm.Deterministic("amplitude", pt.exp(logs[:, 0]), dims="user")[users]
            pm.Potential("resolution", -0.5 * ((RESOLUTION * self.unit / (unit * noise)) ** 2).sum())
        elif not self.textbook:
            precision = pm.Gamma("noise_precision", self.priors.noise_shape, self.priors.noise_rate)
            noise = pm.Deterministic("noise_sd", precision**-0.5)
        pm.Normal(
            "rating", self.center + unit * scores, unit * noise, observed=design.ratings.values, dims="pair"
        )

    def from_trace(self, trace: Trace) -> Self:
        """Read the noise and, if the trace has them, the amplitudes."""
        own = replace(self, user_amplitude=self.user_amplitude and "amplitude" in trace)
        rows = np.zeros((trace.run.total, len(trace.design.users.codes), len(own.labels)))
        for column, name in ((-1, "noise_sd"), (0, "amplitude"))[: (not self.textbook) + own.user_amplitude]:
            rows[:, :, column] = np.log(trace[name]).reshape(len(rows), -1)
        return own.traced(trace, rows)


class _Step(ResponseStep):
    @property
    def amplitudes(self) -> np.ndarray:
        return np.exp(self.rows[:, 0] * self.likelihood.user_amplitude)

    def refresh(self) -> None:
        design = self.chain.design
        self.chain.latent[: len(design)] = self.ratings[1][: len(design)] / self.amplitudes.repeat(
            np.diff(design.starts)
        )

    def squared_errors(self) -> np.ndarray:
        floors = self.likelihood.user_noise * (RESOLUTION / self.amplitudes) ** 2
        return super().squared_errors() + self.chain.design.user_counts * floors

    def draw_users(self, first: int, last: int) -> None:
        if self.likelihood.user_noise:
            arguments = *self.ratings, self.prior, self.rows, self.chain.latent
            noise_scales.draw_noise_scales(self.chain.key("noise"), first, min(last, self.n_free), *arguments)

    def draw(self) -> None:
        chain, priors = self.chain, self.likelihood.priors
        if chain.learns and not self.likelihood.user_noise and not self.likelihood.textbook:
            shape = priors.noise_shape + chain.design.user_counts.sum() / 2
            rate = priors.noise_rate + super().squared_errors().sum() / 2
            self.rows[:] = self.means[:] = -0.5 * np.log(
                population.draw_gamma(chain.key("noise"), shape, rate)
            )
        super().draw()
