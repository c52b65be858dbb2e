"""The commands on a log of events."""

import shutil
from pathlib import Path

import pytest

import bayesrec as br

CASES = Path(__file__).parent / "cases"


@pytest.fixture
def log(tmp_path):
    events = br.datasets.simulate_events(80, 40, 1500)
    events.to_csv(tmp_path / "log.csv", index=False)
    return events


def test_a_log_goes_to_the_choice_model_and_gives_its_lists(cli, log):
    result = cli("recommend log.csv --user 3 --format json")
    assert "choice model" in result.err
    wanted = br.ChoiceModel().fit(log, random_seed=0).recommend(3)
    assert [row["upper"] for row in result.rows] == pytest.approx(wanted["upper"].tolist())


@pytest.mark.parametrize("name", ["shop-log.csv", "shop-dislikes.csv", "play-counts.tsv"])
def test_logs_without_a_header_or_with_counts_go_there_too(cli, tmp_path, name):
    shutil.copy(CASES / name, tmp_path)
    result = cli(f"top {name} --format json")
    assert result.rows
    assert "choice model" in result.err


def test_ratings_under_an_odd_name_are_not_taken_for_a_log(cli, log):
    log.assign(verdictum=log["item"] % 5).to_csv("odd.csv", index=False)
    cli("recommend odd.csv").refused("--rating-column")
    assert cli("top odd.csv --model choice --format json").rows


def test_a_saved_fit_answers_every_command(cli, log):
    assert cli("fit log.csv --model choice --set repeats=false --set horizon=7D -o fit.nc").status == 0
    visitor = cli("recommend fit.nc --history 3 --history 11 -n 50 --format json").rows
    assert sum(row["expected"] for row in visitor) == pytest.approx(1)
    assert len(visitor) == 38
    Path("mine.csv").write_text("item\n3\n11\n")
    assert {row["user"] for row in cli("recommend fit.nc --rated mine.csv --format json").rows} == {
        "newcomer"
    }
    item = cli("recommend fit.nc -u 3 --format json").rows[0]["item"]
    for line in (
        f"predict fit.nc -u 3 -i {item}",
        f"explain fit.nc -u 3 -i {item}",
        "similar fit.nc -i 3",
        "top fit.nc -i 3",
    ):
        assert cli(f"{line} --format json").rows


def test_evaluate_and_report(cli, log):
    train, test = br.split_events(log, "7D")
    fit = br.ChoiceModel().fit(train, random_seed=0)
    fit.recommend(uncertainty=False).to_csv("lists.csv", index=False)
    rows = {
        row["metric"]: row for row in cli("evaluate log.csv --at 7D --lists lists.csv --format json").rows
    }
    assert (
        rows["ndcg"]["value"]
        == rows["ndcg"]["lists"]
        == pytest.approx(br.evaluate(fit, test).loc["ndcg", "value"])
    )
    assert "fold_sd" in cli("evaluate log.csv --folds 2 --format json").rows[0]
    assert cli("report log.csv -o page.html").status == 0
    assert "Promised" in Path("page.html").read_text("utf-8")


def test_a_recipe_reruns(cli):
    recipe = Path(__file__).parents[2] / "models" / "simulated-shop.toml"
    assert cli("run --out study", recipe).status == 0
    assert "matches" in cli("run --check --out study", recipe).out


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("recommend --rank 3", "rank"),
        ("recommend --textbook", "textbook"),
        ("recommend --levels 1,2", "--levels"),
        ("recommend --by like", "expected"),
        ("recommend --history 1 --user 1", "--history"),
        ("evaluate --test-size 0.1", "--at"),
        ("evaluate --at soon", "--at"),
        ("predict -u 1 -i 1 --proba", "--proba"),
        ("check-intervals", "promised_hits"),
    ],
)
def test_options_of_ratings_are_refused(cli, log, line, word):
    cli(f"{line} log.csv --model choice").refused(word)
