"""The ways to order items that need the next rating's distribution."""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from bayesrec.ranking import policies
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import Policy, Request, Scores, nth_largest
from bayesrec.ranking.scorer import Block
from bayesrec.rating.prediction import level_probabilities, require_levels

_LIKE_SDS = 0.7  # how far uncertainty can move an item in the order of P(like), in posterior sds


def _like_probability(request: Request) -> Callable[[Pairs], np.ndarray]:
    return lambda pairs: 1 - request.fit.predictive(pairs).below_and_up_to(request.like_threshold)[0]


def by_like(request: Request, block: Block) -> Scores:
    """Score by the probability that the next rating reaches the like threshold."""
    # Uncertainty helps an item below the threshold and hurts one above it, so allow for both.
    above, below = (request.fit.shortlist(block, request.n, n_sds) for n_sds in (_LIKE_SDS, -_LIKE_SDS))
    return request.scored(block, above | below, _like_probability(request))


def by_relevance(request: Request, block: Block) -> Scores:
    """Score by how likely the user is to pick the item, times the probability of liking it."""
    picks = np.where(block.eligible, request.fit.pick_model.scores(block.users, block.items), -np.inf)
    relevance = np.full(picks.shape, -np.inf)

    def score_down_to(bar: np.ndarray) -> None:
        wanted = (picks >= bar) & block.eligible & np.isneginf(relevance)
        if wanted.any():
            relevance[wanted] = (
                picks[wanted] * request.scored(block, wanted, _like_probability(request)).values
            )

    # A probability is at most 1, so an item picked less than n others' relevance can't be listed.
    score_down_to(nth_largest(picks, 2 * request.n))
    score_down_to(nth_largest(relevance, request.n))
    rows, columns = np.nonzero(np.isfinite(relevance))
    return Scores(rows, columns, relevance[rows, columns])


def by_most_likely(request: Request, block: Block) -> Scores:
    """Score by the most probable level; ties go to the larger probability."""
    levels = require_levels(request.fit.ratings.scale, 'by="most_likely"')
    rows, columns, probabilities, log_odds = request.scored(
        block, block.eligible, lambda pairs: level_probabilities(request.fit.predictive(pairs))
    )
    sureness = probabilities.max(axis=1) if log_odds is None else np.abs(log_odds)
    return Scores(rows, columns, levels[probabilities.argmax(axis=1)], sureness)


POLICIES = policies.POLICIES | {
    "like": Policy(by_like),
    "relevance": Policy(by_relevance, prepare=attrgetter("pick_model")),
    "most_likely": Policy(by_most_likely),
}
