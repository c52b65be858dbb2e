"""Simulated, skewed catalogues of up to 100 million ratings, from a CSV file to a list, under a ulimit."""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measure import CORES, WORK, row, timed, warm_up

import bayesrec as br
from bayesrec.factor.sweep import Chain

SIZES = {
    "2.5 million": (16_000, 6_000, 2_500_000),
    "25 million": (160_000, 60_000, 25_000_000),
    "100 million": (480_000, 18_000, 100_000_000),
}
CAPS_GB = {"2.5 million": 5, "25 million": 5, "100 million": 16}
BLOCK = 2_500_000  # simulated ratings, which are repeated with other users and fresh noise
CSV, SAVED = WORK / "simulated.csv", WORK / "simulated.nc"


def write(name: str) -> list[dict]:
    """Write the ratings as a file with times."""
    n_users, n_items, n_ratings = SIZES[name]
    n_users //= (n_blocks := n_ratings // BLOCK)
    frame = br.datasets.simulate(n_users, n_items, BLOCK).to_frame().astype({"time": "int64"})
    with pyarrow.csv.CSVWriter(CSV, pa.Schema.from_pandas(frame)) as writer:
        for block in range(n_blocks):
            stars = np.random.default_rng(block).integers(-1, 2, BLOCK) + frame["rating"]
            writer.write(
                pa.Table.from_pandas(
                    frame.assign(user=frame["user"] + block * n_users, rating=stars.clip(1, 5))
                )
            )
    return []


def factor(name: str) -> list[dict]:
    """Read, fit the default model briefly, save and recommend."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAPS_GB[name] * 10**9,) * 2)
    warm_up()
    read = timed(lambda: br.read_ratings(CSV))
    options, sweeps, plain = (
        {"tune": 8, "draws": 8, "thin": 1, "chains": 2, "cores": CORES, "compact": True},
        [],
        Chain.sweep,
    )

    def clocked(chain: Chain) -> None:
        start = time.perf_counter()
        plain(chain)
        sweeps.append(time.perf_counter() - start)

    with mock.patch.object(Chain, "sweep", clocked):
        fit = timed(lambda: br.MatrixFactorization().fit(read.result, random_seed=0, **options))
    note = (
        f"{statistics.median(sweeps):.3f} s a sweep on one core; compact, under a cap of {CAPS_GB[name]} GB"
    )
    return [
        row(f"Read {name} ratings from CSV", read),
        row(f"Default model, 2 chains of 16 sweeps, {name}", fit, note=note),
        row(f"Save that fit, {name}", timed(lambda: fit.result.save(SAVED))),
        row(f"Load it and list for 100 users, {name}", timed(lambda: br.load(SAVED).recommend(range(100)))),
    ]


def naive_bayes(name: str) -> list[dict]:
    """Fit default naive Bayes and ask it for probabilities and a list."""
    ratings = br.read_ratings(CSV)
    fit = timed(lambda: br.NaiveBayesCF().fit(ratings, random_seed=0))
    pairs = ratings.take(slice(None, None, len(ratings) // 1000))
    return [
        row(f"Naive Bayes fit, {name}", fit),
        row(f"Its probabilities for 1,000 pairs, {name}", timed(lambda: fit.result.predict_proba(pairs))),
        row(
            f"Its top 10 for one user, without uncertainty, {name}",
            timed(lambda: fit.result.recommend(0, uncertainty=False)),
        ),
    ]


def run() -> Iterator[dict]:
    """Yield the rows, each stage from a process of its own so that its peak memory is its own."""
    for name in SIZES:
        for stage in (write, factor, naive_bayes)[: 2 if name == "100 million" else 3]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                yield from pool.submit(stage, name).result()
    CSV.unlink()
    SAVED.unlink()
