import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.docs.pages import ROOT

each_notebook = pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)

# The code is the same on a fifth of the users, and much quicker.
FEWER_USERS = """
import bayesrec
whole = bayesrec.datasets.movielens("100k")
bayesrec.datasets.movielens = lambda name: whole.take(whole.users.labels[whole.user_codes] <= 200)
read_events = bayesrec.read_events
bayesrec.read_events = lambda path: read_events(path).query("user < 13_500")
"""


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def count_plots(notebook):
    return sum("image/png" in output.get("data", ()) for output in outputs(notebook))


@each_notebook
def test_notebook_runs(path, request, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    monkeypatch.delenv("MPLBACKEND")  # so that the kernel draws inline
    if any(re.search("movielens|BAYESREC_DATA", cell.source) for cell in code_cells(notebook)):
        monkeypatch.setenv("BAYESREC_DATA", str(request.getfixturevalue("real_data").resolve()))
        notebook.cells.insert(0, nbformat.v4.new_code_cell(FEWER_USERS))
    committed = count_plots(notebook)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_plots(notebook) == committed
    assert not [output.text for output in outputs(notebook) if "ConvergenceWarning" in output.get("text", "")]


@each_notebook
def test_committed_outputs_are_from_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert count_plots(notebook) > 0
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"(?<![\w/])/\w+/\w|[A-Z]:\\", text), "an output holds a path"
