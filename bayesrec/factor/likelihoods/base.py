"""What the likelihoods share: each user's response parameters, pooled over users."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesrec.data.ratings import Ratings
from bayesrec.data.scale import Scale
from bayesrec.factor.covariates import Covariates
from bayesrec.factor.design import Design
from bayesrec.factor.draws import CELLS, PopulationDraws
from bayesrec.factor.kernels import population, rescaling
from bayesrec.factor.parts import Part, Unknown
from bayesrec.factor.priors import FIXED, FactorPriors
from bayesrec.factor.sweep import Arrays, Chain, Step
from bayesrec.factor.trace import Trace, as_kept, empirical_prior
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Groups, Snapshot
from bayesrec.rating.prediction import Forecast
from bayesrec.rating.predictive import Predictive
from bayesrec.runtime.simd import padded
from bayesrec.runtime.workers import batches

_NORMAL_IQR = 1.349


class Latent(NamedTuple):
    """Pairs on the latent scale, with `n_draws` draws padded to whole vectors.

    Attributes
    ----------
    scores : float32 array (pairs, padded draws)
    slots : int array (pairs,)
        Each pair's entry in the next three.
    sizes : float32 array (slots, response parameters, padded draws)
        The user's response parameters, not in logs.
    sds : float32 array (slots, padded draws)
        Of the noise and the unknown effects together.
    lasting : float32 array (slots, padded draws)
        The variance of the unknown effects that are part of the expected rating.
    """

    scores: np.ndarray
    n_draws: int
    slots: np.ndarray
    sizes: np.ndarray
    sds: np.ndarray
    lasting: np.ndarray

    def copy(self) -> "Latent":
        """Return a copy whose scores can be used up."""
        return self._replace(scores=self.scores.copy())


@dataclass(frozen=True, kw_only=True, eq=False)
class Likelihood(Part):
    """A rating is a function of its latent score plus normal noise.

    A user's response parameters are the logs of the gaps between their thresholds, or of their amplitude, and
    last the log of their noise sd. The first `n_personal` differ between users, with a normal population.
    """

    name: str = "responses"
    user_noise: bool
    center: float = 0.0
    priors: FactorPriors = field(default_factory=FactorPriors)
    responses: Any = None

    @property
    def labels(self) -> list[str]:
        """The names of the response parameters."""
        raise NotImplementedError

    @property
    def n_personal(self) -> int:
        """How many leading response parameters differ between users."""
        return len(self.labels) - 1 + self.user_noise

    def mean_prior(self) -> np.ndarray:
        """Return the means and sds (2, parameters) of the normal prior on the population's mean."""
        raise NotImplementedError

    def forecast(self, latent: Latent, scale: Scale) -> Forecast:
        """Return expected ratings, their draws and the predictive."""
        raise NotImplementedError

    def expected_draws(self, latent: Latent, scale: Scale) -> np.ndarray:
        """Return the expected ratings, of shape (pairs, draws)."""
        raise NotImplementedError

    def draw_predictive(self, latent: Latent, scale: Scale) -> Predictive:
        """Return the next rating's distribution given each draw."""
        raise NotImplementedError

    def rating_units(self, sizes: np.ndarray, ratings: Ratings, users: np.ndarray) -> np.ndarray:
        """Return ratings per latent unit (draws, users), from response parameters that are not in logs."""
        raise NotImplementedError

    def user_scales(self, ratings: Ratings, draws: np.ndarray) -> np.ndarray:
        """Return draws (3, draws) of the typical rating unit and noise sd in ratings, and of its spread.

        The first two are geometric means and the last is the sd of log noise, in the population of users. The
        population's own parameters are dominated by gaps that nobody uses. So each is taken over the fitted
        users, and moved by how far the population lies from those.
        """
        users, found = np.flatnonzero(self.responses.covariates.was_rated), []
        for part in batches(len(draws), CELLS // (len(users) * len(self.labels))):
            rows = self.responses.take(users, draws[part])
            means = self.responses.coefficients[draws[part], 0].astype(float)
            units = np.log(self.rating_units(np.exp(rows), ratings, users), dtype=np.float64)
            noises, contrast = units + rows[:, :, -1], self.noise_contrast(means)[:, :, None]
            offsets = ((rows - means[:, None]) @ contrast)[:, :, 0]
            variances = (contrast * np.linalg.solve(self.responses.precisions[draws[part]], contrast)).sum(
                axis=(1, 2)
            )
            # From quartiles, since a few users who keep to one level have almost any noise.
            spread = np.ptp(np.quantile(noises, (0.25, 0.75), axis=1), axis=0) / _NORMAL_IQR
            spread *= np.sqrt(np.maximum(variances, 0) / (offsets.var(axis=1) + 1e-12))
            found.append(
                [
                    np.exp(units.mean(axis=1)),
                    np.exp((noises - offsets).mean(axis=1)),
                    spread * self.user_noise,
                ]
            )
        return np.hstack(found)

    def with_prior_draws(self, run: Run, random: np.random.Generator) -> Self:
        """Draw the population from its prior."""
        size, means = self.n_personal, np.zeros((run.total, 1, len(self.labels)), np.float32)
        precisions = np.tile(FIXED * np.eye(len(self.labels), dtype=np.float32), (run.total, 1, 1))
        centers, sds = self.mean_prior()[:, :size]
        means[:, 0, :size] = random.normal(centers, sds, (run.total, size))
        precisions[:, :size, :size] = self.priors.wishart_draws(
            np.full(size, self.priors.style_sd**2), run.total, random
        )
        return replace(self, responses=self.responses.with_prior(means, precisions))

    def log_prior(self) -> Arrays:
        """Return the log prior of the population's mean and precision."""
        size, (centers, sds) = self.n_personal, self.mean_prior()[:, : self.n_personal]
        means = self.responses.coefficients[:, 0, :size]
        precisions = self.responses.precisions[:, :size, :size]
        found = {"style_mean": -0.5 * (((means - centers) / sds) ** 2).sum(axis=1)}
        found["style_precision"] = self.priors.wishart_log_density(
            np.full(size, self.priors.style_sd**2), precisions
        )
        return found if size else {}

    def of_users(self, kept: np.ndarray) -> Self:
        """Keep those users' parameters."""
        return replace(self, responses=self.responses.of_ids(kept))

    def without_history(self) -> Self:
        """Forget which users had few ratings."""
        return replace(
            self,
            responses=replace(self.responses, covariates=self.responses.covariates.slimmed(linked=False)),
        )

    def normalized(self, draw: int) -> tuple[float, float, np.ndarray]:
        """Return a draw's latent unit, the score that no unit changes, and what a unit of 1 adds here."""
        raise NotImplementedError

    def noise_contrast(self, means: np.ndarray) -> np.ndarray:
        """Return the slope (draws, parameters) of a user's log noise, in ratings, in their parameters."""
        return np.ones_like(means)

    def latent(
        self, users: np.ndarray, draws: np.ndarray, scores: np.ndarray, unknown: list[Unknown]
    ) -> Latent:
        """Join `scores` with their users' response parameters and the `unknown` effects."""
        distinct, owners = np.unique(users, return_inverse=True)
        slots = owners
        for column in (column for effect in unknown for column in effect.amounts.T):
            values, codes = np.unique(column, return_inverse=True)
            slots = (
                np.unique(slots * len(values) + codes, return_inverse=True)[1] if len(values) > 1 else slots
            )
        first = np.unique(slots, return_index=True)[1]
        sizes = np.zeros((len(distinct), len(self.labels), scores.shape[1]), np.float32)
        sizes[:, :, : len(draws)] = self.responses.take(distinct, draws).transpose(1, 2, 0)
        sizes = np.exp(sizes, out=sizes)[owners[first]]
        variances, lasting = sizes[:, -1] ** 2, np.zeros_like(sizes[:, -1])
        for effect in unknown:
            variances[:, : len(draws)] += effect.amounts[first] @ effect.variances
            lasting[:, : len(draws)] += effect.amounts[first] * effect.lasting @ effect.variances
        return Latent(scores, len(draws), slots, sizes, np.sqrt(variances), lasting)

    def with_draws(self, design: Design, run: Run, draws: Arrays) -> Self:
        """Keep the population."""
        covariates = Covariates.constant(np.isin(np.arange(design.users.n_ids), design.users.codes))
        return replace(self, responses=PopulationDraws.of(self.name, draws, covariates, run))

    def started_from(self, old: Any, codes: dict[str, np.ndarray], draw: int, state: Arrays) -> None:
        """Take the users' parameters and their population."""
        if old.labels == self.labels:
            state["responses_rows"][:] = old.responses.take(codes["users"], np.array([draw]))[0]
            state["responses_coefficients"][:] = old.responses.coefficients[draw]
            state["responses_precision"][:] = old.responses.precisions[draw]

    def folded_in(self, design: Design, redrawn: list[Arrays]) -> Self:
        """Replace the parameters of the users who were redrawn."""
        rows = [part["responses_rows"] for part in redrawn]
        return replace(self, responses=self.responses.with_copies(design.users, rows))

    def twin_parameters(self) -> Any:
        """Add the population to the current PyMC model, and return the users' personal parameters."""
        import pymc as pm

        from bayesrec.factor.twin import wishart_root

        size = self.n_personal
        pm.modelcontext(None).add_coord("style", self.labels[:size])
        root = wishart_root("style_precision", np.full(size, self.priors.style_sd**2), self.priors)
        mean = pm.Normal("style_mean", *self.mean_prior()[:, :size], dims="style")
        return mean + pm.Normal("style_offset", dims=("user", "style")) @ root

    def traced(self, trace: Trace, rows: np.ndarray) -> Self:
        """Return this likelihood with users' parameters `rows`, and their population as the trace has it."""
        size, means = self.n_personal, rows.mean(axis=1, keepdims=True)
        precisions = np.tile(FIXED * np.eye(rows.shape[2]), (len(rows), 1, 1))
        if "style_mean" in trace and "style_precision" in trace:
            means[:, 0, :size], precisions[:, :size, :size] = trace["style_mean"], trace["style_precision"]
        elif size:
            means[:, :, :size], precisions[:, :size, :size] = empirical_prior(rows[:, :, :size])
        return self.with_draws(
            trace.design, trace.run, as_kept(self.name, trace.design.users, rows, means, precisions)
        )

    def settings(self) -> dict[str, Any]:
        """Return the fields that are plain numbers."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return super().settings() | {
            name: value for name, value in values.items() if isinstance(value, int | float)
        }

    def groups(self) -> Groups:
        """Return the arrays to save."""
        return {f"draws_of_{self.name}": self.responses.variables()}

    @classmethod
    def restored(cls, snapshot: Snapshot, run: Run, **settings: Any) -> Self:
        """Undo `settings` and `groups`."""
        found = cls(**settings, responses=PopulationDraws.restored(settings["name"], snapshot, run))
        if found.responses.size != len(found.labels):
            raise ValueError("its draws don't fit together")
        return found


class ResponsePrior(NamedTuple):
    """The personal parameters' precisions (copies, n, n), each user's copy, and the means (copies, n)."""

    precisions: np.ndarray
    prior_of: np.ndarray
    means: np.ndarray

    @classmethod
    def of(cls, n_users: int, means: np.ndarray, precisions: np.ndarray, n_personal: int) -> Self:
        """Give each of `n_users` users a copy for each of `means` (copies, 1, size) and `precisions`."""
        return cls(
            np.ascontiguousarray(precisions[:, :n_personal, :n_personal], np.float64),
            np.tile(np.arange(len(means)), n_users),
            np.ascontiguousarray(means[:, 0, :n_personal], np.float64),
        )


class ResponseStep(Step):
    """Draws the population of response parameters. Subclasses draw users' own, and the latent ratings."""

    def __init__(self, chain: Chain, likelihood: Any, observed: np.ndarray, initial: np.ndarray) -> None:
        design, size, sd = chain.design, likelihood.n_personal, likelihood.priors.style_sd
        self.likelihood, n_users = likelihood, len(design.users.codes)
        if chain.draws is None:
            length = len(likelihood.labels)
            personal = np.arange(length) < size
            jitter = sd * personal * chain.random.standard_normal((n_users, length))
            self.rows: np.ndarray = (initial + jitter).astype(np.float32)
            self.means = np.atleast_2d(initial).mean(axis=0)[None, None]
            self.precisions = np.diag(np.where(personal, sd**-2, FIXED))[None]
        else:
            stored = likelihood.responses
            self.rows = stored.side_by_side(design.users.codes, chain.draws)
            self.means, self.precisions = stored.coefficients[chain.draws], stored.precisions[chain.draws]
        super().__init__(
            chain,
            responses_rows=self.rows,
            responses_coefficients=self.means[0],
            responses_precision=self.precisions[0],
        )
        self.by_id = {"responses_rows": design.users}
        self.n_free = design.users.n_free * design.n_copies
        self.ratings = design.starts, observed, chain.scores, design.weights

    @property
    def prior(self) -> ResponsePrior:
        """The population, as the kernels read it."""
        n_users = len(self.chain.design.users.codes)
        return ResponsePrior.of(n_users, self.means, self.precisions, self.likelihood.n_personal)

    @property
    def can_rescale(self) -> bool:
        """Whether the latent ratings tell all that the ratings do about the noise."""
        return True

    def squared_errors(self) -> np.ndarray:
        """Return each user's weighted sum of squared latent residuals."""
        chain, sums = self.chain, np.empty(len(self.rows))
        arrays = chain.design.starts, chain.latent, chain.scores, chain.design.weights, sums
        chain.pool.run(rescaling.sum_squared_errors, [(*part, *arrays) for part in chain.by_users])
        return sums

    def _rescale_noise(self) -> None:
        """Move all users' noise at once: first its level, then how much it differs between them."""
        chain, likelihood, mean, counts = (
            self.chain,
            self.likelihood,
            self.means[0, 0],
            self.chain.design.user_counts,
        )
        squares, deviations = np.zeros((2, padded(len(counts))), np.float32)
        squares[: len(counts)] = self.squared_errors() * np.exp(-2.0 * self.rows[:, -1])
        center, sd = likelihood.mean_prior()[:, -1]
        powers = np.array(
            [(center - mean[-1]) / sd**2 - counts.sum(), -0.5 / sd**2, 0, 0, 0, -squares.sum(dtype=float) / 2]
        )
        level = rescaling.draw_multiplier(
            chain.key("noise level"), powers, rescaling.NOTHING, rescaling.NOTHING
        )
        squares /= level**2

        projection = np.zeros((len(mean), len(mean)))
        projection[-1] = likelihood.noise_contrast(self.means[:, 0])[0]
        deviations[: len(counts)] = self.rows @ projection[-1].astype(np.float32) - mean @ projection[-1]
        degrees, inverse_scale = likelihood.priors.wishart(np.full(len(mean), likelihood.priors.style_sd**2))
        powers = rescaling.precision_powers(self.precisions[0], inverse_scale, degrees, projection)
        powers[2] -= counts @ deviations[: len(counts)]
        spread = rescaling.draw_multiplier(chain.key("noise spread"), powers, squares, deviations)
        self.rows[:, -1] += np.log(level) + (spread - 1) * deviations[: len(counts)]
        mean[-1] += np.log(level)
        self.precisions[0] = rescaling.rescaled_precision(self.precisions[0], projection, spread)

    def draw_users(self, first: int, last: int) -> None:
        """Draw the response parameters and latent ratings of users `first` to `last`, given their scores."""
        raise NotImplementedError

    def draw(self) -> None:
        """Draw the population's precision and mean, and bring the users' weights up to date."""
        chain = self.chain
        priors = self.likelihood.priors
        size = self.likelihood.n_personal
        count = len(self.rows)
        if chain.learns and size:
            mean = self.means[0, 0, :size]
            deviations = self.rows[:, :size] - mean
            degrees, inverse_scale = priors.wishart(np.full(size, priors.style_sd**2))
            scatter = inverse_scale + deviations.T @ deviations
            precision = population.draw_wishart(chain.key("response precision"), degrees + count, scatter)
            prior_mean, prior_sd = self.likelihood.mean_prior()[:, :size]
            weighted = precision @ deviations.sum(axis=0) + (prior_mean - mean) / prior_sd**2
            key = chain.key("response mean")
            mean += population.draw_gaussian(key, count * precision + np.diag(prior_sd**-2), weighted)
            self.precisions[0, :size, :size] = precision
            if self.likelihood.user_noise and self.can_rescale:
                self._rescale_noise()
        np.exp(-self.rows[:, -1], out=chain.roots)
