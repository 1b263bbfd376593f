"""Whenever a conversion is stopped, nothing is lost, and running it again finishes it."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest

import rollreg as rr
from tests.conversion import mishaps
from tests.conversion.cases import (
    EPISODES,
    FOLDER,
    PARTS,
    SINGLE_FILE,
    TARGETS,
    each_target,
    finished_parts,
    names,
    write_source,
)
from tests.helpers import contents

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def warm():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


class Trials:
    """Disturbed runs of one conversion, each in a folder of its own."""

    def __init__(self, warm, target, root, *flags):
        self.warm, self.target, self.root, self.flags = warm, target, root, flags
        self.source, self.overwrite = write_source(root / "source"), "--overwrite" in flags
        self.clean = target.clean_run(self.source, root / "clean")
        self.before = {}
        if self.overwrite:
            earlier = write_source(root / "earlier", seed=1, count=3)
            self.before = target.clean_run(earlier, root / "before")
        warm(mishaps.warm_up, [*target.command(self.source, root / "warm"), *flags])
        code, output, self.events = self.disturbed(mishaps.nothing, 0)[1]
        assert code == 0, output

    def moments(self, count):
        return random.Random(0).sample(range(self.events), count)

    def disturbed(self, mishap, moment):
        place = self.root / f"{mishap.__name__}-{moment}"
        shutil.copytree(self.root / "before", place) if self.overwrite else place.mkdir()
        command = [*self.target.command(self.source, place), *self.flags]
        return place, self.warm(mishaps.run, command, mishap, moment)

    def finish(self, place):
        """Check what a stopped run left, and run it again. Return the episodes that were kept."""
        visible = {k: v for k, v in contents(place).items() if not k.startswith(".")}
        published = visible == self.clean
        if not published and visible != self.before:  # It was stopped between two renames.
            assert not visible
            old = contents(place / f".{self.target.name}.rollreg/old")
            assert {f"{self.target.name}/{k}": v for k, v in old.items()} == self.before
        kept = EPISODES if published else finished_parts(place) * EPISODES // PARTS
        report = self.target.convert(self.source, place, overwrite=self.overwrite and not published)
        assert (report.resumed, report.written) == (kept, EPISODES - kept)
        assert contents(place) == self.clean
        assert names(place) == [self.target.name]
        return kept


@each_target
def test_sigkill_at_50_points(warm, target, tmp_path):
    trials, kept = Trials(warm, target, tmp_path, "--workers=1"), set()
    for moment in trials.moments(50):
        place, outcome = trials.disturbed(mishaps.kill, moment)
        assert outcome.code == -signal.SIGKILL
        kept.add(trials.finish(place))
    assert {0, EPISODES} < kept


@pytest.mark.parametrize("target", [FOLDER, SINGLE_FILE], ids=["folder", "file"])
def test_sigkill_at_every_step_of_replacing_output(warm, target, tmp_path):
    trials, kept = Trials(warm, target, tmp_path, "--workers=0", "--overwrite"), EPISODES
    for moment in reversed(range(trials.events)):
        place, outcome = trials.disturbed(mishaps.kill, moment)
        assert outcome.code == -signal.SIGKILL
        if (kept := trials.finish(place)) < EPISODES:
            break
    assert kept == EPISODES - EPISODES // PARTS


def test_an_empty_folder_made_between_the_two_renames_costs_nothing(warm, tmp_path):
    trials = Trials(warm, FOLDER, tmp_path, "--workers=0", "--overwrite")
    places = (trials.disturbed(mishaps.kill, n)[0] for n in reversed(range(trials.events)))
    place = next(place for place in places if not (place / "out").exists())
    (place / "out").mkdir()
    assert FOLDER.convert(tmp_path / "earlier", place).written == 0
    assert contents(place / "out") == contents(tmp_path / "before/out")


@each_target
@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c(warm, target, tmp_path, workers):
    trials = Trials(warm, target, tmp_path, f"--workers={workers}", "--overwrite")
    for moment in trials.moments(6):
        place, outcome = trials.disturbed(mishaps.ctrl_c, moment)
        assert (outcome.code, outcome.output.splitlines()[-1]) == (130, "Interrupted.")
        kept = trials.finish(place)
        if "is whole" in outcome.output:
            assert kept == EPISODES
        elif kept:
            assert f"{kept} of 8 episodes is kept. Run the same command again" in outcome.output


@each_target
def test_a_full_disk(warm, target, tmp_path):
    trials = Trials(warm, target, tmp_path, "--workers=2", "--overwrite", "--on-error=skip")
    largest = max(map(len, trials.clean.values()))
    cases = [(mishaps.full_disk, n * trials.events // 12) for n in range(8)]
    for mishap, moment in cases + [(mishaps.size_limit, n) for n in (0, 1000, largest - 1)]:
        place, outcome = trials.disturbed(mishap, moment)
        assert outcome.code == 1, outcome.output
        assert "No space left" in outcome.output or "File too large" in outcome.output
        assert "again to resume" in outcome.output
        assert not list(place.glob(".*/parts-*/draft-*"))
        trials.finish(place)


@each_target
def test_all_is_on_disk_before_it_gets_its_name(target, source, place, monkeypatch):
    """What a kill cannot show: after a power cut, a rename may outlast the data that it names."""
    synced, commits, fsync, rename = set(), [], os.fsync, os.rename

    def state(status):
        return status.st_ino, status.st_size, status.st_mtime_ns

    def recording_fsync(descriptor):
        synced.add(state(os.fstat(descriptor)))
        fsync(descriptor)

    def checking_rename(old, new):
        if old.name.startswith("draft-") or new == place / target.name:
            commits.append([p for p in (old, *old.rglob("*")) if state(p.stat()) not in synced])
        rename(old, new)

    monkeypatch.setattr(os, "fsync", recording_fsync)
    monkeypatch.setattr(type(place), "rename", checking_rename)
    target.convert(source, place)
    assert commits == [[]] * (PARTS + 1)


def test_a_failed_write_that_only_an_early_sync_hears_of_stops_the_run(source, place, monkeypatch):
    fsync, heard = os.fsync, threading.Event()

    def failing_once(descriptor):
        if os.fstat(descriptor).st_size > 1 << 24 and not heard.is_set():
            heard.set()
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        fsync(descriptor)

    class Joining(rr.Writer):
        def write_part(self, part):
            pass

        def assemble(self, parts, scratch):
            (scratch / "large").write_bytes(bytes(1 << 25))
            assert heard.wait(60)
            return {"large": scratch / "large"}

    monkeypatch.setattr(os, "fsync", failing_once)
    with pytest.raises(rr.OutputError, match="Input/output error"):
        rr.convert(rr.open(source), place / "out", rr.Format("joining", "", 1, writer=Joining))
    assert names(place) == [".out.rollreg"]
    assert not (place / ".out.rollreg/scratch").exists()


APPENDABLE = {
    name: target
    for name, target in TARGETS.items()
    if rr.formats()[target.format].writer.plan_append is not rr.Writer.plan_append
}


@pytest.mark.parametrize("target", APPENDABLE.values(), ids=list(APPENDABLE))
def test_a_kill_while_appending_leaves_the_old_set_or_the_new(warm, target, tmp_path):
    def attempt(mishap, moment):
        shutil.copytree(tmp_path / "before", place := tmp_path / f"{mishap.__name__}-{moment}")
        return place, warm(
            mishaps.run, [*target.command(source, place), "--append"], mishap, moment
        )

    def actions(place):
        return [episode["action"].tolist() for episode in rr.open(place / target.name).episodes]

    source = write_source(tmp_path / "source")
    target.convert(write_source(tmp_path / "earlier", count=3), tmp_path / "before")
    warm(mishaps.warm_up, target.command(source, tmp_path / "warm"))
    place, (code, output, events) = attempt(mishaps.nothing, 0)
    assert code == 0, output
    old, new = actions(tmp_path / "before"), actions(place)
    assert new == [episode["action"].tolist() for episode in rr.open(source).episodes]
    seen = []
    for moment in range(events - 1, 0, -events // 10):
        place = attempt(mishaps.kill, moment)[0]
        seen.append(actions(place))
        target.convert(source, place, append=True, verify=True)
        assert (actions(place), names(place)) == (new, [target.name])
    assert set(map(str, seen)) == {str(old), str(new)}
