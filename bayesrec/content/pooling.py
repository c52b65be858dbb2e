"""The default regression, whose priors are learnt from all users.

    rating ~ Normal(design[item] @ (shared + own[user]) + effect[item], noise[user])
    own[user] ~ Normal(0, taste covariance),  effect[item] ~ Normal(0, effect variance)

The users' side and the items' side each have a closed-form posterior given the other. Taking turns between
them converges to the exact posterior means. The variances are point estimates, at the fixed point of
variational EM.
"""

import numpy as np

from bayesrec.content.conditionals import Conditionals, Items, Variances
from bayesrec.content.design import Design
from bayesrec.content.gaussian import Gaussian, feature_spread, user_roots
from bayesrec.data.ratings import Ratings
from bayesrec.ranking.pairs import Pairs

_ROUNDS = 8  # of learning the variances; test errors stop changing after about five
_SWEEPS = 12  # of the means, once the variances are fixed
_FOLD_ROUNDS = 3  # a few users and their items settle at once
_EFFECT_SHARE, _NOISE_SHARE = 0.2, 0.6  # of the ratings' variance, before any data
_PRIOR_CASES = 4.0  # how many users, items or ratings a guess of a variance counts for
_POOLED_RATINGS = 12.0  # how many of a user's own ratings the common noise counts for
_RIDGE = 1e-4  # of the prior's precision: all but flat, yet collinear features have an inverse


def pooled_posterior(ratings: Ratings, design: Design, cores: int | None) -> Gaussian:
    """Learn the variances and return the posterior."""
    sides = Conditionals(ratings, design.matrix, cores)
    variances, own, information = _learnt(sides)
    everyone, active = np.arange(len(own)), sides.counts > 0
    precision = np.linalg.inv(variances.taste)
    roots = user_roots(ratings, design.matrix, everyone, variances.noise, lambda _: precision)
    for _ in range(_SWEEPS):
        items = sides.items_given(own, variances)
        moments = sides.moments(items) / variances.noise[:, None]
        own = sides.recentred((roots @ (moments[:, None] @ roots).mT)[:, :, 0], items, variances)
    items = sides.items_given(own, variances)
    roots[~active] *= np.sqrt(1 + 1 / active.sum())  # the users seen pin down the average user only so well
    population_root = _population_root(sides, variances, items, information)
    return _assembled(sides, design.featureless(ratings), variances, items, own, roots, population_root)


def folded_posterior(old: Gaussian, ratings: Ratings, design: Design, users: np.ndarray) -> Gaussian:
    """Solve again for `users` and for the items, with the variances and all other users as in `old`."""
    sides, n_old = Conditionals(ratings, design.matrix, 1), len(old.own_means)
    rows = np.minimum(np.arange(ratings.n_users + 1), n_old - 1)
    own, roots, variances = old.own_means[rows], old.own_roots[rows], variances_of(old)
    variances = variances._replace(noise=variances.noise[rows])
    for _ in range(_FOLD_ROUNDS):
        own[users], errors, _ = sides.users_given(sides.items_given(own, variances), variances, users)
        variances.noise[users] = _pooled_noise(errors, sides.counts[users], variances.noise[-1])
    precision = np.linalg.inv(variances.taste)
    roots[users] = user_roots(ratings, design.matrix, users, variances.noise, lambda _: precision)
    items = sides.items_given(own, variances)
    return _assembled(sides, design.featureless(ratings), variances, items, own, roots, old.population_root)


def newcomers_posterior(posterior: Gaussian, ratings: Ratings, users: np.ndarray) -> Gaussian:
    """Fill in `users` and their noise, where the other users' ratings are gone, and return `posterior`."""
    precision, pairs = np.linalg.inv(variances_of(posterior).taste), Pairs.of(ratings)
    counts, common = np.bincount(pairs.users)[users], posterior.noise_sds[-1] ** 2
    posterior.solve(ratings, users, precision)
    for _ in range(_FOLD_ROUNDS):
        squares = (ratings.values - posterior.means(pairs)) ** 2 + posterior.variances(pairs)
        posterior.noise_sds[users] = np.sqrt(
            _pooled_noise(np.bincount(pairs.users, squares)[users], counts, common)
        )
        posterior.solve(ratings, users, precision)
    return posterior


def variances_of(posterior: Gaussian) -> Variances:
    """Read the learnt variances off a `posterior`: those of an unknown user, and of the most rated item."""
    item, root = posterior.effect_slack.argmin(), posterior.own_roots[-1]
    effect = posterior.effect_sds[item] ** 2 / posterior.effect_slack[item]
    return Variances(root @ root.T, float(effect), posterior.noise_sds**2)


def _learnt(sides: Conditionals) -> tuple[Variances, np.ndarray, np.ndarray]:
    """Return the variances, the users' own weights, and the users' information on the shared weights.

    MacKay's (1992) updates have EM's fixed point. They divide by the number of cases that the data settle,
    not by all of them, and so need far fewer rounds where most are barely settled.
    """
    from scipy.linalg import solve_triangular

    counts, spread = sides.counts, sides.spread
    variances = Variances(
        sides.taste_guess, _EFFECT_SHARE * spread, np.full(len(counts), _NOISE_SHARE * spread)
    )
    own, everyone = np.zeros((len(counts), len(sides.taste_guess))), np.arange(len(counts))
    strength = _PRIOR_CASES + own.shape[1]  # a larger covariance matrix takes more users to learn
    for _ in range(_ROUNDS):
        items = sides.items_given(own, variances)
        own, errors, settled = sides.users_given(items, variances, everyone)
        own = sides.recentred(own, items, variances)

        root = np.linalg.cholesky(variances.taste)
        whitening = solve_triangular(root, np.eye(len(root)), lower=True)
        step = root @ _power(settled + strength * np.eye(len(root)), -0.5) @ whitening
        taste = step @ (own.T @ own + strength * sides.taste_guess) @ step.T

        unsettled = items.slack + (1 - items.slack) ** 2 * items.shared_variances / variances.effect
        effect = _shrunk(items.effects @ items.effects, np.sum(1 - unsettled), _EFFECT_SHARE * spread)
        common = _shrunk(errors.sum(), counts.sum(), _NOISE_SHARE * spread)
        variances = Variances((taste + taste.T) / 2, effect, _pooled_noise(errors, counts, common))
    return variances, own, whitening.T @ settled @ whitening


def _population_root(
    sides: Conditionals, variances: Variances, items: Items, information: np.ndarray
) -> np.ndarray:
    """Return a root of what the shared weights' covariance gains from users' own weights being unknown.

    Noise, the sample of items and the sample of users each add their error. That is exact where everyone
    rates everything, and close otherwise.
    """
    design, prior = sides.design, sides.shared_precision
    precisions = sides.rated.T @ (1 / variances.noise)
    noise, with_items, with_users = (
        np.linalg.inv(part + _RIDGE * prior)
        for part in (
            (design.T * precisions) @ design,
            (design.T * (precisions * items.slack)) @ design,
            information,
        )
    )
    total = np.linalg.inv(np.linalg.inv(with_items + _power(with_users - noise, 1.0)) + prior)
    return _power(total - items.shared_root @ items.shared_root.T, 0.5)


def _assembled(
    sides: Conditionals,
    featureless: np.ndarray,
    variances: Variances,
    items: Items,
    own: np.ndarray,
    roots: np.ndarray,
    population_root: np.ndarray,
) -> Gaussian:
    second_moment = variances.taste + np.outer(items.shared_mean, items.shared_mean)
    unknown_features = feature_spread(sides.design[sides.is_rated], second_moment)
    return Gaussian(
        design=sides.design,
        shared_mean=items.shared_mean + sides.prior_mean,
        shared_root=items.shared_root,
        population_root=population_root,
        own_means=own,
        own_roots=roots,
        noise_sds=np.sqrt(variances.noise),
        effect_means=items.effects,
        effect_sds=np.sqrt(variances.effect * items.slack + featureless * unknown_features),
        effect_slack=items.slack,
    )


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Raise a symmetric matrix to a power. Eigenvalues that rounding made negative count as zero."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0.0) ** exponent) @ vectors.T


def _pooled_noise(errors: np.ndarray, counts: np.ndarray, common: float) -> np.ndarray:
    return (errors + _POOLED_RATINGS * common) / (counts + _POOLED_RATINGS)


def _shrunk(squares: float, count: float, guess: float) -> float:
    return float((squares + _PRIOR_CASES * guess) / (count + _PRIOR_CASES))
