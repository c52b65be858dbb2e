"""Naive Bayes on ratings against Surprise's item-based neighbours, on MovieLens 100K's u1 split."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

import bayesrec as br

REPEATS = 3


def _fastest(work: Callable[[], object]) -> float:
    """Return the best of a few timings, which leaves compiling and imports out on both sides."""
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def run() -> list[dict]:
    """Time fitting and scoring the test set, from the same DataFrames."""
    import surprise

    folder = Path(os.environ["BAYESREC_DATA"]) / "ml-100k"
    train, test = (
        pd.read_csv(folder / name, sep="\t", names=["user", "item", "rating"], usecols=range(3))
        for name in ("u1.base", "u1.test")
    )

    def neighbours() -> object:
        known = surprise.Dataset.load_from_df(
            train, surprise.Reader(rating_scale=(1, 5))
        ).build_full_trainset()
        model = surprise.KNNBasic(sim_options={"user_based": False}, verbose=False)
        return model.fit(known).test(list(test.itertuples(index=False)))

    peer = {"peer": "Surprise KNNBasic, item-based", "peer_s": _fastest(neighbours)}
    ours = {
        "NaiveBayesCF: fit u1, predict_proba": lambda: br.NaiveBayesCF().fit(train).predict_proba(test),
        "NaiveBayesCF: fit u1, predict with intervals": lambda: br.NaiveBayesCF().fit(train).predict(test),
    }
    return [{"work": work, "ours_s": _fastest(call), **peer} for work, call in ours.items()]


if __name__ == "__main__":
    print(pd.DataFrame(run()).to_string(index=False))
