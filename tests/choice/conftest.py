import pytest

import bayesrec as br


@pytest.fixture(scope="session")
def shop():
    """The simulated shop's earlier events, and those of its last fortnight."""
    return br.split_events(br.datasets.simulate_events(), "14D")


@pytest.fixture(scope="session")
def fit(shop):
    return br.ChoiceModel().fit(shop[0], random_seed=0)
