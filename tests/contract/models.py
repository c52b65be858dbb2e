"""Every recommender. A new one adds a line: a function from ratings and fit keywords to a fit."""

from functools import cache, partial

import pandas as pd

import bayesrec as br
from bayesrec.data.ratings import as_ratings

KNOWN = ["known_user", "known_item"]
ODD_IDS = {0: "007", 1: 7_000_000_000_000_000_001, 2: "NA", 3: "用户🙂", 4: "1e5", 5: "a\x00b", 6: 7}
USERS = [ODD_IDS.get(code, f"u{code}") for code in range(40)]
PAIRS = pd.DataFrame(
    {"user": ["007", 7, "stranger", "u9", "stranger", "idle"], "item": [3, 0, 1, 777, 777, 2]}
)


def training_frame():
    """Return ratings of the items 0 to 24 by users with awkward ids."""
    frame = br.datasets.simulate(40, 25, 450, random_seed=1).to_frame()
    return frame.assign(user=pd.Series([USERS[code] for code in frame["user"]], dtype=object))


@cache
def fitted(name):
    """Return the named model's fit of the training frame, and of one user without ratings."""
    return RECOMMENDERS[name](br.Ratings.from_frame(training_frame()).with_ids(users=["idle"]), random_seed=0)


def short(model):
    """Return a fitter that runs short chains."""
    return lambda ratings, **options: model.fit(
        ratings, **{"draws": 40, "chains": 2, "tune": 40, "thin": 1, **options}
    )


def with_features(model):
    """Return a fitter that makes up two features for each item, from the text of its id."""

    def fit(ratings, **options):
        items = as_ratings(ratings).items
        hashes = pd.util.hash_array(items.texts.to_numpy())
        features = pd.DataFrame({"a": hashes % 97 / 97, "b": hashes % 89 / 89}, items.labels.rename("item"))
        return model.fit(ratings, **{"item_features": features, "draws": 40, **options})

    return fit


FITTERS = {
    "factor": short(br.MatrixFactorization(rank=4)),
    "factor_gaussian": short(br.MatrixFactorization(rank=9, likelihood="gaussian")),
    "factor_plain": short(br.MatrixFactorization(rank=9, likelihood="gaussian", user_noise=False)),
    "factor_compact": partial(short(br.MatrixFactorization(rank=4)), compact=True),
    "factor_textbook": short(br.MatrixFactorization.textbook(rank=2)),
    "naive_bayes": lambda ratings, **options: br.NaiveBayesCF().fit(ratings, **{"draws": 40, **options}),
    "naive_bayes_textbook": lambda ratings, **options: br.NaiveBayesCF.textbook().fit(ratings, **options),
    "content": with_features(br.ContentRegression()),
    "content_textbook": with_features(br.ContentRegression.textbook()),
}

# FITTERS has the models of ratings. Any other recommender goes here.
RECOMMENDERS = {
    **FITTERS,
    "choice": lambda ratings, **options: br.ChoiceModel().fit(ratings, draws=40, **options),
}
