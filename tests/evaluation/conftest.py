import pytest

import bayesrec as br


@pytest.fixture(scope="package")
def split():
    return br.datasets.simulate(120, 60, 2400).split(0.25)


@pytest.fixture(scope="package")
def fit(split):
    return br.NaiveBayesCF().fit(split[0], draws=20, random_seed=0, progressbar=False)
