"""Small fits of every model, from made-up data. Run it to write those of a new format version."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import bayesrec as br
from bayesrec.posterior.storage import FORMAT_VERSION

PAIRS = pd.DataFrame({"user": ["007", "用户", "new", "nobody"], "item": [1, 2, 3, 99], "time": 0.0})
PAGES = pd.Series({1: "green tea 绿茶", 2: "tea pot", 3: "hiking boots", 4: "hiking tent 帐篷"})
DAYS = pd.DataFrame({"sky": ["sun", "sun", "rain", "rain"], "wind": [1, 2, 1, 1]})


def answers(fit):
    """Return a fit's answers to fixed questions, as JSON holds them."""
    if isinstance(fit.model, br.TextNaiveBayes):
        tables = [fit.predict(["tea 绿茶", "boots", "unheard"]), fit.top_words(n=2)]
    elif isinstance(fit.model, br.CategoricalNaiveBayes):
        tables = [fit.predict(DAYS)]
    elif isinstance(fit.model, br.InterestProfiles):
        tables = [fit.predict(PAIRS), fit.recommend("007", 2), fit.events[["user", "item"]].assign(rating=1)]
    elif isinstance(fit.model, br.ChoiceModel):
        tables = [fit.predict(PAIRS), fit.recommend("007", 2)]
    else:
        tables = [fit.predict(PAIRS), fit.recommend("007", 2), fit.ratings.to_frame()]
    return [json.loads(table.to_json(orient="records")) for table in tables]


def ratings():
    frame = (
        br.datasets.simulate(6, 6, 20, random_seed=2)
        .to_frame()
        .assign(time=lambda rows: rows.index % 2 * 1e5)
    )
    frame["user"] = frame["user"].map(dict(enumerate(["007", "7", "用户", "NA", "ann", "bob"])))
    return frame


def checkpointed(folder):
    """Return a Gaussian fit, with two sittings a day, that is kept in `folder` or resumed from it."""
    frame = ratings().assign(time=lambda rows: (rows.index % 5 == 0) * 3600.0)
    return br.MatrixFactorization(2, likelihood="gaussian").fit(
        frame, draws=4, chains=2, random_seed=0, checkpoint=folder
    )


def fits():
    frame = ratings()
    newcomer = pd.DataFrame({"user": "new", "item": [1, 50], "rating": frame["rating"][:2], "time": 0.0})
    features = {"item_features": pd.DataFrame({"length": [1.0, 2, 4, 3, 1, 2, 5], "kind": list("aabbaba")})}
    run, labels = {"draws": 4, "chains": 2, "random_seed": 0}, ["tea", "tea", "hike", "hike"]
    events = pd.DataFrame({"user": ["007", "007", "用户"], "item": [1, 2, 3]})
    yield "choice", br.ChoiceModel().fit(frame.drop(columns="rating"), **run)
    extras = frame.assign(
        device=np.resize(["tv", "phone"], 20), w=np.resize([1, 2], 20), drawn=frame.index < 6
    )
    rich = br.Ratings.from_frame(extras, context=["device"], weight="w", assigned="drawn")
    yield "factor-compact", br.MatrixFactorization(2).fit(rich, compact=True, **run)
    for form, suffix in ((lambda kind: kind(), ""), (lambda kind: kind.textbook(), "-textbook")):
        factor = br.MatrixFactorization.textbook(2) if suffix else br.MatrixFactorization(2)
        yield f"factor{suffix}", factor.fit(frame, **run, **({} if suffix else features)).update(newcomer)
        yield f"naive-bayes{suffix}", form(br.NaiveBayesCF).fit(frame, **run)
        yield f"content{suffix}", form(br.ContentRegression).fit(frame, **run, **features)
        yield f"text{suffix}", form(br.TextNaiveBayes).fit(PAGES, labels, **run)
        yield f"categorical{suffix}", form(br.CategoricalNaiveBayes).fit(DAYS, labels, **run)
        yield f"profiles{suffix}", form(br.InterestProfiles).fit(events, PAGES, **run)


if __name__ == "__main__":
    folder = Path(__file__).parent / str(FORMAT_VERSION)
    folder.mkdir()  # a released version's files are never rewritten
    for name, fit in [*fits(), ("factor-gaussian", checkpointed(folder / "checkpoint"))]:
        fit.save(folder / f"{name}.nc")
        (folder / f"{name}.json").write_text(json.dumps(answers(fit)) + "\n")
