"""The ways to score eligible items for a list."""

from collections.abc import Callable
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesrec.posterior.pairs import Pairs
from bayesrec.posterior.prediction import level_probabilities, require_levels
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches

if TYPE_CHECKING:
    from bayesrec.posterior.ranking import Request


class Block(NamedTuple):
    """Codes of some users (users,) and of the items (items,), and the mask of who may get what."""

    users: np.ndarray
    items: np.ndarray
    eligible: np.ndarray


class Scores(NamedTuple):
    """Cells of a block, by row and column, with their scores and what breaks ties between those."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    tiebreak: np.ndarray | None = None


def _scored(
    request: "Request", block: Block, mask: np.ndarray, score: Callable[[Pairs], np.ndarray]
) -> Scores:
    rows, columns = np.nonzero(mask)
    pairs = Pairs(block.users[rows], block.items[columns])
    size = request.fit.batch_cells // request.fit.run.total
    values = np.concatenate([score(pairs[part]) for part in batches(len(pairs), size)])
    return Scores(rows, columns, values, request.fit.log_odds(pairs))


def _like_probability(request: "Request") -> Callable[[Pairs], np.ndarray]:
    return lambda pairs: 1 - request.fit.predictive(pairs).below_and_up_to(request.like_threshold)[0]


def by_expected(request: "Request", block: Block) -> Scores:
    """Score by the expected rating."""
    return _scored(request, block, request.fit.shortlist(*block, request.n, 0.0), request.fit.expected)


def _by_interval_end(request: "Request", block: Block, end: int) -> Scores:
    fit, interval = request.fit, request.interval
    mask = fit.shortlist(*block, request.n, NormalDist().inv_cdf(interval.tails[end]))
    return _scored(request, block, mask, lambda pairs: interval.of(fit.expected_draws(pairs))[end])


def by_lower(request: "Request", block: Block) -> Scores:
    """Score by the lower end of the expected rating's interval."""
    return _by_interval_end(request, block, 0)


def by_upper(request: "Request", block: Block) -> Scores:
    """Score by the upper end of the expected rating's interval."""
    return _by_interval_end(request, block, 1)


def by_thompson(request: "Request", block: Block) -> Scores:
    """Score by the expected rating in one posterior draw, chosen for each user by the seed."""
    rows, columns = np.nonzero(block.eligible)
    values = []
    for user, eligible in zip(block.users, block.eligible, strict=True):
        draw = int(generator(request.seed, user).integers(request.fit.run.total))
        pairs = Pairs.crossing(np.array([user]), block.items[eligible])
        values.append(request.fit.expected_draws(pairs, slice(draw, draw + 1))[:, 0])
    log_odds = request.fit.log_odds(Pairs(block.users[rows], block.items[columns]))
    return Scores(rows, columns, np.concatenate(values, dtype=np.float64), log_odds)


def by_like(request: "Request", block: Block) -> Scores:
    """Score by the probability that the next rating reaches the like threshold."""
    # Uncertainty helps an item below the threshold and hurts one above it, so allow for both.
    hopeful, careful = (request.fit.shortlist(*block, request.n, tilt) for tilt in (0.7, -0.7))
    return _scored(request, block, hopeful | careful, _like_probability(request))


def by_relevance(request: "Request", block: Block) -> Scores:
    """Score by how likely the user is to pick the item, times the probability of liking it."""
    picks = np.where(block.eligible, request.fit.pick_model.scores(block.users, block.items), -np.inf)
    relevance = np.full(picks.shape, -np.inf)

    def score_down_to(bar: np.ndarray) -> None:
        wanted = (picks >= bar) & block.eligible & np.isneginf(relevance)
        if wanted.any():
            relevance[wanted] = (
                picks[wanted] * _scored(request, block, wanted, _like_probability(request)).values
            )

    # A probability is at most 1, so an item picked less than n others' relevance can't be listed.
    score_down_to(nth_largest(picks, 2 * request.n))
    score_down_to(nth_largest(relevance, request.n))
    rows, columns = np.nonzero(np.isfinite(relevance))
    return Scores(rows, columns, relevance[rows, columns])


def by_most_likely(request: "Request", block: Block) -> Scores:
    """Score by the most probable level; ties go to the larger probability."""
    levels = require_levels(request.fit, 'by="most_likely"')
    rows, columns, probabilities, log_odds = _scored(
        request, block, block.eligible, lambda pairs: level_probabilities(request.fit.predictive(pairs))
    )
    sureness = probabilities.max(axis=1) if log_odds is None else np.abs(log_odds)
    return Scores(rows, columns, levels[probabilities.argmax(axis=1)], sureness)


def nth_largest(values: np.ndarray, n: int) -> np.ndarray:
    """Return each row's n-th largest value, or its smallest if it has fewer, of shape (rows, 1)."""
    place = max(values.shape[1] - n, 0)
    return np.partition(values, place, axis=1)[:, place, None]


POLICIES: dict[str, Callable[["Request", Block], Scores]] = {
    "expected": by_expected,
    "lower": by_lower,
    "upper": by_upper,
    "thompson": by_thompson,
    "like": by_like,
    "relevance": by_relevance,
    "most_likely": by_most_likely,
}
