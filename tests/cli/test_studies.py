import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bayesrec as br
from bayesrec.cli.protocols import protocol_of
from bayesrec.cli.recipes import Recipe

ROOT = Path(__file__).parents[2]
RECIPE = """
seed = 3
[data]
ratings = { path = "ratings.csv", time = false }
[split]
test_size = 0.25
[model]
name = "naive-bayes"
alpha = 2
"""


def read(path):
    return json.loads(Path(path).read_text())


def test_two_runs_write_the_same_bytes(cli, monkeypatch):
    monkeypatch.delenv("BAYESREC_DATA", raising=False)
    for cores in (1, 2):
        assert cli(f"run --out {cores} --cores {cores}", ROOT / "models/five-movies.toml").status == 0
    assert Path("1/metrics.json").read_bytes() == Path("2/metrics.json").read_bytes()
    assert read("1/manifest.json") == br.load("1/fit.nc").manifest
    assert "Love at last" in Path("1/report.html").read_text("utf-8")


def test_a_study_is_what_its_recipe_says_and_check_finds_changes(cli, fit):
    Path("study.toml").write_text(RECIPE)
    cli("run study.toml --out study --check").refused("metrics.json", "without --check")
    assert cli("run study.toml --out study").status == 0
    train, test = fit.ratings.split(0.25, random_seed=3)
    expected = br.evaluate(br.NaiveBayesCF(2).fit(train), test).loc["rmse", "value"]
    assert read("study/metrics.json")["rmse"]["value"] == expected

    manifest = read("study/manifest.json")
    manifest["versions"]["numpy"] = "1.0"
    Path("study/manifest.json").write_text(json.dumps(manifest))
    before = {path: path.read_bytes() for path in Path("study").iterdir()}
    same = cli("run study.toml --out study --check")
    assert same.status == 0
    assert "versions.numpy was 1.0" in same.out

    changed = cli("run study.toml --out study --check --set model.alpha=5")
    assert changed.status == 1
    assert "settings.alpha was 2.0, and is now 5.0" in changed.out
    assert f"rmse.value was {expected}" in changed.out

    Path("ratings.csv").write_text("".join(Path("ratings.csv").read_text().splitlines(True)[:-20]))
    assert "data_checksum was" in cli("run study.toml --out study --check").out
    assert {path: path.read_bytes() for path in Path("study").iterdir()} == before


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("seed", "sead", ["'sead'", "'seed'"]),
        ("[split]", "[splits]", ["'splits'"]),
        ("ratings =", "rating =", ["'rating'", "[data]"]),
        ("time =", "tim =", ["'tim'", "data.ratings"]),
        ("test_size", "testsize", ["'testsize'", "[split]"]),
        ("alpha", "alfa", ["'alfa'"]),
        ("alpha = 2", "[fit]\ntune = 5", ["'tune'", "[fit]"]),
        ("alpha = 2", "[evaluate]\nrankin = false", ["'rankin'"]),
        ("alpha = 2", 'alpha = "two"', ["alpha", "'two'"]),
        ("alpha = 2", '[evaluate]\nby = "best"', ["'best'"]),
        ("alpha = 2", "alpha 2", ["line 9"]),
        ("ratings.csv", "absent.csv", ["absent.csv", "BAYESREC_DATA"]),
        ("[split]", 'test = "ratings.csv"\n[split]', ["both"]),
    ],
)
def test_a_mistake_in_a_recipe_is_named(cli, fit, old, new, words):
    Path("study.toml").write_text(RECIPE.replace(old, new))
    cli("run study.toml --out study").refused("study.toml", *words)
    assert not Path("study").exists()


def test_users_cut_down_keep_one_to_five_ratings(tmp_path):
    content = {"data": {"ratings": {"dataset": "simulate"}}, "split": {"by": "user", "keep": 5}}
    (train,) = protocol_of(Recipe(tmp_path, content), br.NaiveBayesCF()).training
    _, held_out = br.datasets.simulate().split(by="user")
    counts = np.bincount(train.user_codes)[train.users.codes(held_out.to_frame()["user"])]
    assert set(counts) == {1, 2, 3, 4, 5}


@pytest.mark.filterwarnings("ignore::bayesrec.errors.DataWarning")
@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.toml")), ids=lambda path: path.stem)
def test_every_recipe_is_valid(path, real_data):
    recipe = Recipe.read(path, {})
    model = recipe.model()
    assert recipe.fit_keywords(model)["random_seed"] == 0
    assert len(protocol_of(recipe, model).training[0]) > 10


def test_the_accuracy_table_comes_from_the_studies(tmp_path):
    study, page = tmp_path / "text-sms", tmp_path / "page.md"
    study.mkdir()
    (study / "recipe.json").write_text('{"description": "Spam"}')
    (study / "metrics.json").write_text(
        '{"accuracy": {"value": 0.5, "se": 0.25, "n": 4}, "ece": {"value": 0.125}}'
    )
    page.write_text("above\n<!-- accuracy -->\nstale\n<!-- accuracy -->\nbelow\n")
    script = ROOT / "benchmarks/accuracy.py"
    subprocess.run([sys.executable, script, "--table-only", "--out", tmp_path, "--page", page], check=True)
    text = page.read_text("utf-8")
    assert "| Spam | 4 | 0.5000 ± 0.2500 |  | 0.125 |" in text
    assert (text[:5], text[-6:], "stale" in text) == ("above", "below\n", False)
