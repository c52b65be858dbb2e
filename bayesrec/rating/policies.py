"""The ways to order items that need the next rating's distribution."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesrec.choice.scorer import likeliest
from bayesrec.ranking import policies
from bayesrec.ranking.pairs import Pairs
from bayesrec.ranking.policies import Policy, Request, Scores, nth_largest
from bayesrec.ranking.scorer import Block, Grid
from bayesrec.rating.prediction import level_probabilities, require_levels
from bayesrec.rating.relevance import Picks
from bayesrec.runtime.workers import batches

_LIKE_SDS = 0.7  # how far uncertainty can move an item in the order of P(like), in posterior sds
_RIVALS = 300  # an item that is behind so many others hardly ever overtakes a listed one


def _like_probability(request: Request) -> Callable[[Pairs], np.ndarray]:
    return lambda pairs: 1 - request.fit.predictive(pairs).below_and_up_to(request.like_threshold)[0]


def by_like(request: Request, block: Block) -> Scores:
    """Score by the probability that the next rating reaches the like threshold."""
    # Uncertainty helps an item below the threshold and hurts one above it, so allow for both.
    above, below = (request.fit.shortlist(block, request.n, n_sds) for n_sds in (_LIKE_SDS, -_LIKE_SDS))
    return request.scored(block, above | below, _like_probability(request))


def _like_draws(request: Request, block: Block) -> np.ndarray:
    """Return draws of P(like), of shape (draws, users, items)."""
    fit, pairs = request.fit, Pairs.crossing(block.users, block.items)
    below = [
        fit.predictive_given_taste(pairs[part]).below_and_up_to(request.like_threshold)[0]
        for part in batches(len(pairs), fit.batch_cells // (16 * fit.run.total))
    ]
    return (1 - np.concatenate(below)).reshape(*block.eligible.shape, -1).transpose(2, 0, 1)


def _like_grid(request: Request, block: Block) -> Grid:
    if request.fit.likes_follow_scores:
        return request.fit.block_grid(block)
    return _like_draws(request, block).__getitem__


def _like_rivals(request: Request, block: Block) -> np.ndarray | None:
    if request.fit.likes_follow_scores:
        return None
    return request.fit.shortlist(block, _RIVALS + 4 * request.n, 2 * _LIKE_SDS).copy()


def _with_picks(request: Request) -> Request:
    if request.visit is None:
        return replace(request, prepared=Picks(request.fit.pick_model))
    fit, history = request.visit
    return replace(request, prepared=Picks(fit.pick_model).of_visitor(fit.visitor_ratings(history, 0)))


def _relevance_grid(request: Request, block: Block) -> Grid:
    log_likes = np.log(np.maximum(_like_draws(request, block), 1e-30))
    return (request.prepared.log_draws(block.users, block.items) + log_likes).__getitem__


def _relevance_rivals(request: Request, block: Block) -> np.ndarray:
    return likeliest(
        request.prepared.chances(block.users, block.items), block.eligible, _RIVALS + 4 * request.n
    )


def by_relevance(request: Request, block: Block) -> Scores:
    """Score by how likely the user is to pick the item, times the probability of liking it."""
    picks = np.where(block.eligible, request.prepared.chances(block.users, block.items), -np.inf)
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
    "like": Policy(by_like, _like_grid, rivals=_like_rivals),
    "relevance": Policy(by_relevance, _relevance_grid, _with_picks, _relevance_rivals),
    "most_likely": Policy(by_most_likely),
}
