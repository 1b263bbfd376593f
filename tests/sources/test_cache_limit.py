"""Which entries leave the cache when it is full."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import rollreg as rr
from rollreg.codecs import cached_file
from rollreg.sources.cache.entries import cache_entries
from rollreg.sources.cache.eviction import cache_limit, reserve
from tests.helpers import sample

SIZE = 300_000


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Gives a function that asks for the entry of some name, in a cache with room for three."""
    monkeypatch.setenv("ROLLREG_CACHE_LIMIT", "1.1MB")
    (tmp_path / "source").touch()

    def make(name):
        for entry in cache_entries():  # The file system's clock may not tell quick uses apart.
            os.utime(entry.folder, ns=(0, entry.folder.stat().st_mtime_ns - 10**9))
        source = rr.locate(tmp_path / "source")
        return cached_file(source, name, lambda draft: draft.write_bytes(name.encode() * SIZE))

    return make


def kept():
    return "".join(sorted(entry.purpose for entry in cache_entries()))


def test_the_least_recently_used_goes_first(make):
    for name in "abcad":
        make(name)
    assert kept() == "acd"


@pytest.mark.parametrize(
    "use",
    [lambda path: path, rr.locate, lambda path: rr.locate(str(path)).map()],
    ids=["path", "source", "map"],
)
def test_an_entry_stays_while_it_is_in_use(make, use):
    in_use = use(make("a"))
    for name in "bcde":
        make(name)
    assert kept() == "ade"
    del in_use
    make("f")
    assert kept() == "def"


def test_an_entry_stays_while_another_process_has_it_mapped(make):
    code = "import sys, rollreg as rr; m = rr.locate(sys.argv[1]).map(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, str(make("a"))], **pipes) as other:
        other.stdout.readline()
        for name in "bcde":
            make(name)
        assert kept() == "ade"
        other.kill()
    make("f")
    assert kept() == "def"


def test_a_reservation_evicts_only_what_has_long_been_idle(make, cache):
    for name in "abc":
        make(name)
    assert not reserve(cache, SIZE)
    assert kept() == "abc"
    for entry in cache_entries():
        if entry.purpose != "c":
            os.utime(entry.folder, (0, 0))
    assert reserve(cache, SIZE)
    assert len(kept()) == 2


def test_a_dataset_larger_than_the_limit_reads(tmp_path, monkeypatch):
    replay = sample("dqn-replay", tmp_path / "replay")
    expected = rr.open(replay)[:]
    monkeypatch.setenv("ROLLREG_CACHE", str(tmp_path / "small"))
    monkeypatch.setenv("ROLLREG_CACHE_LIMIT", "1kB")
    found = rr.open(replay)[:]
    assert all((found[name] == expected[name]).all() for name in expected)


@pytest.mark.parametrize(
    ("text", "size"),
    [("50GB", 50e9), ("1.5 tb", 1.5e12), ("2GiB", 2 << 30), ("8M", 8e6), ("70", 70)],
)
def test_the_limit_as_people_write_it(tmp_path, monkeypatch, text, size):
    monkeypatch.setenv("ROLLREG_CACHE_LIMIT", text)
    assert cache_limit(tmp_path) == size


def test_by_default_it_leaves_half_of_its_room_free(make, monkeypatch):
    def disk_usage(path):
        return SimpleNamespace(free=2_200_000 - sum(entry.size for entry in cache_entries()))

    monkeypatch.delenv("ROLLREG_CACHE_LIMIT")
    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    for name in "abcdefgh":
        make(name)
    assert kept() in ("gh", "fgh")


def test_a_limit_that_is_no_size(make, monkeypatch):
    monkeypatch.setenv("ROLLREG_CACHE_LIMIT", "plenty")
    with pytest.raises(rr.UsageError, match="ROLLREG_CACHE_LIMIT is 'plenty'"):
        make("a")


def test_a_cache_that_was_deleted_by_hand_is_made_again(make, cache, tmp_path, monkeypatch):
    monkeypatch.delenv("ROLLREG_CACHE_LIMIT")
    path = make("a")
    shutil.rmtree(cache)
    assert cached_file(rr.locate(tmp_path / "source"), "a", lambda draft: draft.touch()) == path
