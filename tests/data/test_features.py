import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.data.features import encode_features
from bayesrec.data.ids import Ids

RNG = np.random.default_rng(0)
N = 120
GOOD = RNG.random(N) < 0.5
WORDS = {
    True: ["warm", "witty", "moving", "bold", "tender"],
    False: ["dull", "slow", "flat", "stale", "crude"],
}
VECTORS = RNG.normal(size=(N, 40)) + np.outer(GOOD, RNG.normal(size=40))
FILLER = [f"w{number}" for number in range(60)]
TABLES = {
    "text": pd.DataFrame(
        {"plot": [" ".join([*RNG.choice(WORDS[good], 4), *RNG.choice(FILLER, 4)]) for good in GOOD]}
    ),
    "vectors": pd.DataFrame({"embedding": list(VECTORS)}),
    "printed vectors": pd.DataFrame({"embedding": [str(row.tolist()) for row in VECTORS]}),
    "columns": pd.DataFrame(VECTORS).add_prefix("dim_"),
    "mixed": pd.DataFrame(
        {
            "kind": pd.Categorical(GOOD + 1),
            "tags": RNG.choice(["a|b", "b", "c|a", None], N),
            "price": np.where(RNG.random(N) < 0.1, np.nan, RNG.lognormal(size=N)),
            "day": (pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(N), "D")).astype(str),
        }
    ),
}


@pytest.fixture(scope="module")
def ratings():
    users, items = np.nonzero(np.random.default_rng(1).random((30, N - 20)) < 0.4)
    values = np.clip(
        np.round(2 + 2 * GOOD[items] + np.random.default_rng(2).normal(0, 0.6, len(items))), 1, 5
    )
    return br.Ratings.from_frame(pd.DataFrame({"user": users, "item": items, "rating": values}))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("kind", TABLES)
def test_the_encoder_gives_a_row_its_features_whatever_comes_with_it(kind, standardize):
    features = encode_features(TABLES[kind], Ids.from_labels(range(N)), standardize=standardize)
    assert len(features.names) == len(features.units) == features.matrix.shape[1]
    for rows in ([7], [3, 50, 9]):
        _, codes, matrix = features.encoder.encode(TABLES[kind].loc[rows], features.ids)
        assert matrix == pytest.approx(features.matrix[codes])
    blank = pd.DataFrame(np.nan, ["new"], TABLES[kind].columns)
    assert np.isfinite(features.encoder.encode(blank, features.ids)[2]).all()


@pytest.mark.parametrize(
    "model", [br.MatrixFactorization(rank=2), br.ContentRegression()], ids=["factor", "content"]
)
@pytest.mark.parametrize("kind", ["text", "vectors", "columns", "mixed"])
def test_new_items_are_predicted_from_their_features(model, kind, ratings, tmp_path):
    table, new = TABLES[kind], np.arange(N - 20, N)
    model.fit(ratings, item_features=table[:-20], draws=30, chains=1, random_seed=0).save(tmp_path / "fit.nc")
    br.load(tmp_path / "fit.nc").update(item_features=table).save(tmp_path / "updated.nc")
    fit = br.load(tmp_path / "updated.nc")
    if kind == "text" and isinstance(model, br.MatrixFactorization):  # a server's form takes them too
        fit = br.load(tmp_path / "fit.nc").compact().without_history().update(item_features=table)
    expected = fit.predict([(0, item) for item in new])["expected"]
    assert expected[GOOD[new]].mean() - expected[~GOOD[new]].mean() > 1
    assert GOOD[fit.recommend(0, 3, candidates=new, include_rated=True)["item"]].all()
    assert set(new) <= set(fit.recommend(0, N, uncertainty=False, include_rated=True)["item"])


def test_features_of_new_users_count_beside_their_ratings(ratings):
    table, model = TABLES["mixed"][["kind"]], br.MatrixFactorization(rank=2)
    fit = model.fit(ratings.T, user_features=table[:-20], draws=30, chains=1, random_seed=0)
    new = pd.DataFrame({"user": ["high", "low"], "item": 0, "rating": 3})
    updated = fit.update(new, user_features=pd.DataFrame({"kind": [2.0, 1.0]}, ["high", "low"]))
    assert -np.diff(updated.predict(new.assign(item=1))["expected"]) > 0.7
    with pytest.raises(br.InputError, match="lack the columns 'kind'"):
        fit.update(new, user_features=pd.DataFrame({"sort": [1]}, ["x"]))
    with pytest.raises(br.InputError, match="item_features="):
        fit.update(new, item_features=table)


def test_a_unit_is_in_the_users_own_units():
    table = pd.DataFrame({"price": np.linspace(10, 90, 50), "pack": [6, 12] * 25})
    features = encode_features(table, Ids.from_labels(range(50)))
    assert features.matrix * features.units == pytest.approx((table - table.mean()).to_numpy())


def test_text_that_links_nothing_and_bad_vectors_are_named():
    ids = Ids.from_labels(range(3))
    with pytest.warns(br.DataWarning, match="'title' was left out"):
        encode_features(pd.DataFrame({"title": list("xyz")}), ids)
    with pytest.raises(br.InputError, match="one length"):
        encode_features(pd.DataFrame({"v": [[0.5, 1.0], [0.1], [1.0, 2.0]]}), ids)


def test_a_mask_picks_ids_or_is_refused(ratings):
    fit = br.NaiveBayesCF().fit(ratings)
    mask = pd.Series(GOOD[:-20]).rename_axis("item")
    for name in ("candidates", "exclude"):
        lists = [
            fit.recommend(0, 5, **{name: given}) for given in (mask, mask.astype("boolean"), mask.index[mask])
        ]
        assert lists[0].equals(lists[2]) and lists[1].equals(lists[2])
        for unlabelled in (mask.to_numpy(), mask.tolist(), mask.reset_index(drop=True)):
            with pytest.raises(br.InputError, match="mask"):
                fit.recommend(0, **{name: unlabelled})
    with pytest.raises(br.InputError, match="mask"):
        fit.recommend([True, False])


def test_a_skewed_number_has_the_unit_of_its_average_slope():
    ages = np.random.default_rng(0).lognormal(0, 1.5, 300)
    features = encode_features(pd.DataFrame({"age": ages}), Ids(pd.RangeIndex(300)))
    assert np.polyfit(ages, features.matrix[:, 0], 1)[0] * features.units[0] == pytest.approx(1)


def test_a_matrix_of_small_numbers_loses_no_row_as_a_summary():
    matrix = 0.001 * np.random.default_rng(0).normal(size=(30, 20))
    assert len(br.Ratings.from_matrix(matrix)) == matrix.size
