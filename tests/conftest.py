import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which can't be redistributed."""
    folder = os.environ.get("BAYESREC_DATA")
    if not folder or not Path(folder).is_dir():
        if os.environ.get("CI"):
            pytest.fail("BAYESREC_DATA must name the folder of real data sets in CI")
        pytest.skip("needs real data: set BAYESREC_DATA to the folder that holds it")
    return Path(folder)
