import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest

from fairmap import FairmapError
from fairmap.datasets import downloads, load_adult, load_german, make_gordaliza, make_lipton, make_loans

ROW = b" ".join([b"7"] * 20) + b" 2\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    (file := tmp_path / "site/statlog/german/german.data").parent.mkdir(parents=True)
    file.write_bytes(ROW)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.delenv("FAIRMAP_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setattr(downloads, "REPOSITORY", f"http://127.0.0.1:{server.server_port}/")
        yield file
        server.shutdown()


def test_a_download_is_checked_and_cached(served, monkeypatch):
    with pytest.raises(FairmapError, match="Could not download and verify"):
        load_german()
    monkeypatch.setitem(downloads.CHECKSUMS, "statlog/german/german.data", hashlib.sha256(ROW).hexdigest())
    assert load_german()[["age", "credit"]].to_numpy().tolist() == [[7, "bad"]]
    served.unlink()
    assert len(load_german()) == 1


def test_the_real_tables(real_data):
    assert load_adult().shape == (45_222, 15)
    assert load_adult(complete_rows=False)["income"].value_counts().to_dict() == {
        "<=50K": 37_155,
        ">50K": 11_687,
    }
    assert (load_german()["age"] <= 25).sum() == 190


def test_the_generators():
    lipton = make_lipton(40_000)
    assert (lipton["hired"] == "yes").groupby(lipton["gender"]).mean().tolist() == pytest.approx(
        [0.545, 0.152], abs=0.012
    )
    assert make_gordaliza()["group"].value_counts().tolist() == [600, 400]
    assert make_loans(7).equals(make_loans(7))
