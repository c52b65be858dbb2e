import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

from bayesrec.cli.layout import table_lines
from bayesrec.cli.output import csv_lines, json_lines

AWKWARD = [
    "=1+1",
    "+1",
    "@home",
    "-a",
    " =x",
    "-5",
    "[bold]$x$",
    "a\x1b[2Jb",
    'two\nlines, "quoted"',
    "007",
    "电影🎬",
]


def test_csv_keeps_text_as_text_and_numbers_as_numbers():
    frame = pd.DataFrame({"item": AWKWARD, "=p": -1 / 3, "user": -(2**63), "title": None})
    header, *rows = csv.reader(io.StringIO("\n".join(csv_lines(frame))))
    assert header == ["item", "'=p", "user", "title"]
    assert [row[0] for row in rows] == [
        *("'=1+1", "'+1", "'@home", "'-a", "' =x", "-5", "[bold]$x$"),
        *("a\\x1b[2Jb", 'two\\nlines, "quoted"', "007", "电影🎬"),
    ]
    assert {(float(row[1]), int(row[2]), row[3]) for row in rows} == {(-1 / 3, -(2**63), "")}


def test_json_is_exact():
    frame = pd.DataFrame(
        {"item": AWKWARD, "score": 0.1 + 0.2, "user": 2**63 - 1, "se": np.nan, "known": True}
    )
    assert json.loads("\n".join(json_lines(frame))) == [
        {"item": item, "score": 0.1 + 0.2, "user": 2**63 - 1, "se": None, "known": True} for item in AWKWARD
    ]
    assert json.loads("\n".join(json_lines(frame[:0]))) == []


def test_a_table_lines_up_and_spells_out_control_codes():
    frame = pd.DataFrame(
        {"item": ["[red]\x1b[2J", "电影"], "sd": [0.00012, 0.0004], "most_likely": [-4.0, 5.0]}
    )
    assert list(table_lines(frame)) == [
        "item               sd  most_likely",
        "------------  -------  -----------",
        "[red]\\x1b[2J  0.00012           -4",
        "电影          0.00040            5",
    ]


@pytest.mark.parametrize("room", [80, 50])
def test_a_narrow_terminal_loses_nothing(fit, room):
    table = fit.recommend(3, 4).assign(user=1234567890123456789)
    table.insert(3, "title", "One Flew Over the Cuckoo's Nest (1975)")
    lines = list(table_lines(table, room))
    assert max(map(cell_len, lines)) <= room
    narrow, wide = (" ".join(text).replace(",", "").split() for text in (lines, list(table_lines(table))[2:]))
    assert set(wide) <= set(narrow)


def test_piped_tables_have_every_column_and_a_line_for_each_row(cli, fit, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    result = cli("recommend fit.nc -u 3 -n 4")
    header, _, *rows = result.out.splitlines()
    assert header.split() == fit.recommend(3, 4).columns.tolist()
    assert [len(row.split()) for row in rows] == [12] * 4
    assert "89% equal-tailed" in result.err


def test_the_name_of_an_output_chooses_its_format(cli, fit):
    assert cli("recommend fit.nc -n 2 -o lists.csv").out == ""
    saved = pd.read_csv("lists.csv", engine="pyarrow")
    assert saved.to_dict("records") == fit.recommend(n=2).to_dict("records")
    cli("recommend fit.nc -n 2 -o lists.csv --format json")
    assert len(json.loads(Path("lists.csv").read_text())) == len(saved)
