"""What the benchmarks share: the data, the clock and the shape of a result."""

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bayesrec as br

DATA = Path(os.environ["BAYESREC_DATA"])
WORK = Path(__file__).parents[1] / "build" / "speed"
CORES = 2

warnings.simplefilter("ignore", br.ConvergenceWarning)  # short runs are timed on purpose


class Timing(NamedTuple):
    """Seconds, the process's peak resident memory (Linux), what the work added to it, and its result."""

    seconds: float
    peak_mb: float | None = None
    added_mb: float | None = None
    result: Any = None


def timed(work: Callable[[], Any], repeats: int = 1) -> Timing:
    """Return the fastest of a few runs."""
    Path("/proc/self/clear_refs").write_text("5")
    before, seconds = _status_mb("VmRSS"), []
    for _ in range(repeats):
        result = None  # frees the last run's memory
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return Timing(min(seconds), _status_mb("VmHWM"), _status_mb("VmHWM") - before, result)


def _status_mb(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def row(work: str, ours: Timing, peer: str = "", peer_s: float | None = None, note: str = "") -> dict:
    """Return one line of the table."""
    return {
        "work": work,
        "ours_s": ours.seconds,
        "peak_mb": ours.peak_mb,
        "peer": peer,
        "peer_s": peer_s,
        "note": note,
    }


def plain(rank: int) -> Any:
    """Return plain BPMF, for like-for-like timing."""
    return br.MatrixFactorization(rank, "gaussian", user_noise=False, pattern_rank=0, day_effect=False)


def split(name: str) -> tuple[Any, Any]:
    """Return the training and test ratings of "u1", "1M", "ml-latest-small", "MovieTweetings" or "Jester"."""
    if name == "ml-latest-small":
        return br.read_ratings(DATA / "ml-latest-small/ratings.csv").split()
    if name == "MovieTweetings":
        return br.read_ratings(DATA / "movietweetings-100k/ratings.dat").split()
    if name == "Jester":
        jokes = pd.read_csv(DATA / "jester/jester-data-1.csv.gz", header=None).to_numpy()[:, 1:]
        return br.Ratings.from_matrix(jokes, missing=99).split()
    files = {"u1": ("ml-100k/u1.base", "ml-100k/u1.test"), "1M": ("ml-1m/train.csv.gz", "ml-1m/test.csv.gz")}
    train, test = (br.read_ratings(DATA / file) for file in files[name])
    return train, test


def rmse(expected: Any, test: Any) -> float:
    """Return the root mean squared error on the `test` ratings."""
    return float(np.sqrt(np.mean((np.asarray(expected) - test.values) ** 2)))


def warm_up() -> None:
    """Compile and import everything that a factor fit uses, so that no timing includes it."""
    ratings = br.datasets.simulate(100, 80, 2000)
    for model in (plain(8), br.MatrixFactorization()):
        fit = model.fit(ratings, draws=60, tune=5, thin=1, random_seed=0)
        fit.predict(ratings)
        fit.update(ratings.to_frame()[:5].assign(user="new")).recommend(n=3)
