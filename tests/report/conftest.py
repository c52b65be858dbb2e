import matplotlib.pyplot as plt
import pytest

import bayesrec as br
from tests.contract.models import FITTERS


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="package")
def split():
    return br.datasets.simulate(100, 40, 1500).split(0.3)


@pytest.fixture(scope="package")
def fit(split):
    with pytest.warns(br.ConvergenceWarning):
        return FITTERS["factor"](split[0], random_seed=0, progressbar=False)


@pytest.fixture(scope="package")
def awkward_fit():
    """The five movies, under ids that look like markup, maths and terminal commands."""
    ratings = br.datasets.five_movies().to_frame()
    ratings["user"] = ratings["user"].replace("Dave", "<i>$\\Dave$</i>")
    ratings["item"] = ratings["item"].replace("Swords vs. karate", '"><img src=x>$_^$\x1b[2J')
    return br.NaiveBayesCF().fit(ratings, draws=20, random_seed=0, progressbar=False)
