import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bayesrec as br
from bayesrec import loading
from bayesrec.posterior.storage import FORMAT_VERSION
from tests.formats.examples import answers, checkpointed

HERE = Path(__file__).parent


def assert_answers(fit, path):
    for found, wanted in zip(answers(fit), json.loads(path.read_text()), strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(wanted), atol=1e-4, check_dtype=False)


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("*/*.nc")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_saved_fits_keep_opening_with_the_same_answers(path):
    assert_answers(br.load(path), path.with_suffix(".json"))


@pytest.mark.filterwarnings("ignore::bayesrec.ConvergenceWarning")
@pytest.mark.parametrize("folder", sorted(HERE.glob("*/checkpoint")), ids=lambda folder: folder.parent.name)
def test_checkpoints_keep_opening_with_the_same_answers(folder, tmp_path):
    fit = checkpointed(shutil.copytree(folder, tmp_path / "copy"))
    assert_answers(fit, folder.with_name("factor-gaussian.json"))


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("*/factor*.nc")), ids=lambda path: str(path.relative_to(HERE))
)
def test_a_saved_factor_fit_can_be_updated_and_saved_again(path, tmp_path):
    fit = br.load(path)
    updated = fit.update(fit.ratings.to_frame()[:2].assign(user="later"))
    updated.save(tmp_path / "again.nc")
    assert "later" in updated.ratings.users.labels
    assert answers(br.load(tmp_path / "again.nc")) == answers(updated)


def test_every_kind_of_fit_is_kept_in_the_current_format():
    kinds = {type(br.load(path)).__name__ for path in (HERE / str(FORMAT_VERSION)).glob("*.nc")}
    assert kinds == set(loading._FIT_MODULES)
