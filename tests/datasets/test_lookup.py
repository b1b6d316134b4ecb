import dataclasses
import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest

from postprint import InputError
from postprint.datasets import DATA_SETS, MissingDataError, locate
from postprint.datasets.entries import DataFile, Download

CONTENT = {"/train": b"1\n2\n", "/test": b"3\n"}


class Origin(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, body = self.server.faults.pop() if self.server.faults else (200, CONTENT[self.path])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def origin(monkeypatch):
    """A loopback server, and a set named `toy` that is made from two of its files."""
    with HTTPServer(("127.0.0.1", 0), Origin) as server:
        server.requests, server.faults = [], []
        downloads = tuple(
            Download(f"http://127.0.0.1:{server.server_port}{at}", hashlib.sha256(body).hexdigest())
            for at, body in CONTENT.items()
        )
        files = (
            DataFile("all.gz", "numbers", downloads, lambda a, b: gzip.compress(a + b)),
            DataFile("test.txt", "numbers", downloads[1:]),
        )
        toy = dataclasses.replace(DATA_SETS["bike_trips"], name="toy", folder="toys", files=files)
        monkeypatch.setitem(DATA_SETS, "toy", toy)
        monkeypatch.delenv("POSTPRINT_OFFLINE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_set_is_downloaded_and_converted_once(origin, cache, capfd):
    assert locate("toy") == locate("toy") == cache / "data" / "toys"
    assert gzip.decompress((locate("toy") / "all.gz").read_bytes()) == b"1\n2\n3\n"
    assert (locate("toy") / "test.txt").read_bytes() == b"3\n"
    assert origin.requests == ["/train", "/test", "/test"]
    assert capfd.readouterr() == ("", "")


def test_the_users_folder_wins_once_it_is_complete(origin, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("POSTPRINT_DATA", str(tmp_path))
    (tmp_path / "toys").mkdir()
    (tmp_path / "toys" / "all.gz").touch()
    assert locate("toy") == cache / "data" / "toys"
    (tmp_path / "toys" / "test.txt").touch()
    assert locate("toy") == tmp_path / "toys"


def test_two_failures_are_retried(origin):
    origin.faults = [(503, b""), (200, b"cut sh")]
    assert gzip.decompress((locate("toy") / "all.gz").read_bytes()) == b"1\n2\n3\n"


@pytest.mark.parametrize(("status", "cause"), [(200, "checksum"), (404, "could not be fetched")])
def test_a_third_failure_is_reported_and_caches_nothing(origin, cache, status, cause):
    origin.faults = [(status, b"something else")] * 3
    with pytest.raises(MissingDataError, match=cause):
        locate("toy")
    assert origin.requests == ["/train"] * 3
    assert not list(cache.iterdir())


def test_offline_asks_nothing_of_the_origin(origin, monkeypatch):
    monkeypatch.setenv("POSTPRINT_OFFLINE", "1")
    with pytest.raises(MissingDataError, match="POSTPRINT_OFFLINE"):
        locate("toy")
    assert origin.requests == []


def test_a_set_with_no_download_gives_its_origin_and_layout(monkeypatch):
    monkeypatch.delenv("POSTPRINT_DATA", raising=False)
    with pytest.raises(MissingDataError, match=r"(?s)bikeshare14.*flownet/sf_stations.csv .a row"):
        locate("bike_trips")


def test_an_unknown_set_names_the_nearest():
    with pytest.raises(InputError, match='Did you mean "bike_trips"'):
        locate("biketrips")


@pytest.mark.parametrize("data_set", DATA_SETS.values(), ids=DATA_SETS)
def test_every_set_is_documented(data_set, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "data.md").read_text()
    for fact in (data_set.name, data_set.license, *(file.name for file in data_set.files)):
        assert fact in page


@pytest.mark.public_data("bike_trips")
def test_the_bike_trips_have_the_registered_columns():
    for file in DATA_SETS["bike_trips"].files:
        columns = pd.read_csv(locate("bike_trips") / file.name, nrows=1).columns
        assert set(file.layout.split(": ")[1].split(", ")) <= set(columns)


@pytest.mark.parametrize(
    ("promised", "outcome"), [(False, pytest.skip.Exception), (True, pytest.fail.Exception)]
)
def test_the_marker_skips_unless_data_was_promised(request, monkeypatch, promised, outcome):
    conftest = request.config.pluginmanager.get_plugin(
        str(Path(__file__).parents[1] / "conftest.py")
    )
    monkeypatch.setenv("POSTPRINT_DATA", str(Path(__file__).parent) if promised else "")
    request.node.add_marker(pytest.mark.public_data("bike_trips"))
    with pytest.raises(BaseException, match="bike_trips") as caught:
        conftest.pytest_runtest_setup(request.node)
    assert caught.type is outcome
