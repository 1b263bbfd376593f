"""Kills, full disks, power cuts and damage: no ended episode is lost, and none is seen in part."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

import rollreg as rr
from rollreg.recording import recorder as recorder_module
from tests.helpers import contents, flip_bit, truncate

LENGTH = 5


def record(recorder, number):
    for t in range(LENGTH):
        recorder.add({"obs": np.array([number, t]), "task": f"{number} {t}"})
    return recorder.end_episode({"obs": np.array([number, LENGTH])}, number=number)


def whole_episodes(folder):
    """The ids of the episodes, after checking every value of each."""
    data = rr.open(folder)
    for episode in data.episodes:
        number, steps = episode.meta["number"], episode.read()
        assert steps["obs"].tolist() == [[number, t] for t in range(LENGTH)]
        assert steps["next_obs"].tolist() == [[number, t + 1] for t in range(LENGTH)]
        assert steps["task"].tolist() == [f"{number} {t}" for t in range(LENGTH)]
    return [episode.id for episode in data.episodes]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(recorder_module, "_BLOCK_STEPS", 3)


@pytest.fixture
def segment(tmp_path):
    with rr.Recorder(tmp_path / "runs") as recorder:
        for number in range(3):
            record(recorder, number)
    return next(tmp_path.glob("runs/*/0"))


@pytest.mark.slow
@pytest.mark.parametrize("unsynced", ["kept", "lost", "zeroed"])
def test_a_crash_at_any_write_or_sync(tmp_path, monkeypatch, unsynced):
    """A kill keeps what was not synced. A power cut loses it, or leaves zeros in its place."""
    runs, ended, crashes, synced = tmp_path / "runs", [], [], {}
    fsync, pwrite, lock = os.fsync, os.pwrite, threading.Lock()

    def in_turn(function):
        """A crash sees one moment, so no other thread may rename a file meanwhile."""

        def call(*arguments):
            with lock:
                return function(*arguments)

        return call

    @in_turn
    def crash():
        files = {}
        for name, content in contents(runs).items():
            size = (
                len(content) if unsynced == "kept" else synced.get((runs / name).stat().st_ino, 0)
            )
            files[name] = content[:size].ljust(len(content) * (unsynced == "zeroed"), b"\0")
        crashes.append((files, list(ended)))

    def sync(descriptor):
        synced[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size
        fsync(descriptor)
        crash()

    def write_some(descriptor, data, offset):
        written = pwrite(descriptor, data[: max(len(data) // 2, 40)], offset)
        crash()
        return written

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        patch.setattr(Path, "replace", in_turn(Path.replace))
        patch.setattr(os, "pwrite", write_some)
        with rr.Recorder(runs) as recorder:
            ended.extend(record(recorder, number) for number in range(2))
            crash()
    assert len(crashes) > 30
    for number, (files, safe) in enumerate(crashes):
        if b'"obs"' in files.get("recording.json", b""):
            for name, content in files.items():
                (path := tmp_path / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            assert whole_episodes(tmp_path / str(number)) in (safe, ended[: len(safe) + 1])
    assert safe == ended


@pytest.mark.parametrize("call", ["pwrite", "fsync"])
def test_a_full_disk_is_raised_until_the_episode_is_discarded(tmp_path, monkeypatch, call):
    def failing(*arguments):
        if next(calls) >= allowed:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(*arguments)

    real = getattr(os, call)
    with rr.Recorder(tmp_path) as recorder:
        ended = [record(recorder, 0)]
        for allowed in range(5):  # noqa: B007
            calls = itertools.count()
            with monkeypatch.context() as patch:
                patch.setattr(os, call, failing)
                with pytest.raises(rr.OutputError, match="No space left"):
                    record(recorder, 1)
                recorder._session._thread.submit(int).result()
            with pytest.raises(rr.OutputError, match="discard_episode"):
                record(recorder, 2)
            recorder.discard_episode()
            ended.append(record(recorder, 3))
    assert set(ended) <= set(whole_episodes(tmp_path))


def test_closing_reports_a_failure_that_no_call_has(tmp_path, monkeypatch):
    recorder = rr.Recorder(tmp_path)
    recorder.add({"action": 0})
    monkeypatch.setattr(os, "pwrite", lambda *arguments: os.stat("/no/such/file"))
    with pytest.raises(rr.OutputError, match="cannot write the current episode"):
        recorder.close()


RECORD_FOREVER = """
import itertools, os, sys, rollreg as rr
from tests.recording.test_mishaps import record
for line in sys.stdin:
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        recorder = rr.Recorder(sys.argv[1])
        for number in itertools.count():
            os.write(1, f"{record(recorder, number)}\\n".encode())
    os.waitpid(child, 0)
    print("killed", flush=True)
"""


@pytest.mark.slow
def test_two_processes_record_and_are_killed_while_a_third_trains(tmp_path):
    command = [sys.executable, "-c", RECORD_FOREVER, tmp_path]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    ended = set()
    with ExitStack() as stack:
        parents = [stack.enter_context(subprocess.Popen(command, **options)) for _ in range(2)]
        for turn in range(4):
            with ExitStack() as killing:
                for parent in parents:
                    parent.stdin.write("start\n")
                    killing.callback(os.kill, int(parent.stdout.readline()), 9)
                ended |= {parent.stdout.readline().strip() for parent in parents}
                batches = rr.open(tmp_path).batches(16, shuffle=True, seed=turn)
                for batch in itertools.islice(batches, 5):
                    assert (batch["next_obs"] - batch["obs"] == [0, 1]).all()
            for parent in parents:
                ended |= {line.strip() for line in iter(parent.stdout.readline, "killed\n")}
    assert ended <= set(whole_episodes(tmp_path))
    assert rr.check(tmp_path, deep=True) == []


@pytest.mark.parametrize("file", ["0.values", "0.final.values", "1.values", "1.index"])
def test_episodes_that_a_copy_lacks_are_faults_and_the_others_stay(segment, file):
    runs = segment.parent.parent
    truncate(segment / file, 0.5)
    assert {fault.file for fault in rr.check(runs)} == {str(segment / file)}
    data = rr.open(runs, on_error="skip")
    assert (len(data.episodes), len(data.unread)) == (1, 2)
    assert data[:]["next_obs"][:, 1].tolist() == [1, 2, 3, 4, 5]


def test_a_damaged_line_costs_only_its_episode(segment):
    log = segment / "episodes.jsonl"
    flip_bit(log, log.stat().st_size // 2)
    assert "line 2 fails its CRC" in str(*rr.check(segment.parent.parent))
    data = rr.open(segment.parent.parent, on_error="skip")
    assert data[:]["next_obs"].tolist() == [[n, t + 1] for n in (0, 2) for t in range(LENGTH)]


@pytest.mark.slow
def test_no_flipped_bit_in_a_segment_goes_unnoticed(segment):
    runs, rng = segment.parent.parent, np.random.default_rng(0)
    for file in sorted(segment.iterdir()):
        for offset in [-1, *rng.integers(file.stat().st_size, size=8)]:
            flip_bit(file, offset)
            with suppress(rr.DataError):
                assert rr.check(runs, deep=True) or len(whole_episodes(runs)) == 3
            flip_bit(file, offset)


def test_a_recording_that_was_made_anew_is_not_read_by_the_old_index(segment):
    old = rr.open(segment.parent.parent)
    shutil.move(segment, segment.with_name("moved"))
    shutil.copytree(segment.with_name("moved"), segment)
    with pytest.raises(rr.DataError, match="changed after it was opened"):
        old[0]
