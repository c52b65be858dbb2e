import re

import numpy as np
import pandas as pd
import pytest

from tests.docs.pages import PAGES, ROOT, blocks, run_python, table_rows

CHOOSING, CLOSED_FORMS = ROOT / "docs/choosing-a-model.md", ROOT / "docs/closed-forms.md"
WITH_PYTHON = [page for page in PAGES if blocks(page, "python") and page not in (CHOOSING, CLOSED_FORMS)]


@pytest.mark.filterwarnings("error::bayesrec.errors.ConvergenceWarning")
@pytest.mark.parametrize("page", WITH_PYTHON, ids=lambda page: page.name)
def test_python_examples_run(page, empty_folder):
    run_python(page)


def assert_shows(page, predictions):
    """Compare a page's cells, such as "3.35 (1.1 to 4.1)", with each model's table of predictions."""
    shown = table_rows(page, "| Model | Alice")
    assert shown.keys() == predictions.keys()
    for name, table in predictions.items():
        numbers = np.array([re.findall(r"-?[\d.]+", cell.replace("−", "-")) for cell in shown[name]], float)
        # Another processor gives a sampler other draws; a closed form's differ only by rounding.
        of_mean, of_ends = (0.15, 0.3) if "factorization" in name else (0.051, 0.11)
        np.testing.assert_allclose(numbers[:, 0], table["expected"], atol=of_mean, err_msg=name)
        np.testing.assert_allclose(numbers[:, 1:], table[["lower", "upper"]], atol=of_ends, err_msg=name)


def test_choosing_a_model_shows_what_its_code_gives(empty_folder):
    names = run_python(CHOOSING)
    assert_shows(CHOOSING, names["tables"])

    ratings = names["movies"].to_frame().pivot(index="item", columns="user", values="rating")
    data = ratings.reindex(columns=names["movies"].users.labels).join(names["features"])
    shown = pd.DataFrame(table_rows(CHOOSING, "| | Alice")).T.replace("?", "nan").astype(float)
    np.testing.assert_array_equal(shown.loc[data.index], data)


def test_closed_forms_shows_what_its_code_gives(empty_folder):
    names = run_python(CLOSED_FORMS)
    assert_shows(CLOSED_FORMS, {name: fit.predict(names["pairs"]) for name, fit in names["fits"].items()})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
