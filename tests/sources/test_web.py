"""Plain web servers: credentials, files that are replaced, and servers without ranges."""

import multiprocessing
import pickle
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rollreg as rr
from rollreg.formats import catalogue
from rollreg.sources.credentials import without_credentials
from rollreg.support.tasks import Shared, map_tasks
from tests.damage import zip_bytes
from tests.helpers import cli, contents, sample
from tests.sources.servers import Web, serving

pytestmark = pytest.mark.slow
NOISE = np.random.default_rng(0).bytes(1 << 20)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(Web, tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", (seen := []).append)
    return seen


@pytest.fixture
def private(server, tmp_path):
    """The URL of a zipped store, which needs a password and a signed query."""
    url = server.upload({"all.zip": zip_bytes(contents(sample("packed", tmp_path / "store")))})
    server.demands = "hush/word", b"X-Amz-Signature=hush%2F1"
    return url.replace("//", "//me:hush%2Fword@") + "/all.zip?X-Amz-Signature=hush%2F1"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("http://me:pw@host:80/a?sig=x", "http://host:80/a"),
        ("https://token@host/a@b", "https://host/a@b"),
        ("https://me:p/w#@host/a", "https://host/a"),
        ("ftp://me:p@w@host/a?b", "ftp://host/a?b"),
        ("url='http://h/a?sig=x', then https://h/b?k=y.", "url='http://h/a', then https://h/b."),
        ("http://host:80/a@b", None),
        ("http://[::1]:80/a@b", None),
        ("sftp://me@host/a", None),
        ("hf://datasets/lab/set@v2/a:b@c", None),
        ("/data/what?/a@b", None),
    ],
)
def test_what_is_shown_of_a_location(text, shown):
    assert without_credentials(text) == (shown or text)


def test_credentials_are_sent_but_never_shown_or_written(private, tmp_path, cache):
    data, registry = rr.open(private), rr.Registry()
    assert len(data) == len(rr.open(tmp_path / "store"))
    registry.register_dataset("ours", private)
    assert len(registry.open("ours")) == len(pickle.loads(pickle.dumps(data))[:]["action"])
    shown = [repr(data), repr(data.origin), repr(dict(registry.datasets())), cli("cache").output]
    shown += [cli("info", private).output, cli("info", private, "--json").output]
    shown += [cli("convert", private, tmp_path / "out", "--to=packed").output]
    assert "hush" not in "".join(shown)
    assert b"hush" not in b"".join(
        [*contents(cache).values(), *contents(tmp_path / "out").values()]
    )


@pytest.mark.parametrize("slip", [("all.zip", "none.zip"), ("me:hush", "me:hushed"), ("p:", "q:")])
def test_no_error_shows_credentials(private, slip):
    url = private.replace(*slip)
    for location in (url, Path(private)):
        with pytest.raises(rr.RollregError) as caught:
            rr.open(location)
        assert "hush" not in "".join(traceback.format_exception(caught.value))


def size_of(file, item):
    return len(file.read_bytes())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_get_credentials_that_the_saved_job_lacks(private, tmp_path):
    shared = Shared(file := rr.locate(private) / "packed.json", tmp_path / "job")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(map_tasks(size_of, shared, [0], pool)) == [file.size]
    assert b"hush" not in (tmp_path / "job").read_bytes()


def test_a_catalogue_refuses_credentials(private):
    for url in (private, private.replace("me:hush%2Fword@", ""), private.partition("?")[0]):
        assert "cannot hold a password" in cli("datasets", "add", "ours", url, code=2).stderr
    cli("datasets", "add", "public", "http://127.0.0.1/all.zip?download=true")
    with catalogue.user_catalogue().open("a") as file:
        file.write(f'[datasets.old]\nsource = "{private}"\n')
    shown = cli("info", "old", code=2).output + cli("datasets").output
    assert "holds a password" in shown
    assert "hush" not in shown + cli("datasets", "--json").output
    cli("datasets", "remove", "old")


def test_only_its_user_can_read_the_cache(private, cache):
    rr.open(private)[:]
    (rr.locate(private) / "packed.json").local_path()
    assert [path for path in (cache, *cache.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_files_that_differ_only_in_their_query_stay_apart(server):
    url = server.upload({"file1": NOISE, "file2": NOISE[::-1]})
    server.validator = "Last-Modified"
    for signature in "ab":
        assert rr.locate(f"{url}/file?id=1&sig={signature}").read_bytes() == NOISE
        assert rr.locate(f"{url}/file?id=2&sig={signature}").read_bytes() == NOISE[::-1]
    assert len(server.downloads["file"]) == 2


@pytest.mark.parametrize("obeys", [True, False])
@pytest.mark.parametrize("validator", ["ETag", "weak", "Last-Modified"])
def test_a_replaced_file_is_never_mixed(server, pauses, validator, obeys):
    url = server.upload({"big": NOISE}) + "/big"
    server.validator, server.obeys = validator, obeys
    old = rr.locate(url)
    assert old.reader().read(0, 9) == NOISE[:9]
    server.put("big", NOISE[::-1])
    with pytest.raises(rr.FetchError, match="has changed on the server"):
        old.read_bytes()
    assert ("If-Match" in server.requests[-1].headers) == (validator == "ETag")
    assert rr.locate(url).read_bytes() == NOISE[::-1]
    assert not pauses


def test_a_file_without_a_version_is_fetched_whole_for_each_opening(server):
    url = server.upload({"big": NOISE}) + "/big"
    server.validator = None
    old = rr.locate(url)
    assert old.reader().read(0, 9) == NOISE[:9]
    server.put("big", NOISE[::-1])
    assert (rr.locate(url).read_bytes(), old.read_bytes()) == (NOISE[::-1], NOISE)


def test_another_range_than_was_asked_for_is_refused(server):
    file = rr.locate(server.upload({"big": NOISE})) / "big"
    server.spoil = lambda file, span: "shift"
    with pytest.raises(rr.FetchError, match="sent another range"):
        file.reader().read(100_000, 9)
    server.spoil = lambda file, span: None
    assert file.read_bytes() == NOISE


def test_a_server_without_ranges_sends_the_file_once(server, pauses):
    url = server.upload({"all.zip": zip_bytes({"a": NOISE, "b": NOISE[::-1]}), "empty": b""})
    server.has_ranges = False
    archive = rr.locate(f"{url}/all.zip")
    assert (archive / "b").read_bytes() + (archive / "a").read_bytes() == NOISE[::-1] + NOISE
    assert len(server.downloads["all.zip"]) == 2  # The first request only probes for ranges.
    assert rr.locate(f"{url}/empty").read_bytes() == b""
    assert not pauses


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_broken_download_goes_on(server, has_ranges):
    file, drops = rr.locate(server.upload({"big": NOISE})) / "big", ["drop"]
    server.has_ranges = has_ranges
    assert file.exists()
    server.spoil = lambda file, span: drops and drops.pop()
    assert file.read_bytes() == NOISE
    assert not drops
