"""Lists, updates and commands from the default fit of 1M that `fits` saved, and from a cold start."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import pandas as pd
from measure import DATA, WORK, Timing, row, timed, warm_up

import bayesrec as br

SAVED = WORK / "1M.nc"


def command(*arguments: object, repeats: int = 3, **environment: str) -> Timing:
    """Time a command from start to finish."""
    line = [Path(sys.executable).with_name("bayesrec"), *map(str, arguments)]
    options = {"check": True, "capture_output": True, "env": os.environ | environment}
    return Timing(timed(lambda: subprocess.run(line, **options), repeats).seconds)


def run() -> Iterator[dict]:
    """Yield the rows."""
    warm_up()
    yield row("`bayesrec --help`", command("--help"))
    yield row(
        "`bayesrec recommend` for one user, saved fit of 1M", command("recommend", SAVED, "--user", 196)
    )
    warm = command("recommend", DATA / "ml-100k/u.data", "--user", 196, repeats=1)
    with tempfile.TemporaryDirectory() as empty:
        cold = command("recommend", DATA / "ml-100k/u.data", "--user", 196, repeats=1, NUMBA_CACHE_DIR=empty)
    note = f"the first run compiles for another {cold.seconds - warm.seconds:.0f} s"
    yield row("`bayesrec recommend` from MovieLens 100K's file, fit included", warm, note=note)

    fit, users = br.load(SAVED), count(1)
    fit.recommend(range(1, 300))  # maps every draw, so that added memory is the query's own
    fit.users.rows.stored.sum()
    for uncertainty, label in ((False, "without"), (True, "with")):
        lists = timed(
            lambda wanted=uncertainty: fit.recommend(uncertainty=wanted), repeats=1 if uncertainty else 2
        )
        yield row(
            f"Top 10 for all users of 1M, {label} uncertainty",
            lists,
            note=f"{lists.added_mb:.0f} MB beyond the fit",
        )
    many = timed(lambda: [fit.recommend(next(users)) for _ in range(50)])
    yield row(
        "Top 10 for one user of 1M, with uncertainty",
        many._replace(seconds=many.seconds / 50),
        note="mean of 50 users",
    )
    newcomer = pd.DataFrame(
        {"user": "new", "item": fit.ratings.items.labels[:10], "rating": [5, 3, 4, 1, 2] * 2}
    )
    yield row(
        "A newcomer's `update` with 10 ratings, and their list, 1M",
        timed(lambda: fit.update(newcomer).recommend("new"), 5),
    )
    yield row("`similar_items`, 1M", timed(lambda: fit.similar_items(1), 3))
    yield row(
        'Top 10 by "relevance" for all users of 1M, without uncertainty',
        timed(lambda: fit.recommend(by="relevance", uncertainty=False)),
    )
