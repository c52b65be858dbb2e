"""A compact fit of 1M in a process of its own, a warm start, and the cost of context."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from measure import CORES, WORK, Timing, rmse, row, split, timed, warm_up

import bayesrec as br

SAVED, LISTS = WORK / "1M-compact.nc", 50


def served() -> list[dict]:
    """Load the compact fit and make lists, as a server would."""
    br.load(SAVED)
    loaded = timed(lambda: br.load(SAVED), 3)
    fit = loaded.result
    visitor = pd.DataFrame({"item": fit.ratings.items.labels[:10], "rating": [5, 3, 4, 1, 2] * 2})
    calls = {
        "by id": fit.recommend,
        "from `history=`": lambda _: fit.recommend(history=visitor),
        'by "relevance"': lambda user: fit.recommend(user, by="relevance"),
    }
    rows = [row("Load a compact fit of 1M", loaded, note=f"{SAVED.stat().st_size / 1e6:.0f} MB")]
    for label, call in calls.items():
        call(1)
        many = timed(lambda call=call: [call(user) for user in range(2, 2 + LISTS)])
        rows.append(row(f"Its top 10 with uncertainty, {label}", many._replace(seconds=many.seconds / LISTS)))
    return rows


def fitted(ratings: br.Ratings, **options: object) -> Timing:
    """Time a default fit."""
    return timed(lambda: br.MatrixFactorization().fit(ratings, cores=CORES, random_seed=0, **options))


def warm_start(name: str) -> dict:
    """Refit with 5% new ratings, from the earlier fit and from nothing."""
    train, test = split(name)
    warm, cold = fitted(train, start=fitted(train.split(0.05)[0]).result), fitted(train)
    errors = (rmse(each.result.predict(test)["expected"], test) for each in (warm, cold))
    note = "RMSE {:.4f} against {:.4f}; ".format(*errors)
    note += f"{(~warm.result.diagnose()['converged']).sum()} rows of `diagnose` fail"
    return row(f"`start=` with 5% new ratings, {name}", warm, "a cold fit", cold.seconds, note)


def context() -> dict:
    """Time a short run on 1M with and without three columns of context."""
    train, rng = split("1M")[0], np.random.default_rng(0)
    columns = {
        "device": rng.choice(list("abc"), len(train)),
        "month": rng.choice(list("abcdefghijkl"), len(train)),
    }
    frame = train.to_frame().assign(**columns, price=rng.normal(size=len(train)))
    rich, run = (
        br.Ratings.from_frame(frame, context=[*columns, "price"]),
        {"tune": 20, "draws": 20, "thin": 1},
    )
    fitted(rich.take(slice(2000)), **run)
    return row(
        "Three columns of context, 40 sweeps of 1M", fitted(rich, **run), "none", fitted(train, **run).seconds
    )


def run() -> Iterator[dict]:
    """Yield the rows. `fits` saves the fit that they start from."""
    warm_up()
    br.load(WORK / "1M.nc").compact().save(SAVED)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield from pool.submit(served).result()
    yield warm_start("u1")
    yield context()
