"""CPU seconds of the closed-form models at their slowest, beside a plainer call of the same model.

python benchmarks/closed_forms.py [lists update features classes]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from measure import split

import bayesrec as br

ONE_RATING = pd.DataFrame({"user": [1], "item": [300], "rating": [5]})


def clocked(name: str, work: Callable[[], Any]) -> Any:
    """Print how long `work` takes, and return its result."""
    start = time.process_time()
    result = work()
    print(f"{time.process_time() - start:8.2f} s  {name}", flush=True)
    return result


def lists() -> None:
    """Time naive Bayes' lists for everyone in MovieLens 1M."""
    br.NaiveBayesCF().fit(br.datasets.simulate(400, 100, 8000)).recommend()  # compiles
    fit = br.NaiveBayesCF().fit(split("1M")[0], random_seed=0)
    clocked("naive Bayes, 1M: all lists without uncertainty", lambda: fit.recommend(uncertainty=False))
    clocked("naive Bayes, 1M: all lists", fit.recommend)


def update() -> None:
    """Time naive Bayes' update by one rating against its fit."""
    train = split("1M")[0]
    br.NaiveBayesCF().fit(br.datasets.five_movies())
    fit = clocked("naive Bayes, 1M: fit", lambda: br.NaiveBayesCF().fit(train, random_seed=0))
    clocked("naive Bayes, 1M: update by one rating", lambda: fit.update(ONE_RATING))


def features() -> None:
    """Time the regression on u1 with random tags, which unlike an embedding each keep a weight."""
    train, rng = split("u1")[0], np.random.default_rng(0)
    for width in (30, 300):
        table = pd.DataFrame(rng.integers(2, size=(train.n_items, width)), train.items.labels).add_prefix("x")
        name = f"regression, u1, {width} features"
        fit = clocked(name, lambda table=table: br.ContentRegression().fit(train, item_features=table))
        clocked(f"{name}: update by one rating", lambda fit=fit: fit.update(ONE_RATING))


def classes() -> None:
    """Time text classifiers on ten texts a class, of twelve common words and eight of the class's own."""
    rng = np.random.default_rng(0)
    br.TextNaiveBayes().fit(["a b", "a c", "d b", "d e"], [0, 0, 1, 1]).predict(["a"])
    for count in (500, 2000):
        labels = np.repeat(np.arange(count), 10)
        own = rng.integers(20_000, size=(count, 100))[
            labels[:, None], rng.integers(100, size=(len(labels), 8))
        ]
        words = np.hstack([own, rng.zipf(1.3, (len(labels), 12)) % 20_000])
        texts, name = [" ".join(f"w{word}" for word in row) for row in words], f"text, {count:,} classes"
        fit = clocked(name, lambda texts=texts, labels=labels: br.TextNaiveBayes().fit(texts, labels))
        clocked(f"{name}: predict 1,000", lambda fit=fit, texts=texts: fit.predict(texts[:1000]))


if __name__ == "__main__":
    for study in (update, features, classes, lists):
        if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
            study()
