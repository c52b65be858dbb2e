import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.posterior.storage import FORMAT_VERSION
from bayesrec.registry import MODELS
from tests.formats.examples import answers, checkpointed, ratings

HERE = Path(__file__).parent
# Releases correct intervals, so older formats promise their data and point predictions.
FROM_DRAWS = ["sd", "lower", "upper", "rating_sd", "p_top", "position_lower", "position_upper"]


def assert_answers(fit, path):
    free = [] if path.parent.name == str(FORMAT_VERSION) else FROM_DRAWS
    for tables in zip(answers(fit), json.loads(path.read_text()), strict=True):
        found, wanted = (pd.DataFrame(table).drop(columns=free, errors="ignore") for table in tables)
        pd.testing.assert_frame_equal(found, wanted, atol=1e-4, check_dtype=False)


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
    kinds = {type(br.load(path).model).__name__ for path in (HERE / str(FORMAT_VERSION)).glob("*.nc")}
    assert kinds == set(MODELS)


def test_an_unfinished_checkpoint_of_the_released_format_is_resumed(tmp_path):
    """It was killed after 230 sweeps, with three of each chain's twelve draws kept."""
    folder = shutil.copytree(HERE / "2" / "unfinished", tmp_path / "copy")
    before = np.load(folder / "draws-users_rows.npy")
    frame = ratings().assign(time=lambda rows: (rows.index % 5 == 0) * 3600.0)
    fit = br.MatrixFactorization(2).fit(frame, draws=12, chains=2, random_seed=0, checkpoint=folder)
    after = fit.users.rows.stored.reshape(before.shape)
    assert not before[:, 3:].any()
    np.testing.assert_array_equal(after[:, :3], before[:, :3])
    assert after.all()
    again = br.MatrixFactorization(2).fit(frame, draws=12, chains=2, random_seed=0, checkpoint=folder)
    assert answers(again) == answers(fit)
