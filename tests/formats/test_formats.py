import json
from pathlib import Path

import pandas as pd
import pytest

import bayesrec as br
from bayesrec import loading
from bayesrec.posterior.storage import FORMAT_VERSION
from tests.formats.examples import answers

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("*/*.nc")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_saved_fits_keep_opening_with_the_same_answers(path):
    stored = json.loads(path.with_suffix(".json").read_text())
    for found, wanted in zip(answers(br.load(path)), stored, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(wanted), atol=1e-4, check_dtype=False)


def test_every_kind_of_fit_is_kept_in_the_current_format():
    kinds = {type(br.load(path)).__name__ for path in (HERE / str(FORMAT_VERSION)).glob("*.nc")}
    assert kinds == set(loading._FIT_MODULES)
