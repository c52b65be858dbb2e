import bz2
import gzip
import lzma
import warnings
import zipfile
from contextlib import suppress

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesrec.data import readers
from bayesrec.data.readers import files, read_ratings
from bayesrec.errors import DataWarning, InputError

CLEAN = "user,item,rating\n1,a,4.5\n2,b,0\n1,b,-1\n"
BODY = CLEAN.partition("\n")[2]
ROWS = [[1, "a", 4.5], [2, "b", 0.0], [1, "b", -1.0]]


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def rows(path, **options):
    return read_ratings(path, **options).to_frame().to_numpy().tolist()


@pytest.mark.parametrize(
    "content",
    [
        *(
            text.replace(",", mark)
            for text in (CLEAN, BODY)
            for mark in (",", "\t", "::", "|", " ", "  ", " , ")
        ),
        CLEAN.replace(",", ";").replace(".", ","),
        "My ratings,,\n\n" + CLEAN,
        "My ratings\n" + BODY,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\ufeff" + BODY,
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace(",a,", ',"a",').replace(",b,", ', "b" ,'),
        CLEAN + "user,item,rating\n",
        CLEAN.replace("\n2", "\n２"),
        "用户,商品,评分\n" + BODY,
        'Stars,note,Movie ID,userId\n4.5,"x, y",a,1\n0,,b,2\n-1,"two\nlines",b,1\n',
        *(module.compress(CLEAN.encode()) for module in (bz2, lzma)),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_untidy_files_read_as_the_clean_one(write, content):
    assert rows(write(content)) == ROWS


def test_other_formats(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["reviewerID", "asin", "overall"])
    frame.to_parquet(tmp_path / "r.parquet")
    frame.to_excel(tmp_path / "r.xlsx", index=False, startrow=2)
    frame.to_json(tmp_path / "r.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "r.zip")
    assert [rows(path) for path in tmp_path.iterdir()] == [ROWS] * 4


def test_ids_stay_what_they_are(write):
    ids = ["007", "7", "NA", "null", "1e5", "9999999999999999999", "小明", "🎬"]
    found = rows(write("user,item,rating\n" + "".join(f"{x},{2**62 + n},{n}\n" for n, x in enumerate(ids))))
    assert found == [[x, 2**62 + n, n] for n, x in enumerate(ids)]


@pytest.mark.parametrize(
    "time", ["1706659200", "1706659200000", "2024-01-31", "2024-01-31T01:00+01:00", "31/01/2024", "20240131"]
)
def test_times(write, time):
    assert read_ratings(write(f"1,2,3,{time}\n1,3,4,{time}\n")).times.tolist() == [1706659200] * 2


def test_wide_tables(write):
    assert len(rows(write("Who,Films,\nuser,a,b\nx,5,\ny,1,2\n"), layout="wide")) == 3
    path = write("Movie,Al,Bo,Eve\nx,5,?,\ny,99,0,?\n")
    assert rows(path, layout="items_by_users", missing=99) == [["Al", "x", 5], ["Bo", "y", 0]]
    assert read_ratings(path, layout="users_by_items", missing=99).items.labels.tolist() == [
        "Al",
        "Bo",
        "Eve",
    ]


def test_repeats_and_blanks_are_counted(write):
    with pytest.warns(DataWarning) as caught:
        found = rows(write("1,1,5,20\n1,1,2,10\n1,2,3,5\n1,2,3,5\n2,2,,7\n"), time=3)
    assert found == [[1, 1, 5, 20], [1, 2, 3, 5]]
    assert "1 blank" in str(caught[0].message) and "2 repeated" in str(caught[1].message)


@pytest.mark.parametrize(("rule", "value"), [("first", 4.5), ("last", 1.5), ("mean", 3)])
def test_rules_for_conflicts(write, rule, value):
    with pytest.warns(DataWarning):
        assert sorted(rows(write(CLEAN + "1,a,1.5\n"), duplicates=rule))[0] == [1, "a", value]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (b"SQLite format 3\0\0\0\0", "SQLite database"),
        (CLEAN + "1.23457E+11,c,4\n", "row 5.*rounded"),
        ("user,item,rating,time\n1,1,3,2019\n1,2,4,2020\n", "row 2.*plausible"),
        ("user,item,rating\n", "no ratings"),
        ("user,item,note\n" + BODY, "no rating column"),
        ("user,item,rating,score\n1,2,3,4\n", "ambiguous.*rating="),
        (CLEAN + "\n3,c,good\n", "row 6.*'good'"),
        (CLEAN + "3,c,inf\n", "row 5.*'inf'"),
        (CLEAN + "3,c,4,5\n", "row 5.*4 cells"),
        (CLEAN + ",c,4\n", "row 5.*user is missing"),
        (CLEAN + '3,"c,4\n4,d,1\n', "row 5.*quote"),
        (CLEAN + "1,a,2\n", "row 5.*row 2.*duplicates="),
        ("1,2,3\n2,2,3\n", "All ratings are 3"),
        ("1,2,3,01/02/2024\n2,2,4,03/04/2024\n", "row 1.*ambiguous"),
        ((CLEAN + "小明,c,1\n").encode("gbk"), "row 5.*encoding="),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "can't be unpacked"),
    ],
)
def test_bad_files_are_refused_by_name(write, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_ratings(write(content))


def test_levels_and_encodings(write):
    with pytest.raises(InputError, match=r"row 2.*4\.5"):
        read_ratings(write(CLEAN), levels=range(-1, 6))
    for name, encoding in [("小明", "gbk"), ("Zoé", "latin-1"), ("Zoé", "utf-16")]:
        assert rows(write(f"{CLEAN}{name},c,1\n".encode(encoding)), encoding=encoding)[-1] == [name, "c", 1]


def test_archives_unpack_within_a_limit(write, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "ALWAYS_UNPACKED", 1000)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big.csv", "0" * 10**6)
    for path in (tmp_path / "big.zip", write(gzip.compress(b"0" * 10**6))):
        with pytest.raises(InputError, match=r"1\.0 MB, and the limit"):
            read_ratings(path)


def test_the_other_readers(write):
    path = write("07::A: B::1999\n8::C::\n")
    assert readers.read_titles(path).to_dict() == {"07": "A: B", "8": "C"}
    assert readers.read_features(path)["column_2"].dropna().to_dict() == {"07": 1999}
    texts = readers.read_texts(write('ham\t"Hi, you\nspam\tWin "now"\nham\tSee you\n'))
    assert texts.to_dict("list") == {
        "text": ['"Hi, you', 'Win "now"', "See you"],
        "label": ["ham", "spam", "ham"],
    }
    assert readers.read_pages(write('item,text\np,"a, b"\nq,c\n')).to_dict() == {"p": "a, b", "q": "c"}
    assert readers.read_events(write("1,p,view\n1,p,buy\n")).to_numpy().tolist() == [
        [1, "p", "view"],
        [1, "p", "buy"],
    ]
    assert readers.read_pairs(write("2,b,5\n1,a,4\n")).to_dict("list") == {"user": [2, 1], "item": ["b", "a"]}


PIECES = [*',,,;\t|" \n\n\n\r#?-.', "::", "1", "25", "x", "é", "user", "item", "rating", "text", "2024-01-31"]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_bytes(text.encode())
    for read in [
        *(getattr(readers, name) for name in [*readers.__all__, "read_ratings"]),
        lambda p: read_ratings(p, layout="wide"),
    ]:
        with suppress(InputError), warnings.catch_warnings(action="ignore", category=DataWarning):
            read(path)


@pytest.mark.filterwarnings("ignore::bayesrec.errors.DataWarning")
@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("ml-100k/u.data", {}, (100_000, 943, 1682)),
        ("ml-latest-small/ratings.csv", {}, (100_836, 610, 9724)),
        ("movietweetings-100k/ratings.dat", {}, (100_000, 16_554, 10_506)),
        ("jester/jester-data-1.csv.gz", {"layout": "wide", "missing": 99}, (1_810_455, 24_983, 100)),
        ("coat/train.ascii", {"layout": "wide", "missing": 0}, (6960, 290, 300)),
    ],
)
def test_real_files(real_data, name, options, counts):
    ratings = read_ratings(real_data / name, **options)
    assert (len(ratings), ratings.n_users, ratings.n_items) == counts


def test_numbers_and_dates_as_spreadsheets_write_them(write):
    assert read_ratings(write("user,item,rating,date\n1,1,４,45322\n1,2,3,45322\n")).times[0] == 1706659200
    prices = readers.read_features(write("id;price\n1;1.200,5\n2;1\xa0300\n3;€2,5\n"))["price"]
    assert prices.tolist() == [1200.5, 1300, 2.5]
    assert readers.read_features(write("id;price\n1;1.200\n2;3,5\n"))["price"].tolist() == [1200, 3.5]
    with pytest.raises(InputError, match=r"row 2.*'1\.200'"):
        readers.read_events(write("user;item;count\n1;a;1.200\n2;b;3\n"))
    with pytest.warns(DataWarning, match="'#DIV/0!' in row 3"):
        readers.read_features(write("id,price\n1,5\n2,#DIV/0!\n3,7\n"))


def test_frames_and_folders_of_other_libraries(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
    lazy = pl.from_pandas(frame).lazy().with_columns(pl.col("item").cast(pl.Categorical))
    frame.to_feather(tmp_path / "r.feather")
    with pa.output_stream(tmp_path / "r.csv.zst") as stream:
        stream.write(CLEAN.encode())
    frame.to_parquet(tmp_path / "parts", partition_cols=["user"])
    (tmp_path / "parts/_SUCCESS").touch()
    for source in (lazy, duckdb.from_df(frame), pa.table(frame), *tmp_path.iterdir()):
        assert sorted(rows(source)) == sorted(ROWS)
        assert len(readers.read_pairs(source)) == 3


def test_a_sheet_can_be_picked(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "r.xlsx") as book:
        pd.DataFrame({"note": ["hello"]}).to_excel(book, sheet_name="About")
        pd.DataFrame(ROWS, columns=["user", "item", "rating"]).to_excel(book, sheet_name="Data", index=False)
    assert rows(path, sheet="Data") == rows(path, sheet=1) == ROWS
    with pytest.raises(InputError, match=r"'About', 'Data'.*sheet="):
        read_ratings(path, sheet="data2")


@pytest.mark.parametrize("blank", ["", "NA"])
def test_rows_without_an_id_are_skipped_on_request(write, blank):
    with pytest.raises(InputError, match=r"row 5.*skip_missing_ids=True"):
        read_ratings(path := write(f"{CLEAN}{blank},c,4\n"))
    with pytest.warns(DataWarning, match="1 of 4 rows"):
        assert rows(path, skip_missing_ids=True) == ROWS


def test_a_shops_invoices_are_events(write):
    path = write(
        "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID\n"
        '1,85A,"MUG, RED",6,12/1/2010 8:26,2.55,17.0\n'
        "2,71,,3,12/13/2010 9:00,1,\nC3,71,JAR,-2,1/14/2011 10:00,1,18.0\n"
    )
    names = {"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate", "count": "Quantity"}
    for options in ({}, names):
        with pytest.warns(DataWarning, match="no user"):
            events = readers.read_events(path, **options)
        assert events.to_numpy().tolist() == [[17, "85A", 1291191960, 6], [18, "71", 1294999200, -2]]
