from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import CategoricalNB, MultinomialNB
from sklearn.pipeline import make_pipeline

import bayesrec as br
from bayesrec.naive_bayes.sklearn import TextClassifier

rng = np.random.default_rng(0)
LABELS = pd.Series(rng.choice([3, 10, 25], 240, p=[0.5, 0.3, 0.2]))
WORDS = np.array([*"好吃难快慢,!", *(f"w{number}" for number in range(40))])
SHARES = {label: rng.dirichlet(np.full(len(WORDS), 2.0)) for label in (3, 10, 25)}
TEXTS = pd.Series([" ".join(rng.choice(WORDS, rng.integers(3, 14), p=SHARES[label])) for label in LABELS])
TABLE = pd.DataFrame({name: rng.binomial(3, LABELS / 40) for name in "abc"})
CASES = [
    (br.TextNaiveBayes(), TEXTS),
    (br.TextNaiveBayes.textbook(), TEXTS),
    (br.CategoricalNaiveBayes(), TABLE),
    (br.CategoricalNaiveBayes.textbook(), TABLE),
]
each_model = pytest.mark.parametrize(("model", "data"), CASES)


def test_tokens():
    assert br.tokenize("ＵＳＢ3 线，Café\u200b很好!😀") == ["usb3", "线", ",", "café", "很", "好", "!", "😀"]


@given(st.text("aB1 \n\0好吃,$"))
def test_tokens_match_a_regular_expression(text):
    assert br.tokenize(text) == pd.Series([text.lower()], dtype=object).str.findall(r"[ab1]+|[好吃,$]")[0]


@given(st.lists(st.text(), min_size=2, max_size=6), st.text())
def test_any_text_gives_modest_probabilities_that_sum_to_one(texts, new):
    found = br.TextNaiveBayes().fit(texts, np.arange(len(texts)) % 2).predict_proba([new, *texts])
    np.testing.assert_allclose(found.sum(axis=1), 1.0)
    assert found.to_numpy().max() <= 7 / 8


def test_textbook_forms_equal_scikit_learn():
    text = make_pipeline(CountVectorizer(analyzer=br.tokenize), MultinomialNB(alpha=0.5))
    for model, peer, data in [
        (br.TextNaiveBayes.textbook(0.5), text, TEXTS),
        (br.CategoricalNaiveBayes.textbook(0.5), CategoricalNB(alpha=0.5), TABLE),
    ]:
        ours = model.fit(data[:200], LABELS[:200]).predict_proba(data[200:])
        assert ours.columns.tolist() == [3, 10, 25]
        np.testing.assert_allclose(
            ours, peer.fit(data[:200], LABELS[:200]).predict_proba(data[200:]), atol=1e-9
        )


@each_model
def test_update_row_order_saving_and_threads_change_nothing(model, data, tmp_path):
    whole = model.fit(data, LABELS, random_seed=0)
    early = LABELS != 3
    grown = model.fit(data[early][::-1], LABELS[early][::-1], random_seed=0).update(
        data[~early], LABELS[~early]
    )
    whole.save(tmp_path / "fit.nc")
    fits = [grown, *[br.load(tmp_path / "fit.nc")] * 3]
    with ThreadPoolExecutor(4) as pool:
        for table in pool.map(lambda fit: fit.predict(data[5:9]), fits):
            pd.testing.assert_frame_equal(table, whole.predict(data)[5:9], rtol=1e-10)
    assert grown.manifest == whole.manifest


@each_model
def test_intervals_agree_with_whole_draws(model, data):
    fit = model.fit(data, LABELS, draws=2000, random_seed=0)
    table, draws = fit.predict(data[:8]), fit.to_arviz(data[:8]).posterior["probability"]
    chosen = np.stack(
        [draws.sel({"row": row, "class": label}).values.ravel() for row, label in table["label"].items()]
    )
    np.testing.assert_allclose(
        table[["lower", "upper"]].T, np.quantile(chosen, [0.055, 0.945], axis=1), atol=0.03
    )
    np.testing.assert_allclose(fit.to_arviz(data[2:3]).posterior["probability"][:, :, 0], draws[:, :, 2])


def test_nothing_known_gets_the_class_prior():
    blank = pd.DataFrame({"c": [99, None], "a": ["new", None], "b": None})
    for model, data in CASES:
        fit, new = model.fit(data, LABELS), ["", "unheard"] if data is TEXTS else blank
        np.testing.assert_allclose(
            fit.predict_proba(new), [LABELS.value_counts(normalize=True).sort_index()] * 2
        )
        assert not fit.predict(new)["known"].any()
        assert fit.predict(data[:0]).empty


def test_intervals_cover_a_refit_at_the_ceiling_and_below_it():
    """Mislabelled texts set a ceiling on the probability, which other training data would move."""
    rng, words = np.random.default_rng(0), np.array([f"w{number}" for number in range(60)])
    shares = rng.dirichlet(np.ones(60), 3)

    def simulate(n_texts):
        topics = rng.integers(3, size=n_texts)
        texts = [" ".join(rng.choice(words, rng.choice([4, 60]), p=shares[topic])) for topic in topics]
        return texts, np.where(rng.random(n_texts) < 0.05, rng.integers(3, size=n_texts), topics)

    new, covered = simulate(100)[0], []
    fits = [br.TextNaiveBayes(ngrams=1).fit(*simulate(400), random_seed=0) for _ in range(10)]
    refits = np.stack([fit.predict_proba(new) for fit in fits])
    for number, fit in enumerate(fits):
        # Two fits differ by root 2 times the error of one, which turns 89% into 97.6%.
        table = fit.predict(new, ci_prob=0.976)
        others = np.delete(refits, number, axis=0)[:, np.arange(len(new)), table["label"]]
        covered.extend((table["lower"].to_numpy() <= others) & (others <= table["upper"].to_numpy()))
    is_long = np.array([len(text.split()) == 60 for text in new])
    assert np.mean(covered, axis=0)[is_long].mean() > 0.85
    assert np.mean(covered, axis=0)[~is_long].mean() > 0.85


@pytest.mark.parametrize("alpha", [0.3, 30])
def test_intervals_follow_the_counts_sampling_error_whatever_the_smoothing(alpha):
    rng, words = np.random.default_rng(0), np.array([f"w{number}" for number in range(500)])
    shares = rng.lognormal(0, 0.4, (2, 500)) / np.arange(1, 501)

    def simulate(n_texts):
        topics = rng.integers(2, size=n_texts)
        return [" ".join(rng.choice(words, 8, p=shares[t] / shares[t].sum())) for t in topics], topics

    new, model = simulate(200)[0], br.TextNaiveBayes(alpha, ngrams=1)
    fits = [model.fit(*simulate(1000), random_seed=0) for _ in range(6)]
    between = np.std([logit(fit.predict_proba(new)[1]) for fit in fits], axis=0, ddof=1)
    stated = [np.diff(logit(fit.predict(new)[["lower", "upper"]])) / 3.2 for fit in fits]
    assert 0.7 < between.mean() / np.mean(stated) < 1.4


def test_textbook_intervals_are_those_of_the_dirichlet_posterior():
    fit = br.TextNaiveBayes.textbook().fit(["a a a a b", "a b b"] * 2, [1, 0] * 2, draws=5000, random_seed=0)
    rng = np.random.default_rng(0)
    prior, first, second = (rng.beta(*shape, 200_000) for shape in [(2, 2), (9, 3), (3, 5)])
    odds = prior / (1 - prior) * (first / second) ** 2
    ends = fit.predict(["a a"]).loc[0, ["lower", "upper"]].astype(float)
    np.testing.assert_allclose(ends, np.quantile(odds / (1 + odds), [0.055, 0.945]), atol=0.015)


@pytest.mark.parametrize("model", [br.TextNaiveBayes(), br.TextNaiveBayes.textbook()])
def test_a_million_words_give_finite_probabilities(model):
    table = model.fit(TEXTS, LABELS).predict(" ".join(np.random.default_rng(0).choice(WORDS, 1_000_000)))
    assert np.isfinite(table[["probability", "lower", "upper"]]).all(axis=None)


def test_top_words():
    fit = br.TextNaiveBayes.textbook().fit(["good good food", "bad food food"], ["yes", "no"])
    top = fit.top_words("yes", 1).iloc[0]
    assert (top["word"], top["weight"]) == ("good", pytest.approx(np.log(3)))
    assert top["lower"] < top["weight"] < top["upper"]
    why = fit.explain("bad bad food")
    assert why["word"].tolist() == ["bad", "food"]
    np.testing.assert_allclose(why["weight"], np.log([4, 1.5]))
    assert fit.explain("unheard").empty
    assert fit.log_marginal_likelihood() == pytest.approx(2 * np.log(1 / 3 * 2 / 4 * 1 / 5))
    assert len(br.CategoricalNaiveBayes().fit(TABLE, LABELS).explain(TABLE.iloc[0])) == 3


@pytest.mark.parametrize(("model", "data"), [CASES[0], CASES[3]])
def test_the_pymc_twin_has_the_closed_form_density(model, data):
    from pymc.model.transform.conditioning import remove_value_transforms

    fit, rng = model.fit(data[:30], LABELS[:30]), np.random.default_rng(0)
    twin, shares = fit.to_pymc(), fit.scorer.shares
    cells = {"class_share": LABELS[:30].value_counts().sort_index().to_numpy()}
    for group in np.unique(shares.groups):
        cells[f"share_{group}"] = shares.concentration(np.flatnonzero(shares.groups == group)).T
    density = remove_value_transforms(twin).compile_logp(mode="FAST_COMPILE")
    gaps = []
    for _ in range(3):
        point = {name: softmax(rng.normal(size=value.shape), axis=-1) for name, value in cells.items()}
        closed_form = sum(((cells[name] - 1) * np.log(point[name])).sum() for name in cells)
        gaps.append(density(point) - closed_form)
    assert np.isfinite(gaps).all() and np.ptp(gaps) < 1e-6


def test_an_own_tokenizer_must_be_passed_again_after_loading(tmp_path):
    fit = br.TextNaiveBayes(tokenizer=str.split).fit(TEXTS, LABELS)
    fit.save(tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    with pytest.raises(br.InputError, match="with_tokenizer"):
        loaded.predict(TEXTS)
    pd.testing.assert_frame_equal(loaded.with_tokenizer(str.split).predict(TEXTS), fit.predict(TEXTS))


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [(["a", "b"], [1], "2 rows but 1 labels"), (["a"], [1], "two labels"), (["a", b"b"], [0, 1], "b'b'")],
)
def test_bad_input(texts, labels, message):
    with pytest.raises(br.InputError, match=message):
        br.TextNaiveBayes().fit(texts, labels)


def test_scikit_learn_estimator():
    scores = cross_val_score(make_pipeline(TextClassifier()), TEXTS, LABELS.astype(str), cv=3)
    assert scores.mean() > 0.65


def test_partitions_on_a_cluster_give_the_local_fit():
    import dask.dataframe as dd
    from dask.distributed import Client, LocalCluster

    frame = dd.from_pandas(TABLE.assign(text=TEXTS, label=LABELS), npartitions=10).query("index >= 30")
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        for (model, data), columns in [(CASES[0], "text"), (CASES[2], ["a", "b", "c"])]:
            remote = model.fit(frame[columns], frame["label"], client=client, random_seed=0)
            local = model.fit(data[30:], LABELS[30:], random_seed=0)
            pd.testing.assert_frame_equal(remote.predict(data), local.predict(data), check_exact=True)


def test_reviews_are_accurate_and_calibrated(real_data):
    reviews = pd.read_csv(real_data / "text" / "waimai_10k.csv")
    test = reviews[::5]
    table = br.TextNaiveBayes().fit(reviews.drop(test.index), "label").predict(test["review"])
    right = table["label"] == test["label"]
    assert right.mean() >= 0.888
    assert -np.log(table["probability"].where(right, 1 - table["probability"])).mean() <= 0.282
