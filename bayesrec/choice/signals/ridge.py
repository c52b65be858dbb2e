"""Each popular item regressed on the others (EASE; Steck, 2019), so that alike items share their credit.

It is cubic in items, so it covers only the head of the catalogue.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array

from bayesrec.choice.histories import Histories, scaled
from bayesrec.choice.products import dense_product, product
from bayesrec.choice.signals.base import Column, Items, Setting, State, item_counts, of_items, usual_shares

HEAD = 2048  # items; the inverse then takes a fifth of a second
_PENALTY, _PENALTY_PER_PICK = 100.0, 2.0  # the second acts like dropping inputs at random
_GAIN = 3.0


def count(log: Histories, setting: Setting) -> State:
    """Return the regression weights among the head, as 16-bit integers that take half the room."""
    if log.ordered and setting.is_next:
        return {}
    counts = item_counts(log)
    head = np.flatnonzero(counts > (np.sort(counts)[-HEAD - 1] if log.n_items > HEAD else -1))
    lengths = np.maximum(np.diff(log.pattern.indptr), 1)
    pattern = log.pattern[:, head]
    user_weights = lengths.sum() / np.sqrt(lengths).sum() / np.sqrt(lengths)  # a long history says less
    gram = product(scaled(pattern, user_weights).T.tocsr(), pattern, None)
    np.fill_diagonal(gram, (1 + _PENALTY_PER_PICK) * gram.diagonal() + _PENALTY)
    upper = (
        lapack.spotri(lapack.spotrf(gram.T, overwrite_a=True)[0], overwrite_c=True)[0] if len(head) else gram
    )
    weights = (upper + upper.T) / -upper.diagonal()
    np.fill_diagonal(weights, 0)
    unit = np.abs(weights).max(initial=1e-30) / np.iinfo(np.int16).max
    places = np.full(log.n_items, len(head), np.int32)  # the last row and column are zero
    places[head] = np.arange(len(head))
    return {
        "weights": np.pad(np.rint(weights / unit).astype(np.int16), (0, 1)),
        "places": places,
        "units": (_GAIN * unit / usual_shares(log)).astype(np.float32),
    }


def columns(state: State, histories: Histories, items: Items, setting: Setting) -> Iterator[Column]:
    """Yield the prediction from the history, on a scale that is logarithmic for either sign."""
    if not state:
        return
    places, query = state["places"], histories.queries["all"]
    among_head = csr_array(
        (query.data, places[query.indices], query.indptr), (len(histories), len(state["weights"]))
    )
    among_head.check_format(full_check=True)  # the places may come from a file
    sums = dense_product(among_head, state["weights"])
    values = sums.take(places, axis=1) if items is None else np.take_along_axis(sums, places[items], axis=1)
    yield Column("ridge", np.arcsinh(values * of_items(state["units"], items)))
    yield Column("in the ridge's head", of_items((places < len(state["weights"]) - 1).astype("f"), items))
