"""Each class's Dirichlet posterior over a large vocabulary, built a block of features at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csc_array, csr_array

from bayesrec.naive_bayes.bags import Entries
from bayesrec.naive_bayes.dirichlet import log_marginal_likelihood
from bayesrec.naive_bayes.moments import Cumulants, log_gamma_cumulants, sampling_shapes
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.streams import branch, log_gamma_variate
from bayesrec.runtime.workers import batches

_BLOCK_CELLS = 2**19  # features x classes at a time, which fit the second-level cache
_EXACT_FEATURES = 512  # a rarer feature is too small a part of the normaliser to correlate with it


@dataclass(frozen=True)
class Shares:
    """One Dirichlet per class and group of features: the counts plus ``feature_prior x class_prior``.

    Attributes
    ----------
    counts : csr_array (features, classes)
    groups : ndarray (features,)
        The Dirichlet that each feature belongs to.
    feature_prior : ndarray (features,)
    class_prior : ndarray (classes,)
    smoothed : bool
        Whether the prior is only a smoothing that was chosen for prediction. Draws then have the
        `sampling_shapes`, and their logs are centred on the formula, for which the tempering was learnt.
    """

    counts: csr_array
    groups: np.ndarray
    feature_prior: np.ndarray
    class_prior: np.ndarray
    smoothed: bool = False

    @cached_property
    def _membership(self) -> csr_array:
        shape = len(self.groups), self.groups.max(initial=0) + 1
        return csr_array((np.ones(shape[0]), self.groups, np.arange(shape[0] + 1)), shape)

    @cached_property
    def group_prior(self) -> np.ndarray:
        """The sum of `feature_prior` in each group; 1 for a group without features."""
        sums = self.feature_prior @ self._membership
        return np.where(sums > 0, sums, 1.0)

    @cached_property
    def totals(self) -> np.ndarray:
        """The sum of each Dirichlet's concentrations, of shape (groups, classes)."""
        counted = (self._membership.T.tocsr() @ self.counts).toarray()
        return counted + np.outer(self.group_prior, self.class_prior)

    @cached_property
    def _shape_totals(self) -> np.ndarray:
        """The sum of `_shapes` in each group, of shape (groups, classes)."""
        if not self.smoothed:
            return self.totals
        # An empty cell's shape is 1 plus a multiple of its prior's square; the others differ from that.
        squares, sizes = self.feature_prior**2 @ self._membership, self._membership.sum(axis=0)
        empty = np.maximum(sizes, 1)[:, None] + np.outer(
            squares, sampling_shapes(self.class_prior, np.zeros(1)) - 1
        )
        cells = self.counts.tocoo()
        prior = self.feature_prior[cells.row] * self.class_prior[cells.col]
        gains = sampling_shapes(cells.data + prior, cells.data) - sampling_shapes(prior, np.zeros(1))
        return empty + coo_array((gains, (self.groups[cells.row], cells.col)), empty.shape).toarray()

    def _shapes(self, features: np.ndarray) -> np.ndarray:
        """Return the parameters (features, classes) of the Dirichlets that draws come from."""
        cells = self.concentration(features)
        return sampling_shapes(cells, self.counts[features].toarray()) if self.smoothed else cells

    def concentration(self, features: np.ndarray) -> np.ndarray:
        """Return the posterior's parameters, of shape (features, classes)."""
        return self.counts[features].toarray() + np.outer(self.feature_prior[features], self.class_prior)

    def blocks(self, n_features: int) -> Iterator[slice]:
        """Cut ``range(n_features)`` so that a table of one block by the classes stays small."""
        yield from batches(n_features, _BLOCK_CELLS // len(self.class_prior))

    def log_mean(self, features: np.ndarray) -> np.ndarray:
        """Return the log of the posterior mean shares, of shape (features, classes)."""
        return np.log(self.concentration(features) / self.totals[self.groups[features]])

    def log_likelihood(self, entries: Entries) -> np.ndarray:
        """Return each row's sum of its entries times `log_mean`, of shape (rows, classes)."""
        matrix, features = entries
        # An empty cell's log is a feature's term plus a class's, so only the counted cells cost anything.
        gains = self.counts[features]
        prior = (
            np.repeat(self.feature_prior[features], np.diff(gains.indptr)) * self.class_prior[gains.indices]
        )
        gains.data = np.log1p(gains.data / prior)
        total = (
            matrix @ gains.toarray() if 8 * gains.nnz > np.prod(gains.shape) else (matrix @ gains).toarray()
        )
        total += (matrix @ np.log(self.feature_prior[features]))[:, None]
        return total + (matrix @ self._membership[features]) @ np.log(self.class_prior / self.totals)

    def cumulants(self, entries: Entries) -> Cumulants:
        """Return the cumulants (rows, classes) of each row's sum of its entries times log shares."""
        matrix, features = entries
        mass = (matrix @ self._membership[features]).toarray()
        whole = log_gamma_cumulants(self._shape_totals, self.totals if self.smoothed else None)
        sums = [-(mass ** (order + 1)) @ part for order, part in enumerate(whole)]
        for block in self.blocks(len(features)):
            weights, shapes = matrix[:, block], self._shapes(features[block])
            center = self.concentration(features[block]) if self.smoothed else None
            for order, part in enumerate(log_gamma_cumulants(shapes, center)):
                sums[order] += weights.power(order + 1) @ part
        return Cumulants(*sums)

    def draws(self, key: np.uint64, keys: np.ndarray, features: np.ndarray, n_draws: int) -> np.ndarray:
        """Return log shares (features, draws, classes). `keys` (all features,) key the streams.

        A share is a gamma number over the sum of its group's. That sum holds the commonest features
        one by one and the others as one more gamma number, so it is the same whatever is asked for.
        """
        from scipy.special import digamma

        own = keyed_log_gammas(key, keys[features], self._shapes(features), n_draws)
        for group in np.unique(self.groups[features]).tolist():
            own[self.groups[features] == group] -= self._log_normalisers(key, keys, group, n_draws)
        if self.smoothed:
            totals = self._shape_totals[self.groups[features]]
            means = digamma(self._shapes(features)) - digamma(totals)
            own += (self.log_mean(features) - means)[:, None]
        return own

    def _log_normalisers(self, key: np.uint64, keys: np.ndarray, group: int, n_draws: int) -> np.ndarray:
        from scipy.special import logsumexp

        members = np.flatnonzero(self.groups == group)
        head = members[np.argsort(-self.counts[members].sum(axis=1), kind="stable")[:_EXACT_FEATURES]]
        shapes, streams = self._shapes(head), keys[head]
        if len(head) < len(members):
            rest = self._shape_totals[group] - shapes.sum(axis=0)
            shapes, streams = np.vstack([shapes, rest]), np.append(streams, ~streams[0])
        total = np.full((n_draws, shapes.shape[1]), -np.inf)
        for rows in batches(len(streams), _BLOCK_CELLS // total.size):
            total = np.logaddexp(
                total, logsumexp(keyed_log_gammas(key, streams[rows], shapes[rows], n_draws), 0)
            )
        return total

    def log_marginal_likelihood(self) -> float:
        """Return the log probability of the counted features given their classes."""
        total = 0.0
        for group in np.unique(self.groups):
            members = np.flatnonzero(self.groups == group)
            counts = csc_array(self.counts[members])
            for label, strength in enumerate(self.class_prior):
                prior = strength * self.feature_prior[members]
                total += log_marginal_likelihood(counts[:, [label]].toarray().T, prior)
        return total


@kernel
def keyed_log_gammas(key: np.uint64, streams: np.ndarray, shapes: np.ndarray, n_draws: int) -> np.ndarray:
    """Return log gamma draws (streams, draws, classes) for `shapes` (streams, classes)."""
    logs = np.empty((len(streams), n_draws, shapes.shape[1]))
    for row in range(len(streams)):
        for label in range(shapes.shape[1]):
            cell = branch(branch(key, streams[row]), label)
            for draw in range(n_draws):
                logs[row, draw, label] = log_gamma_variate(branch(cell, draw), shapes[row, label])
    return logs
