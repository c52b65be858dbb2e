import matplotlib.pyplot as plt
import pooch
import pytest


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """Work as a reader with no data would, and refuse downloads."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BAYESREC_DATA", raising=False)
    monkeypatch.setattr(pooch, "retrieve", lambda *_, **__: pytest.fail("An example must need no download"))
    yield tmp_path
    plt.close("all")
