"""Every rating model, by name. A new model adds one line: a function from ratings and fit keywords to a fit."""

import pandas as pd

import bayesrec as br
from bayesrec.data.ratings import as_ratings

SHORT = {"draws": 40, "chains": 2, "tune": 40, "thin": 1}


def with_features(model):
    """Return a fitter that makes up two features for each item, from the text of its id."""

    def fit(ratings, **options):
        items = as_ratings(ratings).items
        hashes = pd.util.hash_array(items.texts.to_numpy())
        features = pd.DataFrame({"a": hashes % 97 / 97, "b": hashes % 89 / 89}, items.labels.rename("item"))
        return model.fit(ratings, **{"item_features": features, "draws": 40, **options})

    return fit


FITTERS = {
    "factor": lambda ratings, **options: br.MatrixFactorization(rank=4).fit(ratings, **SHORT, **options),
    "naive_bayes": lambda ratings, **options: br.NaiveBayesCF().fit(ratings, draws=40, **options),
    "naive_bayes_textbook": lambda ratings, **options: br.NaiveBayesCF.textbook().fit(ratings, **options),
    "content": with_features(br.ContentRegression()),
    "content_textbook": with_features(br.ContentRegression.textbook()),
}
