"""Rows in batches of eight, with the neighbours that rows of a batch have in common listed once.

A row is a user or an item. Its neighbours are the items that it rated, or the users who rated it.

A neighbour adds the same outer product to the Gram matrix of every row that has it, and rows with many
ratings overlap a lot. So a batch's ratings are cut into *segments*: a set of its rows, and neighbours that
all of those have. A segment is summed once for all its rows.
"""

from typing import NamedTuple, Self

import numpy as np

from bayesrec.runtime.compiled import inline, kernel
from bayesrec.runtime.simd import LANES

# In neighbours summed: what it costs to start a segment, and to add it to one row.
_SEGMENT_COST, _MEMBER_COST = 8.0, 2.0
PADDING = 256  # zeros after the neighbours and the positions, which are read ahead
_SETS = 2**LANES
# For each set of lanes, written as bits: how many it has, and which.
N_MEMBERS = np.array([lanes.bit_count() for lanes in range(_SETS)])
MEMBERS = np.argsort(~np.arange(_SETS)[:, None] >> np.arange(LANES) & 1, axis=1, kind="stable")
_LEAST_NEIGHBOURS = np.where(N_MEMBERS > 1, _SEGMENT_COST + _MEMBER_COST * N_MEMBERS, 0.0)


class Batches(NamedTuple):
    """One side's ratings, in the order that `draw_embeddings` reads them.

    Attributes
    ----------
    rows : int64 array (rows,)
        Most rated first. Batch b holds ``rows[8 * b : 8 * b + 8]``, one in each lane.
    starts : int64 array (batches + 1, 3)
        Where each batch starts in the next three.
    segments : int32 array (segments, 2)
        The lanes, as bits, and the number of neighbours.
    neighbours : int32 array
    positions : int32 array (ratings + PADDING,)
        For each of `neighbours`, where its ratings by the segment's lanes stand in user order.
    """

    rows: np.ndarray
    starts: np.ndarray
    segments: np.ndarray
    neighbours: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, starts: np.ndarray, neighbours: np.ndarray, positions: np.ndarray, n_neighbours: int) -> Self:
        """Batch rows. Row r has the ratings ``starts[r]:starts[r + 1]``, with distinct neighbours."""
        rows, count = np.argsort(-np.diff(starts), kind="stable"), len(neighbours)
        most_segments = len(rows) + int(count / _LEAST_NEIGHBOURS[3])
        batches = cls(
            rows,
            np.zeros((-(-len(rows) // LANES) + 1, 3), np.int64),
            np.empty((most_segments, 2), np.int32),
            *np.zeros((2, count + PADDING), np.int32),
        )
        _fill(starts, neighbours, positions, np.full(n_neighbours, -1, np.int32), *batches)
        n_segments, n_listed, _ = batches.starts[-1]
        return batches._replace(
            segments=batches.segments[:n_segments].copy(), neighbours=batches.neighbours[: n_listed + PADDING]
        )

    def work(self, per_row: int) -> np.ndarray:
        """Return the batches' cumulative work, in neighbours summed, of which a row costs `per_row`."""
        return self.starts @ [_SEGMENT_COST, 0.8, 0.2] + per_row * LANES * np.arange(len(self.starts))


@inline
def _split_small_sets(counts: np.ndarray, halves: np.ndarray) -> None:
    """Hand the neighbours of each set of lanes that has too few to two subsets, which `halves` then names."""
    for lanes in range(_SETS - 1, 0, -1):
        halves[lanes] = 0
        if not 0 < counts[lanes] < _LEAST_NEIGHBOURS[lanes]:
            continue
        half, best = (lanes - 1) & lanes, -1.0
        while 2 * half > lanes:
            # How near both would be to paying for themselves; a single lane has a segment anyway.
            merit = 0.0
            for part in (half, lanes ^ half):
                merit += min(
                    (counts[part] + counts[lanes]) / _LEAST_NEIGHBOURS[part],
                    1.0 + 0.01 * (N_MEMBERS[part] > 1),
                )
            if merit > best:
                halves[lanes], best = half, merit
            half = (half - 1) & lanes
        counts[halves[lanes]] += counts[lanes]
        counts[lanes ^ halves[lanes]] += counts[lanes]
        counts[lanes] = 0


@kernel
def _fill(
    row_starts: np.ndarray,
    row_neighbours: np.ndarray,
    row_positions: np.ndarray,
    slot_of: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    segments: np.ndarray,
    neighbours: np.ndarray,
    positions: np.ndarray,
) -> None:
    # For each neighbour of the batch: where each lane's rating is, then the neighbour, then its lanes.
    met = np.empty((len(slot_of), LANES + 2), np.int32)
    counts, halves, pending = np.empty(_SETS, np.int64), np.empty(_SETS, np.int64), np.empty(LANES, np.int64)
    next_neighbour, next_position = np.empty(_SETS, np.int64), np.empty(_SETS, np.int64)
    segment = listed = placed = 0
    for batch in range(len(starts) - 1):
        n_met = 0
        for lane in range(min(LANES, len(rows) - batch * LANES)):
            row = rows[batch * LANES + lane]
            for at in range(row_starts[row], row_starts[row + 1]):
                neighbour = row_neighbours[at]
                if slot_of[neighbour] < 0:
                    slot_of[neighbour], met[n_met, LANES], met[n_met, LANES + 1] = n_met, neighbour, 0
                    n_met += 1
                met[slot_of[neighbour], lane] = row_positions[at]
                met[slot_of[neighbour], LANES + 1] |= 1 << lane
        counts.fill(0)
        for slot in range(n_met):
            counts[met[slot, LANES + 1]] += 1
        _split_small_sets(counts, halves)
        for lanes in range(1, _SETS):
            if counts[lanes]:
                segments[segment, 0], segments[segment, 1] = lanes, counts[lanes]
                next_neighbour[lanes], next_position[lanes] = listed, placed
                segment, listed, placed = (
                    segment + 1,
                    listed + counts[lanes],
                    placed + counts[lanes] * N_MEMBERS[lanes],
                )
        starts[batch + 1, 0], starts[batch + 1, 1], starts[batch + 1, 2] = segment, listed, placed
        for slot in range(n_met):
            slot_of[met[slot, LANES]], pending[0], n_pending = -1, met[slot, LANES + 1], 1
            while n_pending:
                lanes = pending[n_pending - 1]
                if halves[lanes]:
                    pending[n_pending - 1], pending[n_pending] = halves[lanes], lanes ^ halves[lanes]
                    n_pending += 1
                    continue
                n_pending -= 1
                neighbours[next_neighbour[lanes]] = met[slot, LANES]
                next_neighbour[lanes] += 1
                for member in range(N_MEMBERS[lanes]):
                    positions[next_position[lanes] + member] = met[slot, MEMBERS[lanes, member]]
                next_position[lanes] += N_MEMBERS[lanes]
