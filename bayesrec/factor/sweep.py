"""One Gibbs sweep: the order of the conditionals, and the scratch space they share."""

from collections.abc import Sequence
from itertools import pairwise
from operator import call

import numpy as np

from bayesrec.factor.conditionals import (
    effects,
    gaussian_styles,
    grams,
    ordinal_styles,
    population,
    rows,
    scores,
)
from bayesrec.factor.conditionals.grams import Regressors
from bayesrec.factor.conditionals.latent import draw_latent
from bayesrec.factor.covariates import Covariates
from bayesrec.factor.layout import Layout
from bayesrec.factor.link import Link
from bayesrec.factor.priors import factor_scale_shape
from bayesrec.factor.state import Population, Problem, RowPrior, State, StylePrior
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.simd import LANES
from bayesrec.runtime.streams import branch
from bayesrec.runtime.thread_pool import ThreadPool

CARRY = -0.6  # overrelaxation of the Gaussian conditionals
_SETTLING_SWEEPS = 10  # overrelaxation overshoots from a poor start
_KEYS_PER_SWEEP = 18


@kernel
def sweep_keys(chain_key: np.uint64, number: int) -> np.ndarray:
    """Return a key for each conditional of a chain's sweep `number`."""
    keys = np.empty(_KEYS_PER_SWEEP, np.uint64)
    for step in range(_KEYS_PER_SWEEP):
        keys[step] = branch(branch(chain_key, number), step)
    return keys


class RowSteps:
    """The conditionals of single users and items, for given priors. Fitting and updating both use them."""

    def __init__(self, layout: Layout, link: Link, state: State, pool: ThreadPool) -> None:
        self.layout, self.link, self.state, self.pool = layout, link, state, pool
        rank = state.users.rows.shape[1] - 1
        self.scores = np.zeros_like(layout.observed)
        self.latent = np.zeros_like(self.scores) if link.is_ordinal or link.user_noise else layout.observed
        self.targets = np.zeros_like(self.scores) if layout.occasions else self.latent
        most = max((len(grouping.counts) for grouping in layout.occasions.values()), default=0)
        self.summaries = tuple(np.ones((2, most + LANES), np.float32))
        n_users, n_items = len(layout.users.rows), len(layout.items.rows)
        self.squared_errors = np.zeros(n_users)
        self.user_roots, self.item_roots = np.ones(n_users, np.float32), np.ones(n_items, np.float32)
        self.packed_users, self.packed_items = (
            Regressors.empty(n_users, rank),
            Regressors.empty(n_items, rank),
        )
        self.by_ratings = _shares(layout.starts + 8 * np.arange(n_users + 1), pool.size)
        self.by_users, self.by_items = (
            _shares(side.work(24 + rank), pool.size) for side in (layout.users, layout.items)
        )

    def draw_styles_and_latent(
        self, keys: np.ndarray, prior: StylePrior, alongside: Sequence[tuple] = ()
    ) -> None:
        """Score the ratings, then move the styles and draw the latent ratings.

        The threads also make the calls in `alongside`, each a function and its arguments.
        """
        layout, link, state = self.layout, self.link, self.state
        ratings = (layout.starts, layout.observed, self.scores)
        cuts, styles = (link.anchor, link.center), state.styles.rows

        def part(*users: int) -> None:
            scores.score_ratings(
                *users,
                layout.starts,
                layout.item_of,
                state.users.rows,
                state.items.rows,
                scores.factors_of(state.users.rows),
                self.scores,
            )
            self._add_effects(users, 1.0, self.scores)
            if link.is_ordinal:
                if link.n_personal:
                    ordinal_styles.draw_ordinal_styles(keys[0], *users, *ratings, *cuts, prior, styles)
                draw_latent(keys[1], *users, *ratings, *cuts, styles, self.latent)
            elif link.user_noise:
                gaussian_styles.draw_gaussian_styles(keys[0], *users, *ratings, prior, styles, self.latent)
            else:
                gaussian_styles.sum_squared_errors(*users, *ratings, self.squared_errors)

        self.pool.run(call, [*alongside, *((part, *users) for users in self.by_ratings)])

    def draw_effects(self, keys: np.ndarray, prior: RowPrior, sd_scale: float | None = None) -> None:
        """Draw occasions' effects with the users' biases and, given its prior's scale, their sd."""
        for number, kind in enumerate(self.layout.occasions):
            self._draw_effects_of(kind, keys[2 * number], keys[2 * number + 1], prior, sd_scale)

        def part(first: int, last: int) -> None:
            span = slice(self.layout.starts[first], self.layout.starts[last])
            self.targets[span] = self.latent[span]
            self._add_effects((first, last), -1.0, self.targets)

        if self.layout.occasions:
            self.pool.run(part, self.by_ratings)

    def _draw_effects_of(
        self, kind: str, sd_key: np.uint64, key: np.uint64, prior: RowPrior, sd_scale: float | None
    ) -> None:
        (values, sds), ratings = self.state.effects[kind], (self.layout.starts, self.layout.occasions[kind])
        residuals = (self.latent, self.scores, values, self.user_roots)
        self.pool.run(
            lambda *users: effects.summarize(*users, *ratings, *residuals, *self.summaries), self.by_ratings
        )
        if sd_scale is not None:
            sds[0] = effects.draw_sd(sd_key, len(values), *self.summaries, sd_scale, sds[0])
        block = (*self.summaries, sds, prior, self.state.users.rows, values, self.scores)
        self.pool.run(lambda *users: effects.draw_effects(key, *users, *ratings, *block), self.by_ratings)

    def _add_effects(self, users: tuple[int, ...], sign: float, values: np.ndarray) -> None:
        for kind, grouping in self.layout.occasions.items():
            effects.add_effects(
                *users, self.layout.starts, grouping, self.state.effects[kind].values, sign, values
            )

    def weigh_users(self) -> None:
        """Bring the users' weights up to date with their noise."""
        np.exp(-self.state.styles.rows[:, -1], out=self.user_roots)

    def draw_users(self, key: np.uint64, prior: RowPrior, carry: float) -> None:
        """Draw the users' rows."""
        layout, state = self.layout, self.state
        grams.pack(state.items.rows, self.item_roots, self.packed_items)
        regression = (layout.users, self.targets, self.packed_items, self.user_roots, prior, carry)
        self.pool.run(lambda *part: rows.draw_rows(key, *part, *regression, state.users.rows), self.by_users)

    def draw_items(self, key: np.uint64, prior: RowPrior, carry: float) -> None:
        """Draw the items' rows."""
        layout, state = self.layout, self.state
        grams.pack(state.users.rows, self.user_roots, self.packed_users)
        regression = (layout.items, self.targets, self.packed_users, self.item_roots, prior, carry)
        self.pool.run(lambda *part: rows.draw_rows(key, *part, *regression, state.items.rows), self.by_items)


class Sweeper:
    """Advances one chain. Sweep n's randomness depends on the chain's key and n alone."""

    def __init__(self, problem: Problem, state: State, key: np.uint64, pool: ThreadPool) -> None:
        self.problem, self.state, self.key, self.pool = problem, state, key, pool
        self.steps = RowSteps(problem.layout, problem.link, state, pool)
        self.sides = [
            _SharedPrior(state.users, problem.user_covariates),
            _SharedPrior(state.items, problem.item_covariates),
        ]

    def sweep(self, number: int) -> None:
        """Draw every part of the model once."""
        problem, state, steps = self.problem, self.state, self.steps
        link, learnt = problem.link, problem.penalty is None
        keys = sweep_keys(self.key, number)
        carry = CARRY if number >= _SETTLING_SWEEPS else 0.0
        if learnt:
            wishart = problem.priors.wishart(
                problem.priors.row_variances(problem.rank, state.factor_scale[0])
            )
            # Given the rows, their priors are independent of the styles, so the two share a phase.
            row_priors = [
                (side.draw, keys[at : at + 3], *wishart, carry)
                for side, at in zip(self.sides, (6, 9), strict=True)
            ]
            steps.draw_styles_and_latent(keys[0:2], self._style_prior(), row_priors)
            self._draw_style_population(keys[2:4])
            if not link.is_ordinal and not link.user_noise:
                self._draw_shared_noise(keys[4])
            steps.weigh_users()
            self._draw_factor_scale(keys[5], *wishart)
            steps.draw_effects(keys[14:18], self.sides[0].row_prior, problem.priors.day_sd)
        steps.draw_users(keys[12], self.sides[0].row_prior, carry)
        steps.draw_items(keys[13], self.sides[1].row_prior, carry)

    def _style_prior(self) -> StylePrior:
        shared, n_personal = self.state.styles, self.problem.link.n_personal
        return StylePrior.of(len(shared.rows), shared.coefficients[None], shared.precision[None], n_personal)

    def _draw_style_population(self, keys: np.ndarray) -> None:
        shared, link, priors = self.state.styles, self.problem.link, self.problem.priors
        size, count = link.n_personal, len(shared.rows)
        if size == 0:
            return
        mean = shared.coefficients[0, :size]
        deviations = shared.rows[:, :size] - mean
        degrees, inverse_scale = priors.wishart(np.full(size, priors.style_sd**2))
        precision = population.draw_wishart(
            keys[0], degrees + count, inverse_scale + deviations.T @ deviations
        )
        prior_mean, prior_sd = link.style_mean_prior()
        pull = precision @ deviations.sum(axis=0) + (prior_mean - mean) / prior_sd**2
        mean += population.draw_gaussian(keys[1], count * precision + np.diag(prior_sd**-2), pull)
        shared.precision[:size, :size] = precision

    def _draw_factor_scale(self, key: np.uint64, degrees: int, inverse_scale: np.ndarray) -> None:
        state, rank = self.state, self.problem.rank
        trace = (state.users.precision + state.items.precision)[:rank, :rank].trace()
        shape = factor_scale_shape(len(self.problem.layout.item_of))
        rate = shape + trace * inverse_scale[0, 0] / state.factor_scale[0] / 2
        state.factor_scale[0] = population.draw_gamma(key, shape + degrees * rank, rate)

    def _draw_shared_noise(self, key: np.uint64) -> None:
        layout, priors, shared = self.problem.layout, self.problem.priors, self.state.styles
        squares = self.steps.squared_errors.sum()
        shape, rate = priors.noise_shape + len(layout.item_of) / 2, priors.noise_rate + squares / 2
        shared.rows[:] = shared.coefficients[:] = -0.5 * np.log(population.draw_gamma(key, shape, rate))


class _SharedPrior:
    """One side's Normal-Wishart prior, with a mean that is linear in the covariates."""

    def __init__(self, side: Population, covariates: Covariates) -> None:
        self.side, self.design, self.groups = side, covariates.rated, covariates.groups
        self.gram = covariates.rated.T.astype(np.float64) @ covariates.rated
        self.row_prior = RowPrior.of(self.design, side.coefficients[None], side.precision[None])

    def draw(self, keys: np.ndarray, degrees: int, inverse_scale: np.ndarray, carry: float) -> None:
        side, coefficients = self.side, self.side.coefficients
        cross = (self.design.T @ side.rows).astype(np.float64)
        # The residuals' scatter and the coefficients' own, from moments, without forming the residuals.
        half = coefficients.T @ (
            (self.gram @ coefficients + side.shrinkage[:, None] * coefficients) / 2 - cross
        )
        scatter = inverse_scale + side.rows.T @ side.rows + half + half.T
        side.precision[:] = population.draw_wishart(keys[0], degrees + sum(self.design.shape), scatter)
        population.draw_coefficients(
            keys[1], self.gram, cross, side.precision, side.shrinkage, carry, coefficients
        )
        squares = (coefficients @ side.precision * coefficients).sum(axis=1)
        population.draw_shrinkage(keys[2], squares, coefficients.shape[1], self.groups, side.shrinkage)
        self.row_prior = RowPrior.of(self.design, coefficients[None], side.precision[None])


def _shares(work: np.ndarray, n_threads: int) -> list[tuple[int, int]]:
    """Cut tasks into ranges for threads to take in turn, given the running total of `work`, in ratings."""
    # Waking a thread costs more than a small share. Shares shrink, so that threads finish close together.
    n_threads = max(1, min(n_threads, int(work[-1]) // 5_000))
    rounds = min(1 + int(work[-1]) // (60_000 * n_threads), 12) if n_threads > 1 else 1
    ends = np.arange(rounds, 0, -1).repeat(n_threads).cumsum()
    inner = np.searchsorted(work, work[-1] * ends[:-1] / ends[-1])
    return list(pairwise([0, *inner.tolist(), len(work) - 1]))
