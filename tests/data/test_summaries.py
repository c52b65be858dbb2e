import pandas as pd
import pytest

from bayesrec.data.readers import read_features, read_ratings
from bayesrec.errors import DataWarning

LONG = "user,item,rating\n1,10,4.5\n2,11,2\n1,11,3.5\n"
WIDE = "user,a,b,c\n7,4,,1\n3,2,5,3\n"


def read(tmp_path, text, reader=read_ratings, **options):
    (tmp_path / "table.csv").write_text(text, "utf-8")
    return reader(tmp_path / "table.csv", **options)


@pytest.mark.parametrize(
    "footer",
    [
        "Total,32,10",
        "TOTAL:,,10.0",
        "\nGrand Total,all,10",
        "Average,,3.33",
        "合计,,10",
        "Sum,,10\nMean,,3.3",
    ],
)
@pytest.mark.parametrize("spell", [str, lambda text: text.replace(",", ";").replace(".", ",")])
def test_a_summary_row_is_no_rating(tmp_path, footer, spell):
    with pytest.warns(DataWarning, match="below the data was left out"):
        ratings = read(tmp_path, spell(f"{LONG}{footer}\n"))
    assert ratings.to_frame().to_numpy().tolist() == [[1, 10, 4.5], [2, 11, 2], [1, 11, 3.5]]


@pytest.mark.parametrize(
    "text",
    [
        f"{WIDE}Average,3,5,2\n",
        "user,a,b,c,Total\n7,4,,1,5\n3,2,5,3,10\n",
        "user,a,b,c,Sum,Avg\n7,4,,1,5,2.5\n3,2,5,3,10,3.3333333333333\nTotal,6,5,4,15,\n",
    ],
)
def test_the_margins_of_a_matrix_are_no_user_or_item(tmp_path, text):
    with pytest.warns(DataWarning, match="summary"):
        ratings = read(tmp_path, text, layout="wide")
    pd.testing.assert_frame_equal(ratings.to_frame(), read(tmp_path, WIDE, layout="wide").to_frame())


def test_a_summary_row_is_no_item_with_features(tmp_path):
    with pytest.warns(DataWarning, match="'Total'"):
        features = read(tmp_path, "item,kind,price\n1,a,900.5\n2,b,300\nTotal,,1200.5\n", read_features)
    assert features["price"].to_dict() == {1: 900.5, 2: 300}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", ["Sum,12,5", "Mean,5,3\nMean,6,3", "Mean,5,3\n9,5,3\nMean,6,3"])
def test_a_user_with_such_a_name_is_kept(tmp_path, rows):
    assert len(read(tmp_path, f"{LONG}{rows}\n")) == 3 + len(rows.splitlines())


@pytest.mark.filterwarnings("error")
def test_an_item_with_such_a_name_is_kept(tmp_path):
    ratings = read(tmp_path, WIDE.replace(",c", ",Total"), layout="wide")
    assert ratings.items.labels.tolist() == ["a", "b", "Total"]


@pytest.mark.parametrize("cells", ["Mean 2.33 4.5 2 9.33", "Count 3 2 1 3", "age 19 22 18 25", "sex F M F F"])
def test_a_grids_other_column_is_left_out_wherever_it_stands(tmp_path, cells):
    grid = "user,{},a,b,c\nx,{},1,2,4\ny,{},4,,5\nz,{},2,,\nw,{},10,9,9\n".format(*cells.split())
    with pytest.warns(DataWarning, match=cells.split()[0]):
        assert read(tmp_path, grid, layout="wide").items.labels.tolist() == ["a", "b", "c"]
