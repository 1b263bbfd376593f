"""Shuffled reads from S3, and a server that fails for a while."""

import pickle
import threading
import time
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import fsspec.config
import numpy as np
import pytest

import rollreg as rr
from rollreg.sources.cache.entries import cache_entries
from rollreg.sources.ranged import fetch_ranges
from rollreg.sources.remote import signed_links
from rollreg.sources.remote.partial_copy import BLOCK
from rollreg.sources.remote.retries import requested_pause
from tests.helpers import python
from tests.sources.servers import S3, assert_no_byte_came_twice, serving

pytestmark = pytest.mark.slow

NOISE = np.random.default_rng(0).bytes(200 * BLOCK + 5)
APART = [10 * BLOCK + 7, 150 * BLOCK, 60 * BLOCK - 3, 100 * BLOCK]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(S3, tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.fixture
def file(server):
    signed_links._links.cache_clear()  # It remembers refusals for a while.
    return rr.locate(server.upload({"big": NOISE})) / "big"


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", (seen := []).append)
    return seen


def assert_reads(file, starts, size=100):
    expected = b"".join(NOISE[start : start + size] for start in starts)
    assert file.read_ranges(starts, size).tobytes() == expected


def by_link(request):
    return "X-Amz-Signature" in request.args


def test_only_the_ranges_are_fetched_all_at_once_and_only_once(server, file):
    all_are_waiting = threading.Barrier(len(APART), timeout=20)
    server.spoil = lambda file, span: all_are_waiting.wait() < 0
    for _ in range(2):
        assert_reads(file, APART)
    assert sorted(map(len, server.downloads["big"])) == [BLOCK] * 3 + [2 * BLOCK]
    assert sum(map(by_link, server.requests)) == len(APART)
    assert not file.is_on_disk


def test_after_an_epoch_on_threads_the_file_is_local(server, file):
    batches = np.random.default_rng(0).permutation(range(0, len(NOISE), 9999)).tolist()
    with ThreadPoolExecutor(4) as pool:
        starts = [min(start, len(NOISE) - 9999) for start in batches]
        list(pool.map(lambda at: assert_reads(file, starts[at::41], 9999), range(41)))
    assert_no_byte_came_twice(server)
    assert len(server.downloads["big"]) < len(starts) / 5
    assert file.is_on_disk
    server.reset()
    assert file.map() == NOISE
    assert not server.requests


def test_several_files_and_zips_are_fetched_together(server, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("member", NOISE)
    url = server.upload({"big": NOISE[::-1], "a.zip": (tmp_path / "a.zip").read_bytes()})
    root = rr.locate(url)
    big, member = root / "big", rr.locate(root / "a.zip") / "member"
    member.reader().close()
    both_are_waiting = threading.Barrier(2, timeout=20)
    server.spoil = lambda file, span: both_are_waiting.wait() < 0
    at = APART[1]
    fetch_ranges([(big, [at], 9), (member, [at], 9)])
    server.reset()
    assert member.read_ranges([at], 9).tobytes() == NOISE[at : at + 9]
    assert big.read_ranges([at], 9).tobytes() == NOISE[::-1][at : at + 9]
    assert not server.requests


def test_forked_workers_fetch_each_byte_once_between_them(server, file):
    code = """
import multiprocessing, sys, zlib, rollreg as rr
file = rr.locate(sys.argv[1])
file.read_ranges([0, 3_000_000], 1)
def checksum(first):
    return zlib.crc32(file.read_ranges(range(first, 6_000_000, 600_000), 50_000))
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(pool.map(checksum, [100_000] * 3) == [checksum(100_000)] * 3, checksum(100_000))
"""
    expected = b"".join(NOISE[at : at + 50_000] for at in range(100_000, 6_000_000, 600_000))
    assert python(code, file, timeout=120) == f"True {zlib.crc32(expected)}\n"
    assert_no_byte_came_twice(server)


def test_a_block_that_never_reached_the_disk_is_fetched_again(server, file, cache):
    assert_reads(file, APART)
    with next(cache.glob("*/*.blocks")).open("r+b") as blocks:
        blocks.seek(APART[1] + 50)
        blocks.write(bytes(10))
    assert file.local_path().read_bytes() == NOISE


def test_a_file_larger_than_the_cache_is_read_within_the_limit(server, file, monkeypatch):
    monkeypatch.setenv("ROLLREG_CACHE_LIMIT", "1MB")
    for starts in np.random.default_rng(0).integers(len(NOISE) - 100, size=(16, 4)):
        assert_reads(file, starts.tolist())
        assert sum(entry.size for entry in cache_entries()) <= 1.1e6


def test_a_file_that_changes_between_batches_is_never_mixed(server, file):
    assert_reads(file, APART[:2])
    server.put("big", NOISE[::-1])
    with pytest.raises(rr.FetchError, match="has changed on the server"):
        file.read_ranges(APART[2:], 100)
    with pytest.raises(rr.FetchError, match="has changed on the server"):
        pickle.loads(pickle.dumps(file)).reader().read(0, 5)
    assert rr.locate(str(file)).reader().read(0, 5) == NOISE[::-1][:5]


def test_a_store_that_refuses_links_is_read_without(server, file):
    refusals = [400] * 2
    server.spoil = lambda file, span: refusals and refusals.pop()
    assert_reads(file, APART[:2])
    server.reset()
    assert_reads(file, APART[2:])
    assert not any(map(by_link, server.requests))


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("starts", [APART[:1], APART], ids=["one", "many"])
def test_a_busy_server_is_asked_again_when_it_says(server, file, pauses, status, starts):
    refusals = [status] * (len(starts) + 1)
    server.spoil = lambda file, span: refusals and refusals.pop()
    server.refusal_headers = {"Retry-After": "30"}
    assert_reads(file, starts)
    assert pauses
    assert min(pauses) >= 30


@pytest.mark.parametrize(
    ("status", "error", "attempts"),
    [(410, rr.DataError, 1), (400, rr.FetchError, 1), (500, rr.FetchError, 7)],
)
def test_only_passing_failures_are_retried(server, file, pauses, status, error, attempts):
    server.spoil = lambda file, span: status
    with pytest.raises(error):
        file.read_bytes()
    assert len(pauses) == attempts - 1
    assert pauses == sorted(pauses)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"Retry-After": formatdate(1090, usegmt=True)}, 90),
        ({"Retry-After": "soon"}, 0),
        ({"RateLimit": '"api";r=0;t=55'}, 55),
        ({"RateLimit": '"api";r=400;t=55'}, 0),
    ],
)
def test_the_pause_that_an_answer_asks_for(monkeypatch, headers, seconds):
    monkeypatch.setattr(time, "time", lambda: 1000)
    assert requested_pause(headers) == seconds


@pytest.mark.parametrize("identity", ["profile", "anonymous"])
def test_links_carry_the_credentials_that_s3fs_found(server, file, tmp_path, monkeypatch, identity):
    (tmp_path / "keys").write_text("[lab]\naws_access_key_id = LABKEY\naws_secret_access_key = x")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    settings = {"profile": "lab"} if identity == "profile" else {"anon": True}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)  # What FSSPEC_S3_ANON and the like set.
    assert_reads(file, APART)
    ranged = [request for request in server.requests if request.range]
    assert not any("Authorization" in request.headers for request in ranged)
    keys = [request.args.get("X-Amz-Credential", "").partition("/")[0] for request in ranged]
    assert keys == ["LABKEY" if identity == "profile" else ""] * len(APART)
