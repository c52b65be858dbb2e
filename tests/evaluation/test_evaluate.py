import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import bayesrec as br
from bayesrec.evaluation import list_metrics
from bayesrec.evaluation.estimates import clustered_mean, rank_correlation, root_mean_square
from bayesrec.evaluation.held_out import covered
from tests.contract.models import FITTERS

pytestmark = pytest.mark.filterwarnings("ignore::bayesrec.errors.ConvergenceWarning")


def frame(rows):
    return pd.DataFrame(rows, columns=["user", "item", "rating"])


@pytest.mark.parametrize("name", FITTERS)
def test_rating_metrics_equal_scikit_learns(name, split):
    train, test = split
    fit = FITTERS[name](train, random_seed=0, progressbar=False)
    found = br.evaluate(fit, test, ranking=False)["value"]
    predicted, probabilities, truth = fit.predict(test), fit.predict_proba(test).to_numpy(), test.values
    reached = truth[:, None] <= np.arange(1, 6)
    wanted = {
        "rmse": metrics.root_mean_squared_error(truth, predicted["expected"]),
        "bias": np.mean(predicted["expected"] - truth),
        "mae": metrics.mean_absolute_error(truth, predicted["expected"]),
        "log_loss": -np.log(probabilities[np.arange(len(truth)), truth.astype(int) - 1]).mean(),
        "crps": ((probabilities.cumsum(axis=1) - reached) ** 2).sum(axis=1).mean(),
        "error_ordering": stats.spearmanr(predicted["rating_sd"], abs(predicted["expected"] - truth))[0],
    }
    assert found[list(wanted)].to_dict() == pytest.approx(wanted, abs=1e-4)


def test_log_loss_and_mean_baseline_equal_scikit_learns(fit, split):
    train, test = split
    table = br.evaluate(fit, test, ranking=False)
    assert table.loc["log_loss", "value"] == pytest.approx(
        metrics.log_loss(test.values, fit.predict_proba(test))
    )
    shares = (np.bincount(train.values.astype(int))[1:] + 1) / (len(train) + 5)
    baseline = table["mean_baseline"]
    assert baseline["log_loss"] == pytest.approx(
        metrics.log_loss(test.values, np.tile(shares, (len(test), 1)))
    )
    assert baseline["rmse"] == pytest.approx(np.sqrt(np.mean((test.values - train.values.mean()) ** 2)))


def test_coverage_is_the_average_over_randomised_pit_values():
    outcome = {"below": np.array([0.0, 0.3, 0.7, 0.5, 0.9]), "up_to": np.array([0.5, 0.6, 1.0, 0.5, 0.9])}
    assert covered(outcome, 0.5) == pytest.approx([0.5, 1, 1 / 6, 1, 0])


def test_continuous_ratings_are_scored_by_density():
    train, test = br.datasets.simulate(100, 50, 2000, levels=None).split()
    fit = FITTERS["factor"](train, random_seed=0, progressbar=False)
    table = br.evaluate(fit, test, ranking=False)
    assert table.attrs["log_loss"] == "density"
    assert table.loc["coverage_90", "value"] == pytest.approx(0.9, abs=0.04)
    normal = stats.norm(train.values.mean(), train.values.std())
    assert table.loc["log_loss", "mean_baseline"] == pytest.approx(-normal.logpdf(test.values).mean())


@pytest.mark.parametrize("among", ["catalogue", "test"])
def test_list_metrics_equal_scikit_learns(fit, split, among, monkeypatch):
    monkeypatch.setattr(list_metrics, "_LISTED_ROWS", 100)
    test = split[1].to_frame()
    test = test[test["item"].isin(fit.ratings.items.labels)]
    found = br.evaluate(fit, test, n=3, among=among)
    liked = test[test["rating"] >= 4].groupby("user")["item"].apply(set)
    candidates = test if among == "test" else None
    lists = fit.recommend(liked.index, 60, candidates=candidates, uncertainty=False)
    gains, hits = [], []
    for user, ranked in lists.groupby("user")["item"]:
        is_hit = np.r_[ranked.isin(liked[user]), 0, 0]
        gains.append(metrics.ndcg_score([is_hit], [-np.arange(len(is_hit))], k=3))
        hits.append(is_hit[:3].sum())
    assert found.loc["ndcg", ["value", "se"]].tolist() == pytest.approx([np.mean(gains), stats.sem(gains)])
    assert found.loc["precision", "value"] == pytest.approx(np.mean(hits) / 3)
    assert found.loc["recall", "value"] == pytest.approx(np.mean(hits / liked.map(len)))
    listed = lists.query("position <= 3")["item"].nunique()
    assert found.loc["catalogue_coverage", "value"] == listed / fit.ratings.n_items
    counts = found.loc["ndcg", ["users_scored", "users_skipped"]].tolist()
    assert counts == [len(liked), test["user"].nunique() - len(liked)]


def test_popularity_baseline_by_hand():
    train = frame([(1, "a", 5), (2, "a", 5), (3, "a", 4), (1, "b", 4), (2, "b", 5), (1, "c", 5), (3, "d", 1)])
    test = frame([(3, "c", 5), (3, "unseen", 4), ("new", "a", 4), ("new", "d", 1), (2, "d", 1)])
    fit = br.NaiveBayesCF.textbook().fit(train)
    table = br.evaluate(fit, test, n=2)
    # User 3 gets b, c and the newcomer a, b. User 2 liked nothing.
    second = 1 / np.log2(3)
    assert table.loc[:"catalogue_coverage", "popularity_baseline"].dropna().to_dict() == pytest.approx(
        {
            "ndcg": (second / (1 + second) + 1) / 2,
            "precision": 0.5,
            "recall": 0.75,
            "catalogue_coverage": 0.75,
        }
    )
    assert table.loc["ndcg", ["users_scored", "users_skipped"]].tolist() == [2, 1]
    assert br.evaluate(fit, test, n=2, among="test").loc["ndcg", "popularity_baseline"] == 1


def test_no_liked_test_rating_leaves_lists_unscored(fit, split):
    table = br.evaluate(fit, split[1].take(split[1].values < 3))
    assert table.loc["ndcg":, "value"].isna().all()
    assert (table.loc["ndcg":, "n"] == 0).all()


def test_results_repeat_and_options_trim_the_table(fit, split):
    first, again, other = (br.evaluate(fit, split[1], by="thompson", random_seed=seed) for seed in (0, 0, 1))
    pd.testing.assert_frame_equal(first, again)
    assert first.loc["ndcg", "value"] != other.loc["ndcg", "value"]
    bare = br.evaluate(fit, split[1], ranking=False, baselines=False)
    assert list(bare) == ["value", "se", "n", "users_scored", "users_skipped"]
    assert "ndcg" not in bare.index


def test_clustered_error_by_hand():
    # Residuals sum to -4 and 4 in the two clusters: sqrt(32 * 2 / 1) / 4.
    assert clustered_mean(np.array([1.0, 1, 5, 5]), np.array([0, 0, 7, 7])) == (3, 2)
    assert np.isnan(clustered_mean(np.array([1.0, 2]), np.array([3, 3])).se)


@pytest.mark.parametrize("statistic", ["rmse", "correlation"])
def test_standard_errors_match_the_spread_over_repeats(statistic):
    rng, users, estimates = np.random.default_rng(0), np.repeat(np.arange(80), 10), []
    for _ in range(300):
        sds = np.exp(0.4 * rng.standard_normal(80))[users]
        errors = sds * (rng.standard_normal(80)[users] + rng.standard_normal(800))
        is_rmse = statistic == "rmse"
        estimates.append(
            root_mean_square(errors, users) if is_rmse else rank_correlation(sds, abs(errors), users)
        )
    values, errors = np.transpose(estimates)
    assert errors.mean() == pytest.approx(values.std(), rel=0.15)


def test_training_pairs_in_the_test_set_are_pointed_out(fit, split):
    with pytest.warns(UserWarning, match="7 of the .* was trained on"):
        br.evaluate(fit, split[1].merged(split[0].take(slice(7))))


def test_a_level_that_training_never_saw_names_the_way_out(fit):
    with pytest.raises(br.InputError, match=r"2\.5.*levels="):
        br.evaluate(fit, frame([(0, 0, 2.5)]))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"n": 0}, "n must"), ({"by": "best"}, "'best'"), ({"like_threshold": 9}, "9"), ({"among": "x"}, "'x'")],
)
def test_bad_options_are_quoted(fit, split, options, message):
    with pytest.raises(br.InputError, match=message):
        br.evaluate(fit, split[1], **options)


def test_a_model_is_not_a_fit(split):
    with pytest.raises(br.InputError, match="needs the fit"):
        br.evaluate(br.NaiveBayesCF(), split[1])
