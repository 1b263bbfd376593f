import errno
import gzip
import json
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

import rollreg as rr
from rollreg.codecs import cached_file, gunzipped
from rollreg.sources.cache.entries import cache_entries, cache_folder, clear_cache
from rollreg.support.locks import locked
from tests.helpers import ROOT, cli, contents, python, sample

SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file.gz").write_bytes(gzip.compress(b"content", 0))
    return rr.locate(tmp_path / "data/file.gz")


def slowly(draft):
    with draft.open("wb", buffering=0) as file:
        for _ in range(5):
            file.write(b"piece")
            time.sleep(0.002)


def fetch_on_threads(source, log, barrier):
    def fetch(number):
        def build(draft):
            with log.open("a") as file:
                file.write(f"{number % 8}\n")
            slowly(draft)

        return cached_file(source, str(number % 8), build).read_bytes()

    barrier.wait()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fetch, range(32))) == {b"piece" * 5}


def die_while_building(source):
    def build(draft):
        draft.write_bytes(b"half")
        os.kill(os.getpid(), signal.SIGKILL)

    cached_file(source, "test", build)


def hold_one_and_want_the_other(held, wanted, barrier):
    def want():
        with locked(wanted, wait=True):
            pass

    with ThreadPoolExecutor(1) as pool:
        with locked(held, wait=True):
            barrier.wait()
            waiting = pool.submit(want)
            time.sleep(0.2)
            barrier.wait()
        waiting.result()


def clear_until(stop):
    while not stop.exists():
        clear_cache()
        stop.with_name("started").touch()


def exit_codes(function, *argument_lists):
    processes = [SPAWN.Process(target=function, args=arguments) for arguments in argument_lists]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@pytest.mark.slow
def test_each_file_is_made_once_among_threads_and_processes(source, tmp_path):
    arguments = source, tmp_path / "log", SPAWN.Barrier(3)
    assert exit_codes(fetch_on_threads, *[arguments] * 3) == [0, 0, 0]
    assert sorted((tmp_path / "log").read_text().split()) == list("01234567")


@pytest.mark.slow
def test_threads_of_two_processes_may_wait_for_each_other(tmp_path):
    a, b, barrier = tmp_path / "a", tmp_path / "b", SPAWN.Barrier(2)
    assert exit_codes(hold_one_and_want_the_other, (a, b, barrier), (b, a, barrier)) == [0, 0]


def test_a_killed_maker_neither_blocks_nor_leaves_half_a_file(source, cache):
    assert exit_codes(die_while_building, [source]) == [-signal.SIGKILL]
    assert [entry.purpose for entry in cache_entries()] == ["test"]
    assert cached_file(source, "test", slowly).read_bytes() == b"piece" * 5
    assert b"half" not in contents(cache).values()


@pytest.mark.slow
def test_clearing_never_breaks_a_file_that_is_being_made(source, tmp_path):
    def build(draft):
        slowly(draft)
        made.append(draft.read_bytes())

    made = []
    with ProcessPoolExecutor(1, SPAWN) as pool:
        clearing = pool.submit(clear_until, tmp_path / "stop")
        try:
            while len(made) < 30 or not (tmp_path / "started").exists():
                assert not clearing.done(), clearing.result()
                cached_file(source, "test", build)
        finally:
            (tmp_path / "stop").touch()
        clearing.result()
    assert set(made) == {b"piece" * 5}


def test_a_change_is_noticed_even_with_the_same_size_and_time(source, cache):
    path = Path(source)
    assert gunzipped(source).read_bytes() == b"content"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(gzip.compress(b"changed", 0))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert gunzipped(source).read_bytes() == b"changed"
    assert b"content" not in contents(cache).values()


def test_a_full_disk_is_explained_and_leaves_nothing(source, cache):
    def build(draft):
        draft.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(rr.OutputError, match=r"No space left.*rollreg cache clear"):
        cached_file(source, "test", build)
    assert b"half" not in contents(cache).values()


def test_it_is_listed_and_cleared_while_in_use(tmp_path, cache):
    before = contents(replay := sample("dqn-replay", tmp_path / "replay"))
    dataset = rr.open(replay)
    frames = dataset[:]["observation"]
    (cache / "mine.txt").write_text("not the cache's")
    entries = json.loads(cli("cache", "--json").stdout)["entries"]
    assert {entry["source"] for entry in entries} == {str(file) for file in replay.iterdir()}
    assert sum(entry["size"] for entry in entries) >= frames.nbytes
    assert "observation_ckpt.0.gz" in cli("cache", "list").stdout
    assert f"Removed {len(entries)} entries" in cli("cache", "clear").stdout
    assert [path.name for path in cache.iterdir()] == ["mine.txt"]
    assert (dataset[:]["observation"] == frames).all()
    assert (rr.open(replay)[:]["observation"] == frames).all()
    assert contents(replay) == before


def test_in_a_shared_folder_each_user_has_a_private_cache(source, cache, monkeypatch):
    cache.mkdir()
    stat = Path.stat

    def owned_by_another(path, **options):
        found = list(stat(path, **options))
        return os.stat_result([*found[:4], found[4] + (path == cache), *found[5:]])

    monkeypatch.setattr(Path, "stat", owned_by_another)
    assert (private := cache_folder()).parent == cache
    assert private.stat().st_mode & 0o777 == 0o700


def test_a_fallback_that_someone_else_made_is_not_used(source, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLREG_CACHE", f"{source}/below a file")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(rr.OutputError, match="set ROLLREG_CACHE"):
        gunzipped(source)


_WITHOUT_WRITE_ACCESS = """
import ctypes, os, sys
root = sys.argv[1]
if os.getuid() == 0:  # Give up all capabilities, so that modes bind root too.
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522), bytes(24)) == 0
assert not os.access(os.environ["HOME"], os.W_OK)
import rollreg as rr
assert rr.__file__.startswith(root)
data = rr.open(f"{root}/replay").select("observation")
print(data.take([5, 1, 3])["observation"].sum(), rr.convert(data, sys.argv[2], "packed").written)
try:
    rr.convert(data, f"{root}/out", "packed")
except rr.OutputError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_read_only_home_package_and_source(tmp_path):
    root, unset = tmp_path / "read-only", ("ROLLREG_", "XDG_", "NUMBA_")
    shutil.copytree(
        ROOT / "rollreg", root / "rollreg", ignore=shutil.ignore_patterns("__pycache__")
    )
    expected = rr.open(sample("dqn-replay", root / "replay")).take([5, 1, 3])["observation"].sum()
    before = contents(root)
    env = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    env |= {"HOME": str(root), "TMPDIR": str(tmp_path)}
    folders = [root, *(path for path in root.rglob("*") if path.is_dir())]
    try:
        for folder in folders:
            folder.chmod(0o555)
        output = python(_WITHOUT_WRITE_ACCESS, root, tmp_path / "out", cwd=root, env=env)
    finally:
        for folder in folders:
            folder.chmod(0o755)
    assert output.startswith(f"{expected} 10\n")
    assert "not a writable folder" in output
    assert contents(root) == before
