"""Small files that are easy to misread, each of a kind, through Python and the command line."""

import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bayesrec as br
from bayesrec.cli.messages import as_option
from bayesrec.data import readers
from bayesrec.data.features import encode_features
from bayesrec.data.ids import Ids
from bayesrec.errors import Keyword

pytestmark = pytest.mark.filterwarnings("ignore::bayesrec.errors.DataWarning")
WIDE = {"layout": "wide"}
OPTIONS = {"missing", "levels", "layout", "header", "no_times", "time_column"}
FILMS = [f"Rate these [Film {letter}]" for letter in "ABCD"]


@pytest.fixture(autouse=True)
def _cases(cli, tmp_path):
    shutil.copytree(Path(__file__).with_name("cases"), tmp_path, dirs_exist_ok=True)


def flags(options):
    return shlex.split(" ".join(as_option(Keyword(*option), OPTIONS) for option in options.items()))


def fit_by_command(cli, name, options):
    return cli(
        f"fit {name} -o fit.nc --model factor --rank 1 --tune 2 --draws 4 --thin 1 --chains 1",
        *flags(options),
    )


def read_both_ways(cli, name, options):
    ratings, result = br.read_ratings(name, **options), fit_by_command(cli, name, options)
    assert result.status == 0, result.err
    assert br.load("fit.nc").ratings.checksum() == ratings.checksum()
    assert f"Read {name}: " in result.err
    return ratings


@pytest.mark.parametrize(
    ("name", "options", "words", "counts"),
    [
        ("stray-44.csv", {}, "row 83: the rating 44", {"missing": 81, "levels": 82}),
        ("ninety-nine.csv", {}, "row 5: the rating 99", {"missing": 18, "levels": 20}),
        ("minus-one.csv", {}, "row 2: the rating -1", {"missing": 15, "levels": 20}),
        ("mostly-zero.csv", {}, "row 2: the rating 0", {"missing": 8, "levels": 20}),
        ("zero-filled-grid.csv", WIDE, "column 'b', the rating 0", {"missing": 10, "levels": 30}),
        ("play-counts.tsv", {}, "choice model", {"levels": 20}),
        ("row-number-first.csv", {}, "roles are ambiguous", {"layout": None}),
        ("numbered-header.csv", {}, "row 1", {"header": None}),
        ("times-short-year.csv", {}, "'24-01-31' is ambiguous", {"time": 2}),
        ("fractions.csv", {}, "from worst to best", {"levels": 3}),
        ("like-words.csv", {}, "from worst to best", {"levels": 3}),
        ("size-line.mtx", {}, "Matrix Market", {}),
        ("movie-blocks.txt", {}, "'1:' stands alone", {}),
        ("mixed-delimiters.txt", {}, "'1 1 5'", {}),
    ],
)
def test_doubtful_files_are_refused_with_ways_out_that_work(cli, name, options, words, counts):
    with pytest.raises(br.InputError, match=words) as refusal:
        br.read_ratings(name, **options)
    ways = [part for part in refusal.value.args if isinstance(part, Keyword) and part.value is not None]
    assert {way.name for way in ways} == set(counts)
    fit_by_command(cli, name, options).refused(words, *(as_option(way, OPTIONS) for way in ways))
    for way in ways:
        if way.name != "layout":  # which is for a table that is a grid
            assert counts[way.name] in (None, len(read_both_ways(cli, name, options | dict([way]))))


def test_named_columns_and_a_header_settle_doubts():
    assert br.read_ratings("row-number-first.csv", user=1, item=2, rating=3).n_users == 5
    assert br.read_ratings("numbered-header.csv", header=True).values.tolist() == [4, 2, 5]
    assert br.read_ratings("play-counts.tsv", rating=2).scale.high > 12_000
    assert br.read_events("play-counts.tsv")["count"][2] == 12_002


@pytest.mark.parametrize(
    ("name", "options", "users", "items"),
    [
        ("form-grid-age.csv", WIDE, None, FILMS),
        ("form-grid-name.csv", WIDE, ["p0", "p1", "p2", "p3", "p4"], FILMS),
        ("grid-student.csv", WIDE, [1003, 1001, 1002, 1007], list("abc")),
        ("grid-margins.csv", WIDE, ["ann", "bo", "cy"], list("abc")),
        ("grid-film-average.csv", WIDE, ["ann", "bo", "cy"], ["a", "b", "Average"]),
        ("grid-film-profile.csv", WIDE, [1, 2, 3], ["Heat", "Profile", "Up"]),
        ("user-mean.csv", {}, ["Mean", "ann", "bo"], ["a", "b"]),
    ],
)
def test_users_and_items_are_those_of_the_file(cli, name, options, users, items):
    ratings = read_both_ways(cli, name, options)
    assert ratings.items.labels.tolist() == items
    assert users in (None, ratings.users.labels.tolist())


def test_what_was_read_is_shown(cli):
    assert "'Age'" in repr(br.read_ratings("form-grid-age.csv", **WIDE))
    for name, words in {
        "merged-score.csv": ["rating from column 'my_score' ('10')", "unused: columns 'score'"],
        "item-first.csv": ["user from column 0 ('The Film B')", "levels 1, 2, 3, 4, 5"],
        "typed-header.inter": ["time from column 'timestamp:float'", "2020-09-13 to 2020-10-03"],
    }.items():
        shown = repr(br.read_ratings(name)), fit_by_command(cli, name, {}).err
        assert all(word in text for word in words for text in shown)


def test_an_items_average_is_no_rating_whatever_its_name():
    frame = pd.read_csv("merged-score.csv").rename(columns={"my_score": "given"})
    with pytest.raises(br.InputError, match=r"'score'.*each item.*rating="):
        br.Ratings.from_frame(frame)
    assert br.Ratings.from_frame(frame, rating="given").scale.high == 10


@pytest.mark.parametrize(
    ("kind", "time"),
    [("compact", "2024-01-31 18:30"), ("zone", "2024-01-31 10:30"), ("serial", "2024-01-31")],
)
def test_times(cli, kind, time):
    assert read_both_ways(cli, f"times-{kind}.csv", {}).times[0] == pd.Timestamp(time).timestamp()


def test_words_stay_levels_in_later_frames(cli):
    ratings = read_both_ways(cli, "like-words.csv", {"levels": ["dislike", "like"]})
    assert ratings.values.tolist() == [2, 1, 2]
    new = pd.DataFrame({"user": ["x"], "item": "a", "rating": "Dislike"})
    assert br.load("fit.nc").update(new).ratings.values[-1] == 1


@pytest.mark.parametrize(
    ("name", "options", "unrated"),
    [
        ("my-three.csv", "", {6}),
        ("my-films.csv", "--item-column Const", {6}),
        ("my-books.csv", "--item-column 0 --missing 0", {2, 4, 6}),
    ],
)
def test_one_persons_export_gives_their_list(cli, name, options, unrated):
    line = f"recommend fit.nc --format json --rated {name}"
    br.NaiveBayesCF().fit(br.read_ratings("base.csv")).save("fit.nc")
    if options:
        cli(line).refused("--item-column")
    assert {row["item"] for row in cli(f"{line} {options}").rows} == unrated


def test_titles_are_words(cli):
    assert readers.read_titles("titles-year-first.txt")[2] == "Film B"
    listed = cli("recommend base.csv --model naive-bayes -u 1 --format json --items titles-year-first.txt")
    assert {row["title"] for row in listed.rows} == {"Film B", "Film E"}


def test_a_row_unlike_its_columns_is_no_data(cli):
    for read, name in ((readers.read_texts, "v1-v2.csv"), (br.read_events, "events-german.csv")):
        with pytest.raises(br.InputError, match=r"row 1.*header=True"):
            read(name)
    assert br.read_events("events-german.csv", user="kunde", item="artikel")["event"].tolist() == [
        "view",
        "buy",
    ]
    assert br.read_events("events-german.csv", header=True)["user"].tolist() == ["ann", "bo"]
    cli("classify v1-v2.csv").refused("--header")
    cli("profiles events-german.csv pages.csv").refused("--header")
    assert {row["label"] for row in cli("classify v1-v2.csv --header --format json").rows} == {"ham", "spam"}


def test_kinds_of_event(cli):
    log = br.read_events("shop-log.csv")
    assert log.iloc[0].to_dict() == {"user": 1, "item": 1, "time": 1.6e9, "event": "buy"}
    assert "event from column 3" in cli("profiles shop-log.csv pages.csv").err


@pytest.mark.parametrize("name", ["genres-lists.csv", "genres-slash.csv"])
def test_lists_of_labels(cli, name):
    names = ["genres=Action", "genres=Comedy", "genres=Drama"]
    assert encode_features(br.read_features(name), Ids.from_labels([1])).names == names
    assert cli(f"fit base.csv -o fit.nc --model content --item-features {name}").status == 0
    assert list(br.load("fit.nc").design.names[1:]) == names


def test_context_weights_and_sheets_have_options(cli):
    frame = pd.read_csv("base.csv").assign(device=["tv", "app"] * 10, w=2, random=[True, False] * 10)
    with pd.ExcelWriter("book.xlsx") as book:
        frame[:1].to_excel(book, sheet_name="old")
        frame.assign(user=frame["user"].mask(frame.index == 0)).to_excel(book, sheet_name="new")
    options = "--sheet new --skip-missing-ids --context device --weight w --assigned random"
    assert cli(f"fit book.xlsx -o fit.nc --tune 2 --draws 4 --thin 1 {options}").status == 0
    ratings = br.load("fit.nc").ratings
    assert (len(ratings), ratings.extras) == (
        19,
        {"context": ["device"], "weight": "w", "assigned": "random"},
    )
    frame.to_csv("pairs.csv")
    assert "device from column 'device'" in cli("predict fit.nc pairs.csv").err
    cli("fit pairs.csv -o fit.nc --model naive-bayes --weight w").refused("--weight-column")


def test_ids_that_lost_digits_are_refused():
    assert br.read_ratings("f32.csv").n_users == 5
    with pytest.raises(br.InputError, match="float32 too large"):
        br.Ratings.from_frame(pd.read_csv("f32.csv", dtype="float32"))


def test_the_five_movies_still_read(movies):
    assert len(br.read_ratings("movies.csv")) == len(movies)


def test_an_expected_rating_is_surer_than_the_next(cli):
    table = pd.DataFrame(
        cli("predict mostly-fives.csv mostly-fives.csv --model naive-bayes --format json").rows
    )
    assert (table["sd"] <= table["rating_sd"]).all()


def test_ratings_with_two_delimiters_are_not_taken_for_a_log(cli):
    cli("fit mixed-delimiters.txt -o fit.nc").refused("'1 1 5'")
