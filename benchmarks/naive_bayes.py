"""Naive Bayes on ratings against Surprise's item-based neighbours, on MovieLens 100K's u1 split."""

import pandas as pd
from measure import DATA, row, timed

import bayesrec as br


def run() -> list[dict]:
    """Time fitting and scoring the test set, from the same DataFrames."""
    import surprise

    folder = DATA / "ml-100k"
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

    peer = "Surprise item `KNNBasic`", timed(neighbours, 3).seconds
    ours = {
        "Naive Bayes: fit u1, `predict_proba`": lambda: br.NaiveBayesCF().fit(train).predict_proba(test),
        "Naive Bayes: fit u1, `predict` with intervals": lambda: br.NaiveBayesCF().fit(train).predict(test),
    }
    return [row(work, timed(call, 3), *peer) for work, call in ours.items()]
