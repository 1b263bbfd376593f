"""`gs://`, against a mock on loopback."""

import fsspec.config
import pytest

import rollreg as rr
from rollreg.sources.remote import google_storage
from rollreg.testing import assert_same
from tests.helpers import cli, contents, episodes, sample
from tests.sources.servers import GoogleStorage, assert_no_byte_came_twice, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(GoogleStorage, tmp_path_factory.mktemp("gcloud")) as running:
        yield running


@pytest.fixture(autouse=True)
def _away_from_google(monkeypatch):
    monkeypatch.setattr(google_storage, "_runs_at_google", lambda: False)


def test_a_public_dataset_opens_without_credentials_or_a_search_for_them(server, tmp_path):
    url = server.upload(contents(folder := sample("rlds", tmp_path / "data")))
    for name, split in rr.open_splits(folder).items():
        assert_same(episodes(rr.open(url, split=name)), episodes(split))
    assert_no_byte_came_twice(server)
    assert all("/storage/v1/" in request.path for request in server.requests)
    assert not any("Authorization" in request.headers for request in server.requests)
    assert "the server has no such" in cli("info", f"{url}/nothing", code=1).stderr


def test_a_replaced_file_and_a_wrong_range_are_refused(server):
    url = server.upload({"big": bytes(1 << 20)}) + "/big"
    old = rr.locate(url)
    assert old.reader().read(0, 2) == bytes(2)
    server.put("big", b"n" * (1 << 20))
    with pytest.raises(rr.FetchError, match="has changed on the server"):
        old.read_bytes()
    assert rr.locate(url).reader().read(0, 2) == b"nn"
    server.spoil = lambda file, span: "shift"
    with pytest.raises(rr.FetchError, match="sent another range"):
        rr.locate(url).reader().read(500_000, 2)


def test_a_refusal_says_how_to_log_in(server):
    file = rr.locate(server.upload({"file": b"private"})) / "file"
    server.spoil = lambda file, span: 403
    with pytest.raises(rr.FetchError, match="gcloud auth"):
        file.read_bytes()


@pytest.mark.parametrize("where", ["variable", "gcloud", "fsspec", "machine", None])
def test_credentials_are_left_to_gcsfs_where_there_may_be_some(monkeypatch, tmp_path, where):
    class Client(dict):
        _strip_protocol = str

    monkeypatch.setattr("gcsfs.core.GCSFileSystem", Client)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "key.json" * (where == "variable"))
    monkeypatch.setattr(google_storage, "_runs_at_google", lambda: where == "machine")
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "cloud"} if where == "fsspec" else {})
    if where == "gcloud":
        (tmp_path / "application_default_credentials.json").touch()
    assert google_storage.connect("gs://lab")[0] == ({} if where else {"token": "anon"})
