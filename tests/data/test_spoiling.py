"""A clean table with one thing spoilt gives the clean result or a refusal, never another result."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.errors import Keyword

pytestmark = pytest.mark.filterwarnings("ignore::bayesrec.errors.DataWarning")
SCALES = [np.arange(1, 6), np.arange(1, 11) / 2, np.arange(1, 11)]
SPELLINGS = [
    *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M", "%y-%m-%d %H:%M", "%y/%m/%d %H:%M"),
    *("%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%Y/%m/%d %H:%M", "%d %b %Y %H:%M"),
]


def clean_table(rng):
    n_users, n_items = rng.integers(10, 30), rng.integers(6, 12)
    users, items = np.nonzero(rng.random((n_users, n_items)) < 0.8)
    levels = SCALES[rng.integers(len(SCALES))]
    minutes = rng.integers(0, 1440 * rng.choice([5, 400]), len(users))
    return pd.DataFrame(
        {
            "user": [f"u{user}" for user in users] if rng.random() < 0.5 else users + 101,
            "item": [f"film {item}" for item in items],
            "rating": rng.permutation(np.resize(levels, len(users))),
            "time": pd.Timestamp("2023-03-04") + pd.to_timedelta(minutes, "min"),
        }
    )


def as_grid(table):
    return table.pivot(index="user", columns="item", values="rating")


def stray_code(table, rng):
    code = rng.choice([-99, -9, -1, 44, 55, 99, 999, 3.73])
    return pd.concat([table, table[:1].assign(item="another", rating=code)]).to_csv(index=False), {}


def stray_code_in_grid(table, rng):
    return as_grid(table).fillna(rng.choice([-1, 99])).to_csv(), {"layout": "wide"}


def shifted_header(table, rng):
    header, _, body = table.to_csv(index=False).partition("\n")
    numbered = table.to_csv(header=False)
    return rng.choice(
        [f",{header}\n{body}", f"{header}\n{numbered}", f"0,1,2,3\n{body}", f"Export\n\n{body}"]
    ), {}


def extra_column(table, rng):
    cells = [np.arange(len(table)), table.groupby("item")["rating"].transform("mean"), "note"][
        rng.integers(3)
    ]
    table.insert(int(rng.integers(5)), rng.choice(["score", "id", "value", "date", "x"]), cells)
    return table.to_csv(index=False, header=rng.random() < 0.7), {}


def extra_column_in_grid(table, rng):
    grid = as_grid(table)
    cells = [rng.integers(18, 80, len(grid)), [f"p {row}" for row in range(len(grid))]][rng.integers(2)]
    grid.insert(int(rng.integers(grid.shape[1] + 1)), "other", cells)
    return grid.to_csv(), {"layout": "wide"}


def summary_line(table, rng):
    statistic, label = rng.choice(["sum", "mean"]), rng.choice(["Total", "All", "Gesamt"])
    if rng.random() < 0.3:
        return f"{table.to_csv(index=False)}{label},,{table['rating'].agg(statistic):.2f},\n", {}
    grid = as_grid(table)
    if rng.random() < 0.5:
        grid.loc[label] = grid.agg(statistic).round(2)
    else:
        grid[label] = grid.agg(statistic, axis=1).round(2)
    return grid.to_csv(), {"layout": "wide"}


def date_spelling(table, rng):
    times = table["time"].dt
    zoned = (table["time"] + pd.Timedelta(hours=8)).dt.strftime("%a %b %d %Y %H:%M:%S GMT+0800 (China)")
    serial = (table["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    options = [zoned, serial, *map(times.strftime, SPELLINGS)]
    return table.assign(time=options[rng.integers(len(options))]).to_csv(index=False), {}


def rows(ratings, with_times):
    frame = ratings.to_frame().astype({"user": str}).round()[["user", "item", "time"][: 2 + with_times]]
    return sorted(frame.assign(rating=ratings.values).itertuples(index=False))


@pytest.mark.parametrize(
    "spoil",
    [
        stray_code,
        stray_code_in_grid,
        shifted_header,
        extra_column,
        extra_column_in_grid,
        summary_line,
        date_spelling,
    ],
)
def test_a_spoilt_table_is_read_as_the_clean_one_or_refused(spoil, tmp_path, seeds=range(16)):
    path = tmp_path / "table.csv"
    for seed in seeds:
        table = clean_table(rng := np.random.default_rng(seed))
        clean, (text, options) = br.Ratings.from_frame(table), spoil(table.copy(), rng)
        path.write_text(text)
        try:
            found = br.read_ratings(path, **options)
        except br.InputError as refusal:
            ways = [part for part in refusal.args if isinstance(part, Keyword) and part.value is not None]
            if not spoil.__name__.startswith(("stray", "date")):
                continue
            found, *_ = (br.read_ratings(path, **options, **dict([way])) for way in ways)  # all must work
            options = {"mended": True}
        assert rows(found, not options) == rows(clean, not options), seed


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, 2, 3, 4, 5] * 200 + [6], "the rating 6"),
        ([1, 1, 1, 2, 1, 3, 1, 1, 7, 2, 1, 15, 1, 1, 4, 32], "choice model"),
        (list(range(1, 400, 7)), "ids"),
        ([1, 2, 3, 5] * 9, None),
        ([-2, -1, 0, 1, 2] * 9, None),
        ([0, 1] * 3 + [0] * 30, None),
        ([5, 20, 35, 60, 61, 90, 100], None),
    ],
)
def test_only_doubtful_scales_are_refused(values, words):
    frame = pd.DataFrame({"user": range(len(values)), "item": 0, "rating": values})
    with pytest.raises(br.InputError, match=words) if words else nullcontext():
        br.Ratings.from_frame(frame)
