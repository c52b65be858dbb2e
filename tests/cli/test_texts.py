import math
from pathlib import Path

import pandas as pd
import pytest

import bayesrec as br

TEXTS, LABELS = ["good good", "good 好", "bad", "bad 差 差"], ["yes", "yes", "no", "no"]


@pytest.fixture
def reviews(tmp_path):
    frame = pd.DataFrame({"review": TEXTS, "label": LABELS})
    frame.to_csv(tmp_path / "reviews.csv", index=False)
    frame.to_json(tmp_path / "reviews.jsonl", orient="records", lines=True)


@pytest.mark.parametrize("name", ["reviews.csv", "reviews.jsonl"])
def test_textbook_probabilities(cli, reviews, name):
    good, unknown = cli(f"classify {name} --textbook --text good --text zzz --proba --format json").rows
    assert (good["label"], good["p_yes"]) == ("yes", pytest.approx(4 / 5))  # (3 + 1) : (0 + 1)
    assert (unknown["known"], unknown["probability"]) == (False, pytest.approx(0.5))


def test_a_saved_classifier_labels_a_file(cli, reviews):
    words = cli("classify reviews.csv --save words.nc -n 1 --format json").rows
    fit = br.TextNaiveBayes().fit(TEXTS, LABELS, random_seed=0)
    assert words == fit.top_words(n=1).to_dict("records")
    Path("new.csv").write_text("id,text\n1,so bad\n2,好\n", "utf-8")
    rows = cli("classify words.nc new.csv --format json").rows
    assert [(row.pop("row"), row.pop("text")) for row in rows] == [(1, "so bad"), (2, "好")]
    assert rows == fit.predict(["so bad", "好"]).to_dict("records")
    cli("recommend words.nc").refused("bayesrec classify")


def test_scores_on_a_test_file(cli, reviews):
    Path("test.csv").write_text("text,label\ngood,yes\ngood,no\nbad,no\n")
    rows = cli("classify reviews.csv --textbook --test test.csv --format json").rows
    assert {row["metric"]: row["value"] for row in rows} == pytest.approx(
        {
            "accuracy": 2 / 3,
            "log_loss": -math.log(0.8 * 0.2 * 0.75) / 3,
            "ece": (abs(1 - 2 * 0.8) + abs(1 - 0.75)) / 3,
        }
    )
    Path("test.csv").write_text("text,label\ngood,maybe\n")
    cli("classify reviews.csv --test test.csv").refused("'maybe'")


def test_attributes(cli):
    Path("days.csv").write_text("sky,wind,play\nsun,1,yes\nsun,2,yes\nrain,2,no\nrain,,no\n")
    Path("new.csv").write_text("wind,sky\n,sun\n9,fog\n")
    line = "classify days.csv new.csv --model categorical --textbook --format json"
    cli(line).refused("--label-column")
    sunny, foggy = cli(line + " --label-column play").rows
    assert (sunny["label"], sunny["probability"]) == ("yes", pytest.approx(3 / 4))
    assert not foggy["known"]


def test_profiles_from_files_then_from_their_saved_fit(cli):
    pages = pd.Series(
        {"tea": "green tea 绿茶", "pot": "tea pot 茶壶", "ball": "foot ball", "net": "ball net"}
    )
    events = pd.DataFrame({"user": [7, 8], "item": ["tea", "ball"], "event": ["buy", "view"]})
    pages.rename_axis("item").rename("text").to_csv("pages.csv")
    events.to_json("events.jsonl", orient="records", lines=True)
    fit = br.InterestProfiles().fit(events, pages, random_seed=0)

    rows = cli("profiles events.jsonl pages.csv -u 7 -n 2 --save shop.nc --format json").rows
    assert rows == fit.recommend(7, 2).to_dict("records")
    assert rows[0]["item"] == "pot"
    assert cli("profiles shop.nc -u 8 --words --format json").rows == fit.top_words(8).to_dict("records")

    Path("today.csv").write_text("user,item\n9,net\n")
    Path("arrivals").mkdir()
    Path("arrivals/goal.html").write_text("<p>goal <b>ball net</b></p>")
    (row,) = cli("profiles shop.nc -u 9 -n 1 --new-events today.csv --new-pages arrivals --format json").rows
    assert (row["item"], row["known_user"]) == ("goal.html", True)
    cli("profiles events.jsonl").refused("pages")
