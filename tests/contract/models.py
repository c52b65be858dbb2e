"""Every rating model. A new one adds a line: a function from ratings and fit keywords to a fit."""

import pandas as pd

import bayesrec as br
from bayesrec.data.ratings import as_ratings


def short(model):
    """Return a fitter that runs short chains."""
    return lambda ratings, **options: model.fit(ratings, draws=40, chains=2, tune=40, thin=1, **options)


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
    "factor_textbook": short(br.MatrixFactorization.textbook(rank=2)),
    "naive_bayes": lambda ratings, **options: br.NaiveBayesCF().fit(ratings, draws=40, **options),
    "naive_bayes_textbook": lambda ratings, **options: br.NaiveBayesCF.textbook().fit(ratings, **options),
    "content": with_features(br.ContentRegression()),
    "content_textbook": with_features(br.ContentRegression.textbook()),
}
