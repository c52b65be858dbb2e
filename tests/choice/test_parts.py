"""The choice model's kernels against brute force, and the container of events."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, random_array

import bayesrec as br
from bayesrec.choice.plan import Plan
from bayesrec.choice.products import product, top_pairs, top_product
from bayesrec.choice.rivals import sample_rivals
from bayesrec.data.events import Events, are_negative
from bayesrec.data.ratings import group_rows


def test_products_equal_dense_ones():
    left, right = (random_array(shape, density=0.3, rng=0, format="csr") for shape in ((9, 20), (20, 50)))
    whole, columns = (
        (left @ right).toarray(),
        np.random.default_rng(0).integers(50, size=(9, 4), dtype=np.int32),
    )
    np.testing.assert_allclose(product(left, right, None), whole, rtol=1e-5)
    np.testing.assert_allclose(
        product(left, right, columns), np.take_along_axis(whole, columns, 1), rtol=1e-5
    )
    top = top_product(left, right, 10).toarray()
    assert 5 < (top > 0).sum(axis=1).mean() <= (top > 0).sum(axis=1).max() <= 10
    assert (np.where(top > 0, 0, whole).max(axis=1) < np.where(top > 0, top, np.inf).min(axis=1)).all()


def test_pairs_are_summed_by_the_distance_between_baskets():
    events = Events.of(pd.DataFrame({"user": 0, "item": [0, 1, 2, 3], "order": [0, 1, 1, 2]}))
    log, ones = Plan.of(events, None, None, None).histories(events), np.ones(4)
    everything = np.zeros(4, np.int32), np.full(4, 4, np.int32)
    table = top_pairs(
        group_rows(log.items, 4),
        log.items,
        (ones, ones),
        everything,
        log.basket_bounds,
        np.array([9, 1, 2, 3]),
        4,
    )
    assert table.toarray().tolist() == [[0, 1, 1, 3], [1, 0, 9, 1], [1, 9, 0, 1], [3, 1, 1, 0]]


def test_rivals_estimate_a_sum_over_all_items_without_bias():
    rng = np.random.default_rng(0)
    values, proposal = rng.random(500), rng.random(500, np.float32) ** 4 + np.float32(0.02)
    proposal[7] = 0
    picks = csr_array(np.tile(np.isin(np.arange(500), [3, 7]), (3000, 1)))
    items, offsets, shares = sample_rivals(np.tile(proposal, (3000, 1)), picks, 32, 0)
    assert (values[items] * np.exp(offsets)).sum(axis=1).mean() == pytest.approx(
        values.sum() - values[7], rel=0.02
    )
    assert set(items[shares > 0]) == {3}


def test_signals_of_some_items_are_those_of_all(fit):
    counts, histories = fit.predictor.counts, fit.histories.take(np.arange(6))
    items = np.random.default_rng(0).integers(histories.n_items, size=(6, 9), dtype=np.int32)
    whole = np.take_along_axis(counts.values(histories, None), items[None], axis=2)
    np.testing.assert_allclose(counts.values(histories, items), whole, atol=1e-4)


def test_which_kinds_are_negative():
    against = ["order_cancelled", "Refund", "dislike", "thumbsDown", "remove_from_cart", "returned", "退货"]
    others = ["view", "download", "like", "add_to_cart", "returning_visit", "unlock", "购买", None]
    assert are_negative(pd.DataFrame({"event": against + others})).tolist() == [True] * 7 + [False] * 8


def test_a_refund_withdraws_its_purchase_unless_it_is_partial():
    log = pd.DataFrame(
        {"user": 0, "item": list("aabbccc"), "order": range(7), "count": [2, -2, 5, -1, 1, -1, 1]}
    )
    events = Events.of(log)
    assert np.flatnonzero(events.in_favour).tolist() == [2, 6]
    assert np.flatnonzero(events.turned_down).tolist() == [1]


@pytest.mark.parametrize("later", [{}, {"order": [0]}, {"order": [9]}])
def test_new_events_come_after_the_old(later):
    old = Events.of(pd.DataFrame({"user": 0, "item": ["b", "c"], "order": [4, 5]}))
    merged = old.merged(Events.of(pd.DataFrame({"user": [0], "item": ["a"], **later})))
    assert merged.to_frame()["item"].tolist() == ["b", "c", "a"]


def test_a_disliked_page_does_not_count_in_a_profile():
    pages = pd.Series(["red apple pie", "red apple tart", "blue sea fish", "blue sea boat", "green tea"])
    log = pd.DataFrame({"user": 0, "item": [0, 2], "event": ["view", "dislike"]})
    with_dislike, without = (br.InterestProfiles().fit(rows, pages, random_seed=0) for rows in (log, log[:1]))
    pairs = pd.DataFrame({"user": 0, "item": [1, 3]})
    pd.testing.assert_frame_equal(with_dislike.predict(pairs), without.predict(pairs))
    assert 2 not in with_dislike.recommend(0)["item"].tolist()
