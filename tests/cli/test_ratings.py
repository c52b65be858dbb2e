from pathlib import Path

import pandas as pd
import pytest

import bayesrec as br

PUPPIES = "Cute puppies of love"


def records(table):
    return table.to_dict("records")


def test_a_saved_fit_gives_the_lists_of_the_library(cli, fit):
    result = cli("recommend fit.nc --user 3 --user 1 -n 4 --by lower --ci-prob 0.5 --format json")
    assert result.rows == records(fit.recommend([3, 1], 4, "lower", ci_prob=0.5))


def test_a_ratings_file_is_fitted_with_seed_0(cli, fit):
    line = "recommend ratings.csv --user 3 --rank 2 --thin 2 --format json"
    assert cli(line).rows == records(fit.recommend(3))
    assert cli(line + " --seed 1").rows != records(fit.recommend(3))


def test_fit_passes_on_every_setting(cli, fit):
    result = cli(
        "fit ratings.csv -o new.nc --rank 3 --set likelihood=gaussian --set user_noise=False "
        "--set priors.bias_sd=2 --draws 5 --tune 6 --thin 2 --chains 3 --seed 7 --no-times"
    )
    saved = br.load("new.nc")
    assert saved.model == br.MatrixFactorization(3, "gaussian", False, priors={"bias_sd": 2})
    assert saved.manifest["run"] == {"draws": 5, "chains": 3, "seed": 7, "tune": 6, "thin": 2}
    assert saved.ratings.times is None
    assert "400 ratings" in result.out
    assert "Warning: The fit has not converged" in result.err
    assert "--tune 200" in result.err
    assert ".py" not in result.err


def test_a_checkpoint_belongs_to_one_run(cli, fit):
    line = "fit ratings.csv -o new.nc --rank 2 --tune 5 --thin 1 --checkpoint run --draws"
    assert cli(line, 5).status == 0
    cli(line, 6).refused("checkpoint in run")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--model naive-bayes --textbook --levels 0,1,2,3,4,5", 3.345437),
        ("--model ContentRegression --textbook --penalty 1 --item-features features.csv", 4.1491),
    ],
)
def test_textbook_models(cli, movies, options, expected):
    (row,) = cli(f"predict movies.csv {options} --format json --user Alice --item", PUPPIES).rows
    assert row["expected"] == pytest.approx(expected, abs=1e-4)


def test_probabilities_of_a_wide_table(cli, movies):
    wide = movies.to_frame().pivot(index="item", columns="user", values="rating")
    wide.fillna(99).to_csv("wide.csv", sep=";")
    (row,) = cli(
        "predict wide.csv --layout items_by_users --missing 99 --levels 0,1,2,3,4,5 --model naive-bayes "
        "--textbook --proba --format json --user Alice --item",
        PUPPIES,
    ).rows
    assert row["p_4"] == pytest.approx(0.657034, abs=1e-6)


def test_reader_options(cli):
    Path("odd.csv").write_bytes("分,谁,啥\n1,甲,a\n3,甲,a\n5,乙,b\n,乙,a\n".encode("gbk"))
    line = "fit odd.csv -o odd.nc --model naive-bayes --header"
    cli(line).refused("odd.csv", "gbk", "--encoding")
    cli(line := line + " --encoding gbk").refused("the rating 'a'")
    cli(line := line + " --user-column 谁 --item-column 2 --rating-column 分").refused("--duplicates")
    assert "Warning: odd.csv: 1 blank rating" in cli(line + " --duplicates mean").err
    assert br.load("odd.nc").ratings.to_frame().to_numpy().tolist() == [["甲", "a", 2], ["乙", "b", 5]]


def test_predict_keeps_the_order_of_pairs_and_adds_titles(cli, fit):
    Path("pairs.csv").write_text("item,user\n7,2\n1,0\n7,900\n")
    Path("titles.csv").write_text("movieId,title\n7,Seven\n")
    rows = cli("predict fit.nc pairs.csv --items titles.csv --format json").rows
    assert [row.pop("title") for row in rows] == ["Seven", None, "Seven"]
    assert rows == records(fit.predict([(2, 7), (0, 1), (900, 7)]))


def test_similar(cli, fit):
    assert cli("similar fit.nc --item 4 -n 3 --format json").rows == records(fit.similar_items(4, 3))


def test_an_unknown_user_is_flagged(cli, fit):
    result = cli("recommend fit.nc --user 03 -n 1 --format json")
    assert (result.rows[0]["user"], result.rows[0]["known_user"]) == ("03", False)
    assert "no user '03'" in result.err


@pytest.mark.parametrize(
    "text", ["1\n2\n5\n", "item\n1\n2\n5\n", "movieId,title\n1,A\n2,B\n5,C\n", "0,1\n0,2\n0,5\n1,9\n"]
)
def test_candidates_and_exclusions(cli, fit, text):
    Path("only.csv").write_text(text)
    Path("not.csv").write_text("user,item\n0,2\n1,5\n")
    rows = cli(
        "recommend fit.nc -u 0 --candidates only.csv --exclude not.csv --include-rated --format json"
    ).rows
    assert sorted(row["item"] for row in rows) == [1, 5]


def test_a_list_of_ids_with_spaces(cli, movies):
    Path("not.txt").write_text("Love at last\nSwords vs. karate\n")
    rows = cli("recommend movies.csv --model naive-bayes -u Eve --exclude not.txt --format json").rows
    assert {row["item"] for row in rows} == {"Romance forever", PUPPIES, "Nonstop car chases"}


@pytest.mark.parametrize(
    ("text", "options", "user"),
    [
        ("user,item,rating\nZoe,1,5\nZoe,2,5\n", "", "Zoe"),
        ("item,rating\n1,5\n2,5\n", "", "newcomer"),
        ("1,5\n2,5\n", "-u Al", "Al"),
    ],
)
def test_a_newcomer_gets_a_list_and_the_file_stays(cli, fit, text, options, user):
    Path("new.csv").write_text(text)
    before = Path("fit.nc").read_bytes()
    updated = fit.update(pd.DataFrame({"user": user, "item": [1, 2], "rating": 5}))
    assert cli(f"recommend fit.nc --rated new.csv {options} --format json").rows == records(
        updated.recommend(user)
    )
    assert Path("fit.nc").read_bytes() == before


def test_evaluate_holds_out_or_takes_a_test_file(cli, fit):
    train, test = fit.ratings.split(0.3, "per_user", 0)
    expected = br.evaluate(br.NaiveBayesCF().fit(train, random_seed=0), test, n=3)["value"].to_dict()
    train.to_frame().to_csv("train.csv", index=False)
    test.to_frame().to_csv("test.csv", index=False)
    cli("fit train.csv --model naive-bayes -o train.nc")
    for line in (
        "ratings.csv --model naive-bayes --test-size 0.3 --split per_user",
        "train.nc --test test.csv",
    ):
        rows = cli(f"evaluate {line} -n 3 --format json").rows
        assert {row["metric"]: row["value"] for row in rows} == pytest.approx(expected)


def test_cross_validation(cli, fit):
    rows = cli("evaluate ratings.csv --model naive-bayes --folds 2 --no-ranking --format json").rows
    assert rows[0]["value"] == br.cross_validate(br.NaiveBayesCF(), fit.ratings, 2).loc["rmse", "value"]


def test_report(cli, fit):
    Path("titles.csv").write_text("item,title\n" + "".join(f"{item},<b>Film {item}\n" for item in range(25)))
    assert cli("report fit.nc --items titles.csv -o page.html").status == 0
    assert "&lt;b&gt;Film" in Path("page.html").read_text("utf-8")


def test_a_cluster_gives_the_local_result(cli, fit):
    from dask.distributed import LocalCluster

    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        line = "recommend ratings.csv --rank 2 --thin 2 -u 3 --format json --scheduler"
        assert cli(line, cluster.scheduler_address).rows == records(fit.recommend(3))
        assert cluster.scheduler.n_tasks > 0


def test_demo(cli):
    result = cli("demo")
    assert result.status == 0
    assert "Warning" not in result.err
    assert max(map(len, result.out.splitlines())) <= 80
    coverage = next(line for line in result.out.splitlines() if line.startswith("coverage_90"))
    assert float(coverage.split()[1]) == pytest.approx(0.9, abs=0.02)


def test_check_intervals_prints_the_functions_table(cli, fit):
    rows = cli("check-intervals ratings.csv --model naive-bayes --seed 0 --format json").rows
    wanted = br.check_intervals(br.NaiveBayesCF(), br.read_ratings("ratings.csv"))
    assert [row["coverage"] for row in rows] == pytest.approx(wanted["coverage"].tolist())
