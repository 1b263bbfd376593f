"""Zips, S3 and the Hub."""

import functools
import gc
import pickle
import socket
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

import fsspec
import numpy as np
import pytest

import rollreg as rr
from rollreg.sources.cache.entries import clear_cache
from rollreg.sources.remote import download
from rollreg.sources.remote.hub import HubTree
from rollreg.sources.remote.tree import RemoteTree
from rollreg.testing import assert_same
from rollreg_hdf5.file import Hdf5File
from tests.helpers import cli, contents, episodes, python, sample
from tests.sources.servers import PAGE, S3, Hub, assert_no_byte_came_twice, serving

pytestmark = pytest.mark.slow

BLOCK = 1 << 16
NOISE = np.random.default_rng(0).bytes(40 * BLOCK + 5)


@pytest.fixture(scope="module", params=[S3, Hub], ids=["s3", "hf"])
def server(request, tmp_path_factory):
    with serving(request.param, tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    """These files are far smaller than the Hub's pieces, which `test_hub.py` is about."""
    monkeypatch.setattr(HubTree, "piece", RemoteTree.piece)


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """Gives a folder with a format's sample, the path to open within it, and its episodes."""

    @functools.cache
    def make(format):
        path = sample(format, folder := tmp_path_factory.mktemp("sample"))
        return folder, path.relative_to(folder).as_posix(), read_all(path, format)

    return make


def read_all(location, format):
    opened = rr.open_splits(location)
    splits = opened if isinstance(opened, dict) else {None: opened}
    assert {split.origin.format for split in splits.values()} == {format}
    return {name: episodes(split) for name, split in splits.items()}


def zipped(folder, archive, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(archive, "w", method) as file:
        for name, content in contents(folder).items():
            file.writestr(f"data/{name}", content)
    return archive


def npz_files(folder, files):
    folder.mkdir()
    for number in range(files):
        np.savez(folder / f"{number}.npz", x=np.frombuffer(NOISE, np.uint8, 3 * BLOCK, number))
    return contents(folder)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("format", rr.formats())
def test_every_format_opens_from_a_zip(samples, tmp_path, format, method):
    folder, inner, expected = samples(format)
    archive = zipped(folder, tmp_path / "all.zip", method)
    assert_same(read_all(archive / "data" / inner, format), expected)
    if inner == ".":
        assert_same(list(read_all(archive, format).values()), list(expected.values()))


@pytest.mark.parametrize("format", rr.formats())
def test_every_format_opens_from_a_server_and_is_fetched_once(server, samples, format):
    folder, inner, expected = samples(format)
    url = server.upload(contents(folder) | {"unrelated.bin": NOISE}) + f"/{inner}".removesuffix(
        "/."
    )
    for _ in range(2):
        assert_same(read_all(url, format), expected)
        assert_no_byte_came_twice(server)
    assert "unrelated.bin" not in server.downloads


@pytest.mark.parametrize("server", [Hub], ids=["hf"], indirect=True)
@pytest.mark.parametrize("format", rr.formats())
def test_no_format_takes_a_failed_download_for_bad_data(server, samples, format):
    folder, inner, _ = samples(format)
    url = server.upload(contents(folder)) + f"/{inner}".removesuffix("/.")
    granted = []
    server.spoil = lambda file, span: None if granted and granted.pop() else 403
    for attempt in range(100):  # Each attempt gets further, since it finds more in the cache.
        try:
            read_all(url, format)
            break
        except rr.FetchError as error:
            if "403" not in str(error):
                raise
            granted[:] = [True] * (1 + attempt**2 // 4)
    assert 0 < attempt < 99


def test_nothing_is_asked_below_a_folder_that_a_listing_lacks(server):
    folder = rr.locate(server.upload({"here/deep/file.txt": b"text"}))
    assert [entry.name for entry in folder.iterdir()] == ["here"]
    server.reset()
    assert not (folder / "elsewhere/deep/file.txt").exists()
    assert server.requests == []
    assert (folder / "here/deep/file.txt").read_bytes() == b"text"


def test_only_the_files_of_the_fields_that_are_read_are_fetched(server, tmp_path):
    wide = np.frombuffer(NOISE, np.uint8, 40 * BLOCK).reshape(40, -1)
    dataset = rr.from_episodes([{"wide": wide, "narrow": np.arange(40)}])
    rr.convert({"train": dataset, "val": dataset}, tmp_path / "store", "packed")
    remote = rr.open(server.upload(contents(tmp_path / "store")), split="val")
    assert remote.select("narrow")[:]["narrow"].tolist() == list(range(40))
    assert all(name.startswith("val/") for name in server.downloads)
    assert sum(len(span) for spans in server.downloads.values() for span in spans) < 2 * BLOCK


def test_a_remote_zip_is_fetched_only_where_it_is_read(server, tmp_path):
    npz_files(tmp_path / "data", 12)
    archive = zipped(tmp_path / "data", tmp_path / "all.zip", zipfile.ZIP_STORED)
    url = server.upload({"all.zip": archive.read_bytes()}) + "/all.zip"
    assert rr.locate(f"{url}/data/7.npz").read_bytes() == (tmp_path / "data/7.npz").read_bytes()
    assert sum(map(len, server.downloads["all.zip"])) < archive.stat().st_size / 4
    assert_same(episodes(rr.open(url)), episodes(rr.open(tmp_path / "data")))
    assert_no_byte_came_twice(server)


def test_a_paged_listing_is_read_to_its_end(server):
    names = [f"{number}.txt" for number in range(3 * PAGE + 1)] + ["a b::c%20#é+.txt"]
    folder = rr.locate(server.upload({f"in/{name}": name.encode() for name in names}))
    assert [file.read_text() for file in folder.glob("**/*.txt")] == names
    assert sum(bool({"cursor", "continuation-token"} & {*r.args}) for r in server.requests) >= 3


def test_an_empty_file(server):
    file = rr.locate(server.upload({"empty": b""})) / "empty"
    assert file.read_bytes() == file.local_path().read_bytes() == b""


def test_reading_in_order_takes_few_requests(server):
    with (rr.locate(server.upload({"big": NOISE})) / "big").open("rb") as file:
        assert b"".join(iter(lambda: file.read(10_000), b"")) == NOISE
    assert len(server.downloads["big"]) <= 7
    assert_no_byte_came_twice(server)


def test_threads_fetch_each_byte_once(server):
    file = rr.locate(server.upload({"big": NOISE})) / "big"
    offsets = np.random.default_rng(0).integers(39 * BLOCK, size=64).tolist()
    with ThreadPoolExecutor(8) as pool:
        pieces = list(pool.map(lambda offset: file.reader().read(offset, BLOCK), offsets))
    assert pieces == [NOISE[offset : offset + BLOCK] for offset in offsets]
    assert file.local_path().read_bytes() == NOISE
    assert_no_byte_came_twice(server)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_other_processes_share_the_downloads(server, tmp_path):
    url = server.upload(npz_files(tmp_path / "data", 3))
    expected = episodes(rr.open(tmp_path / "data"))
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        assert_same(list(pool.map(episodes, [rr.open(url)] * 2)), [expected] * 2)
    assert_no_byte_came_twice(server)


def test_a_forked_worker_can_fetch(server, tmp_path):
    # In a new process, since a child of this one would inherit the server's threads and locks.
    code = """
import multiprocessing, sys, rollreg as rr
dataset = rr.open(sys.argv[1])
def total(number):
    return int(dataset.episodes[number]["x"].sum())
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(total, range(3)))
"""
    found = python(code, server.upload(npz_files(tmp_path / "data", 3)), timeout=120)
    assert found == f"{[int(e['x'].sum()) for e in rr.open(tmp_path / 'data').episodes]}\n"


def test_progress_is_shown_for_a_large_file(server, monkeypatch):
    seen = []

    @contextmanager
    def bar(label, total, show):
        yield lambda amount: seen.append((label, amount, total, show))

    monkeypatch.setattr(download, "progress_bar", bar)
    monkeypatch.setattr(HubTree, "largest_request", 32 * BLOCK)
    monkeypatch.setattr(RemoteTree, "largest_request", 32 * BLOCK)
    (rr.locate(server.upload({"big": NOISE})) / "big").local_path()
    amounts = [32 * BLOCK, 8 * BLOCK + 5]
    assert seen == [("Downloading big", amount, len(NOISE), None) for amount in amounts]


def test_a_connection_that_drops_once_is_made_again(server, no_pauses):
    file = rr.locate(server.upload({"big": NOISE})) / "big"
    drops = ["drop"]
    server.spoil = lambda file, span: drops and drops.pop()
    assert file.read_bytes() == NOISE
    assert not drops


def test_an_interrupted_download_is_not_taken_for_whole_and_resumes(server, no_pauses, monkeypatch):
    monkeypatch.setattr(HubTree, "largest_request", 8 * BLOCK)
    monkeypatch.setattr(RemoteTree, "largest_request", 8 * BLOCK)
    url = server.upload({"big": NOISE}) + "/big"
    server.spoil = lambda file, span: span.start >= 16 * BLOCK and "drop"
    for read in (rr.Source.local_path, rr.Source.read_bytes, rr.Source.map):
        with pytest.raises(rr.FetchError, match=f"{url} cannot be fetched .* Try again"):
            read(rr.locate(url))
    server.spoil = lambda file, span: None
    assert rr.locate(url).local_path().read_bytes() == NOISE
    assert_no_byte_came_twice(server)


def test_a_bad_connection_is_not_taken_for_bad_episodes(server, no_pauses, tmp_path):
    url = server.upload(npz_files(tmp_path / "data", 4))
    server.spoil = lambda file, span: file == "2.npz" and BLOCK in span and "drop"
    command = ["convert", url, tmp_path / "out", "--to=packed", "--on-error=skip"]
    assert "2.npz cannot be fetched" in cli(*command, code=1).stderr
    assert not (tmp_path / "out").exists()
    server.spoil = lambda file, span: None
    cli(*command)
    assert_same(episodes(rr.open(tmp_path / "out")), episodes(rr.open(tmp_path / "data")))


def test_a_sniff_that_cannot_fetch_lets_no_other_format_win(server, no_pauses, tmp_path):
    url = server.upload(npz_files(tmp_path / "data", 1) | {"lab.txt": b"ours"})
    registry = rr.Registry()
    registry.register(rr.Format("lab", "", 1, sniff=lambda s: (s / "lab.txt").read_text(), open=id))
    server.spoil = lambda file, span: file == "lab.txt" and "drop"
    with pytest.raises(rr.FetchError):
        registry.open(url)


def test_a_place_that_the_server_lacks(server):
    url = server.upload({"file": b"1"})
    for wrong in (f"{url}/nothing", f"{url}/no/thing.zip", f"{url}-not", url.replace("lab", "lob")):
        assert f"{wrong}: the server has no such" in cli("info", wrong, code=1).stderr
    assert not (rr.locate(url) / "file/below").exists()
    assert "It holds file." in cli("info", url, code=1).stderr


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [(404, rr.DataError, "big: missing"), (403, rr.FetchError, "FSSPEC_S3_ANON|hf auth login")],
)
def test_a_file_that_is_listed_but_not_served(server, status, error, message):
    file = rr.locate(server.upload({"big": NOISE})) / "big"
    asked = []
    server.spoil = lambda file, span: asked.append(file) or status
    with pytest.raises(error, match=message):
        file.read_bytes()
    assert asked == ["big"]


def test_a_file_that_changes_is_fetched_again_and_never_mixed(server):
    url = server.upload({"big": NOISE}) + "/big"
    old = rr.locate(url)
    assert old.reader().read(0, 10) == NOISE[:10]
    server.put("big", NOISE[::-1])
    if isinstance(server, Hub):  # It stays at its commit, in other processes too.
        assert pickle.loads(pickle.dumps(old)).read_bytes() == NOISE
    else:
        with pytest.raises(rr.FetchError, match="has changed on the server"):
            old.read_bytes()
    assert rr.locate(url).read_bytes() == NOISE[::-1]


@pytest.mark.parametrize("starts", [[BLOCK], [BLOCK, 30 * BLOCK]])
def test_another_range_than_was_asked_for_is_refused(server, starts):
    file = rr.locate(server.upload({"big": NOISE})) / "big"
    server.spoil = lambda file, span: "shift"
    with pytest.raises(rr.FetchError, match="sent another range"):
        file.read_ranges(starts, 9)


def test_a_cleared_cache_is_filled_again(server):
    with (rr.locate(server.upload({"big": NOISE})) / "big").reader() as file:
        start = file.map(0, 10)
        assert clear_cache()
        assert (start, file.read(0, len(NOISE))) == (NOISE[:10], NOISE)


def test_a_named_url_is_not_visited_until_it_is_opened(server, tmp_path):
    archive = zipped(sample("pong", tmp_path / "pong"), tmp_path / "all.zip")
    url = server.upload({"all.zip": archive.read_bytes()})
    registry = rr.Registry()
    cli("datasets", "add", "one", f"{url}/all.zip")
    registry.register_dataset("two", f"{url}/all.zip")
    assert list(registry.datasets()) == ["one", "two"]
    assert not server.requests
    assert len(registry.open("one")) == len(registry.open("two")) == len(rr.open(tmp_path / "pong"))


@pytest.mark.parametrize("server", [S3], ids=["s3"], indirect=True)
def test_the_advice_for_a_public_bucket_works(server, monkeypatch):
    code = """
import sys, rollreg as rr
try:
    print(rr.locate(sys.argv[1]).read_text())
except rr.FetchError as error:
    print(error)
"""
    url = server.upload({"file": b"open to all"}) + "/file"
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "FSSPEC_S3_ANON=true" in python(code, url)
    monkeypatch.setenv("FSSPEC_S3_ANON", "true")
    assert python(code, url) == "open to all\n"


@pytest.mark.parametrize("server", [Hub], ids=["hf"], indirect=True)
def test_the_hubs_revisions_and_plain_links(server, tmp_path):
    npz_files(tmp_path / "data", 2)
    url = server.upload({"all.zip": zipped(tmp_path / "data", tmp_path / "all.zip").read_bytes()})
    link = f"{server.address}/datasets/lab/{server.place}/resolve/main/all.zip"
    for location in (link, f"{url}@main/all.zip"):
        assert_same(episodes(rr.open(location)), episodes(rr.open(tmp_path / "data")))
    assert "has no such" in cli("info", f"{url}@v9", code=1).stderr
    assert "OWNER/NAME" in cli("info", "hf://datasets/lab", code=2).stderr


@pytest.mark.parametrize(
    "path",
    [
        "lab/pushing",
        "datasets/lab/pushing",
        "s3:/lab/data",
        "hf:datasets/x",
        "x/s3://lab",
        "a::s3://b",
    ],
)
def test_a_mistyped_path_never_goes_to_the_network(path, tmp_path, monkeypatch):
    calls = []

    def refuse(*arguments, **options):
        calls.append(arguments)
        raise OSError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    with pytest.raises(FileNotFoundError, match=str(tmp_path)):
        rr.open(path)
    assert not calls


def test_an_unknown_scheme_and_a_file_url(tmp_path):
    assert "hf://, s3:// or a path" in cli("info", "s4://lab/data", code=2).stderr
    assert rr.locate((tmp_path / "a b").as_uri()) == rr.locate(tmp_path / "a b")


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_store_without_conditional_reads_is_checked_afterwards(tmp_path, is_listed):
    memory, name = fsspec.filesystem("memory"), f"/{tmp_path.name}/big"
    memory.pipe(name, NOISE)
    folder = rr.locate(f"memory://{tmp_path.name}")
    file = next(folder.iterdir()) if is_listed else folder / "big"
    assert file.reader().read(0, 9) == NOISE[:9]
    memory.pipe(name, NOISE[::-1])
    with pytest.raises(rr.FetchError, match="has changed on the server"):
        file.read_bytes()


@pytest.mark.parametrize("server", [Hub], ids=["hf"], indirect=True)
def test_no_thread_collects_garbage_while_h5py_waits_for_a_server(server, samples):
    """A thread that freed an h5py object would wait for the lock that the reader holds."""
    folder, inner, _ = samples("robomimic")
    file = Hdf5File(rr.locate(server.upload(contents(folder)) + f"/{inner}"))
    with file.opened() as root:
        assert ("data" in root, gc.isenabled()) == (True, False)
    assert gc.isenabled()
