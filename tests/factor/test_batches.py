import numpy as np
import pytest
from scipy.sparse import csr_array

from bayesrec.factor.kernels.batches import PADDING, Batches


def batched(rated):
    pattern = csr_array(rated)
    positions = np.arange(pattern.nnz, dtype=np.int32)
    return Batches.of(pattern.indptr.astype(np.int64), pattern.indices, positions, rated.shape[1])


@pytest.mark.parametrize("seed", range(12))
def test_every_rating_is_listed_once_under_its_row_and_neighbour(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_neighbours = rng.integers(1, 40), rng.choice([1, 9, 100, 3000])
    rated = rng.random((n_rows, n_neighbours)) < rng.beta(0.5, 0.5, (n_rows, 1)) * rng.random(n_neighbours)
    batches, found = batched(rated), []
    for batch, (start, end) in enumerate(zip(batches.starts, batches.starts[1:], strict=False)):
        listed = start[1]
        assert len(found) == start[2]
        for lanes, count in batches.segments[start[0] : end[0]]:
            rows = [batches.rows[8 * batch + lane] for lane in range(8) if lanes >> lane & 1]
            found += [
                (row, neighbour) for neighbour in batches.neighbours[listed : listed + count] for row in rows
            ]
            listed += count
    positions = batches.positions[:-PADDING]
    assert sorted(positions) == list(range(rated.sum()))
    np.testing.assert_array_equal(np.argwhere(rated)[positions], np.reshape(found, (-1, 2)))


def test_neighbours_in_common_are_listed_once():
    rated = np.ones((8, 100), bool)
    rated[0, 0] = False
    assert batched(rated).segments.tolist() == [[2**lane, 1] for lane in range(7)] + [[255, 99]]
