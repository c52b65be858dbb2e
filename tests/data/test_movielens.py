import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from bayesrec.data import movielens
from bayesrec.errors import InputError


def test_download_is_checked_and_cached(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "ml-1m.zip", "w") as archive:
        archive.writestr("ml-1m/ratings.dat", "1::2::5::978300760\n2::2::3::978300761\n")
        archive.writestr("ml-1m/movies.dat", "2::Léon (1994)::Crime|Drama\n".encode("latin-1"))
    md5 = hashlib.md5((tmp_path / "ml-1m.zip").read_bytes()).hexdigest()
    monkeypatch.delenv("BAYESREC_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / name)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(movielens, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        with pytest.raises(InputError, match="MD5"):
            movielens.movielens("1m")
        monkeypatch.setitem(movielens.EDITIONS, "1m", movielens.EDITIONS["1m"]._replace(md5=md5))
        assert movielens.movielens("1m").values.tolist() == [5, 3]
        server.shutdown()
    assert movielens.movielens_items("1m").loc[2].tolist() == ["Léon (1994)", 1994, "Crime|Drama"]


@pytest.mark.usefixtures("real_data")
def test_the_folder_that_10m_unpacks_to(tmp_path, monkeypatch):
    (tmp_path / "ml-10M100K").mkdir()
    (tmp_path / "ml-10M100K/ratings.dat").write_text("1::122::5::838985046\n1::185::4.5::838983525\n")
    monkeypatch.setenv("BAYESREC_DATA", str(tmp_path))
    assert len(movielens.movielens("10m")) == 2


def test_local_copies():
    assert len(movielens.movielens("1m")) == 1_000_209
    assert movielens.movielens_items().loc[1, "genres"] == "Animation|Children's|Comedy"
    assert movielens.movielens_users().loc[1].tolist() == [24, "M", "technician"]
