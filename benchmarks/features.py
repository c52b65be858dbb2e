"""RMSE on ml-latest-small's items held out whole, with genres, titles and plots as item features."""

import os
import warnings
from pathlib import Path

import numpy as np

import bayesrec as br

warnings.simplefilter("ignore", br.DataWarning)
data = Path(os.environ["BAYESREC_DATA"])
train, test = br.read_ratings(data / "ml-latest-small/ratings.csv").split(by="item")
table = br.read_features(data / "ml-latest-small/movies.csv")
table["plot"] = br.read_features(data / "text/movielens-plots.csv.gz")["text"]
table["has_plot"] = table["plot"].notna()  # which alone says that a film is well known

for model in (br.MatrixFactorization(), br.ContentRegression()):
    first = None
    for columns in (["genres"], ["genres", "title"], ["genres", "has_plot"], ["genres", "plot"]):
        fit = model.fit(train, item_features=table[columns], random_seed=0)
        squares = (fit.predict(test)["expected"].to_numpy() - test.values) ** 2
        first = squares if first is None else first
        rmse, by_item = (
            np.sqrt(squares.mean()),
            np.bincount(test.item_codes, squares - first - (squares - first).mean()),
        )
        se = np.linalg.norm(by_item) / len(test) / (2 * rmse)
        print(f"{type(model).__name__}, {' + '.join(columns)}: {rmse:.4f} (se of the difference {se:.4f})")
