"""Text models beside scikit-learn. Run as a script, it prints the accuracy of profiles and on web pages."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import DATA, row, timed
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import bayesrec as br
from bayesrec.naive_bayes.markup import page_text
from bayesrec.naive_bayes.sklearn import TextClassifier

PEER_TERMS = {"token_pattern": r"[a-z0-9]+|\S", "ngram_range": (1, 2), "binary": True}


def _path(name: str) -> Path:
    return DATA / "text" / name


def _headlines() -> pd.DataFrame:
    return pd.read_csv(_path("thucnews-titles-test.tsv"), sep="\t", names=["text", "label"], quoting=3)


def run() -> list[dict]:
    """Time fitting and prediction on Chinese reviews, and one customer's list."""
    reviews = pd.read_csv(_path("online_shopping_10_cats.zip")).dropna()
    texts, labels = reviews["review"].tolist(), reviews["label"].to_numpy()
    model, peer = br.TextNaiveBayes(), make_pipeline(CountVectorizer(**PEER_TERMS), MultinomialNB())
    fit = model.fit(texts, labels)
    fit.predict(texts[:10])
    works = {
        "Fit 62,773 reviews, calibration included": (
            lambda: model.fit(texts, labels),
            lambda: peer.fit(texts, labels),
        ),
        "Their probabilities": (lambda: fit.predict_proba(texts), lambda: peer.predict_proba(texts)),
        "Their probabilities, with intervals": (
            lambda: fit.predict(texts),
            lambda: peer.predict_proba(texts),
        ),
    }
    rows = [
        row(work, timed(ours, 2), "`CountVectorizer`, `MultinomialNB`", timed(theirs).seconds)
        for work, (ours, theirs) in works.items()
    ]
    items = np.random.default_rng(0).integers(10_000, size=2_000_000)
    events = pd.DataFrame({"user": np.arange(len(items)) // 20, "item": items})
    profiles = br.InterestProfiles().fit(events, _headlines()["text"])
    profiles.recommend(0)
    many = timed(lambda: [profiles.recommend(user) for user in range(1, 21)])
    each = many._replace(seconds=many.seconds / 20)
    return [*rows, row("One customer's list, of 100,000 customers and 10,000 pages", each, note="mean of 20")]


def profile_precision(n_customers: int = 300) -> dict[str, float]:
    """Return precision@10 for simulated customers who read 10 headlines from 2 of 10 topics."""
    headlines, rng = _headlines(), np.random.default_rng(0)
    topics = headlines["label"].to_numpy()
    wanted = np.array([np.isin(topics, rng.choice(10, 2, replace=False)) for _ in range(n_customers)])
    read = np.array([rng.choice(np.flatnonzero(liked), 10, replace=False) for liked in wanted])
    events = pd.DataFrame({"user": np.repeat(np.arange(n_customers), 10), "item": read.ravel()})
    lists = br.InterestProfiles().fit(events, headlines["text"]).recommend(uncertainty=False)
    result = {"InterestProfiles": wanted[lists["user"], lists["item"]].mean()}
    for longest in (1, 2):
        vectors = TfidfVectorizer(**PEER_TERMS | {"ngram_range": (1, longest)}).fit_transform(
            headlines["text"]
        )
        cosines = np.array([vectors @ np.ravel(vectors[pages].sum(axis=0)) for pages in read])
        np.put_along_axis(cosines, read, -1.0, axis=1)
        best = np.argsort(-cosines, axis=1)[:, :10]
        result[f"TF-IDF cosine, ngrams={longest}"] = np.take_along_axis(wanted, best, axis=1).mean()
    return result


def hot_page_auc() -> dict[str, float]:
    """Return the 5-fold AUC of hot against cold pages for each topic of Syskill and Webert."""
    with tarfile.open(_path("SyskillWebert.tar.gz")) as archive:
        streams = {member.name: archive.extractfile(member) for member in archive}
        files = {name: stream.read().decode("latin-1") for name, stream in streams.items() if stream}
    result = {}
    for topic in ("Bands", "BioMedical", "Goats", "Sheep"):
        rated = dict(re.findall(r"^([^|\n]+)\|(hot|cold)\|", files[f"SW/{topic}/index"], re.MULTILINE))
        names = [name for name in rated if f"SW/{topic}/{name}" in files]
        pages = [page_text(files[f"SW/{topic}/{name}"]) for name in names]
        hot, folds = (
            [rated[name] == "hot" for name in names],
            StratifiedKFold(5, shuffle=True, random_state=0),
        )
        found = cross_val_predict(TextClassifier(), pages, np.array(hot), cv=folds, method="predict_proba")
        result[topic] = roc_auc_score(hot, found[:, 1])
    return result


if __name__ == "__main__":
    print(pd.Series(profile_precision()), pd.Series(hot_page_auc()), sep="\n\n")
