"""The manual's commands, run in order on small files with the names that it uses."""

import re
import shlex
import shutil

import pandas as pd
import pytest

import bayesrec as br
from bayesrec.cli import main
from tests.docs.pages import PAGES, ROOT, blocks

SMALL_FILES = {
    "sold-out.txt": "3\n4\n",
    "my-ratings.csv": "item,rating\n50,5\n51,1\n",
    "pairs.csv": "user,item\n196,50\n197,51\n",
    "reviews.csv": "text,label\n很好吃,good\ngreat and fast,good\n太难吃,bad\ncold and late,bad\n",
    "new-reviews.csv": "text\n好吃\nlate again\n",
    "held-out.csv": "text,label\n好吃,good\ncold,bad\n",
    "days.csv": "sky,wind,play\nsun,weak,yes\nsun,strong,yes\nrain,weak,no\nrain,strong,no\n",
    "new-days.csv": "sky,wind\nsun,weak\n",
    "events.csv": "user,item,event\nC17,tea,buy\nC17,pot,view\nC18,boot,view\n",
    "today.csv": "user,item,event\nC17,mug,view\n",
    "arrivals.csv": "item,text\nmug,tea mug\n",
    "pages.csv": "item,text\ntea,green tea\npot,tea pot\ncup,tea cup\nboot,hiking boot\ntent,hiking tent\n",
}


def commands(page):
    """Return the arguments of each `bayesrec` command, leaving out those that install, test or benchmark."""
    script = "".join(blocks(page, "sh|bash|console")).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ )?(?:\./run |python -m )?bayesrec (.*)", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def readers_folder(empty_folder):
    train, test = br.datasets.simulate(n_users=40, n_items=60, n_ratings=900).split(0.1)
    for name, ratings in {"ratings.csv": train, "test.csv": test}.items():
        frame = ratings.to_frame()
        frame.assign(user=frame["user"] + 180).to_csv(name, index=False)
    br.datasets.simulate_events(60, 40, 900).to_csv("log.csv", index=False)
    movies = [(item, f"Film {item}", ["Drama", "Action|Comedy"][item % 2]) for item in range(60)]
    pd.DataFrame(movies, columns=["movieId", "title", "genres"]).to_csv("movies.csv", index=False)
    for name, text in SMALL_FILES.items():
        (empty_folder / name).write_text(text, encoding="utf-8")
    shutil.copytree(ROOT / "models", "models")
    return empty_folder


def assert_succeeds(arguments, capsys):
    with pytest.raises(SystemExit) as ending:
        main(arguments)
    messages = capsys.readouterr().err
    assert ending.value.code == 0, f"bayesrec {shlex.join(arguments)}\n{messages}"


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_commands_run(page, readers_folder, capsys):
    for arguments in commands(page):
        assert_succeeds(arguments, capsys)


def test_the_example_recipe_runs(readers_folder, capsys):
    (recipe,) = blocks(ROOT / "docs/studies.md", "toml")
    (readers_folder / "recipe.toml").write_text(recipe, encoding="utf-8")
    assert_succeeds(["run", "recipe.toml", "--out", "study"], capsys)


def test_commands_are_found_however_they_are_written(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "bayesrec is prose\n```sh\npip install bayesrec\n./run pytest\n./run bayesrec demo  # why\n```\n"
        '```console\n$ bayesrec classify a.nc \\\n  --text "so good"\nlabel\n```\n'
    )
    assert commands(page) == [["demo"], ["classify", "a.nc", "--text", "so good"]]
