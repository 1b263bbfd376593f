import errno
import fcntl
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import rollreg as rr
from rollreg.support import locks
from tests.conversion.cases import (
    EPISODES,
    FOLDER,
    SINGLE_FILE,
    each_target,
    names,
    write_source,
)
from tests.helpers import cli, contents, sample, truncate


@pytest.mark.slow
@each_target
def test_output_is_replaced_only_when_asked_and_only_by_whole_output(
    target, source, place, tmp_path
):
    before = target.clean_run(write_source(tmp_path / "other", seed=1, count=11), place)
    with pytest.raises(rr.OutputError, match="--overwrite"):
        target.convert(source, place)
    assert contents(place) == before

    def unchanged(done, total):
        assert before.items() <= contents(place).items()

    target.convert(source, place, overwrite=True, progress=unchanged, workers=0)
    assert contents(place) == target.clean_run(source, tmp_path / "clean")


@pytest.mark.parametrize("target", [FOLDER, SINGLE_FILE], ids=["folder", "file"])
def test_a_failed_overwrite_keeps_the_old_output(target, source, place):
    target.convert(source, place)
    before = contents(place / target.name)
    truncate(source / "0000007.npz")
    with pytest.raises(rr.DataError, match="0000007"):
        target.convert(source, place, overwrite=True)
    assert contents(place / target.name) == before


@pytest.mark.parametrize("litter", [[], [".DS_Store"]])
def test_an_empty_folder_is_fine(source, place, litter):
    (place / "out").mkdir()
    for name in litter:
        (place / "out" / name).touch()
    assert FOLDER.convert(source, place).written == EPISODES
    assert names(place) == ["out"]


def test_a_shared_folder_keeps_its_permissions(source, place):
    (place / "out").mkdir()
    (place / "out").chmod(0o2770)
    FOLDER.convert(source, place)
    assert (place / "out").stat().st_mode & 0o7777 == 0o2770


@pytest.mark.parametrize("name", ["a b [1] é*", "n" * 255, "new/deep/out"], ids=len)
def test_odd_names(source, place, name):
    rr.convert(rr.open(source), place / name, "npz", verify=True)
    assert names((place / name).parent) == [(place / name).name]


def test_a_link_leads_to_the_new_output(source, place, tmp_path):
    (tmp_path / "real").mkdir()
    (place / "out").symlink_to(tmp_path / "real")
    FOLDER.convert(source, place)
    assert (place / "out").is_symlink()
    assert len(rr.open(tmp_path / "real").episodes) == EPISODES


@pytest.mark.parametrize("earlier", [False, True], ids=["their folder", "our folder"])
@pytest.mark.parametrize("name", ["notes.txt", "sub/0000009.npz", ".hidden"])
def test_other_peoples_files_are_never_deleted(source, place, earlier, name):
    if earlier:
        FOLDER.convert(source, place)
    (place / "out" / name).parent.mkdir(parents=True, exist_ok=True)
    (place / "out" / name).write_text("mine")
    before = contents(place)
    with pytest.raises(rr.OutputError, match=f"did not write.*{name}"):
        FOLDER.convert(source, place, overwrite=True)
    assert contents(place) == before


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_work(source, place):
    def intrude(done, total):
        (place / "out").mkdir(exist_ok=True)
        (place / "out/notes.txt").write_text("mine")

    with pytest.raises(rr.OutputError, match=r"notes\.txt"):
        FOLDER.convert(source, place, overwrite=True, progress=intrude)
    (place / "out/notes.txt").rename(place / "notes.txt")
    assert FOLDER.convert(source, place).resumed == EPISODES


def test_a_named_file_is_replaced_when_asked(source, place):
    np.savez(place / "out.npz", mine=[1])
    with pytest.raises(rr.OutputError, match="--overwrite"):
        SINGLE_FILE.convert(source, place)
    assert SINGLE_FILE.convert(source, place, overwrite=True).written == EPISODES


@pytest.mark.parametrize("dest", ["data/out", "data", "link", "data/out/../out"])
@pytest.mark.parametrize("view", [lambda data: data, lambda data: rr.concat([data, data])])
def test_a_destination_that_is_or_contains_the_source(source, place, dest, view):
    FOLDER.convert(source, place / "data")
    (place / "link").symlink_to(place / "data/out")
    before = contents(place)
    with pytest.raises(rr.OutputError, match="is or contains the source"):
        rr.convert(view(rr.open(place / "data/out")), place / dest, "packed", overwrite=True)
    assert contents(place) == before


def test_the_zip_that_holds_the_source_is_refused(source, tmp_path):
    archive = shutil.make_archive(tmp_path / "data", "zip", tmp_path, "source")
    data = rr.open(f"{archive}/source").select("action")
    with pytest.raises(rr.OutputError, match="is or contains the source"):
        rr.convert(data, archive, "npz", single_file=True, overwrite=True)


@pytest.mark.parametrize("name", ["manifest.csv", "drawer/ep003/rollout.npz"])
def test_no_file_of_the_source_is_replaced(tmp_path, name):
    before = contents(root := sample("rollouts", tmp_path))
    cli("pool", root, root / name, "--overwrite", "--episodes=0", code=1)
    assert contents(root) == before


def test_output_may_lie_within_the_source(source):
    for settings, written in [({}, EPISODES), ({}, 0), ({"overwrite": True}, EPISODES)]:
        assert FOLDER.convert(source, source, **settings).written == written


def test_the_wrong_kind_of_destination(source, place, monkeypatch):
    (place / "out").touch()
    (place / "out.npz").mkdir()
    with pytest.raises(rr.OutputError, match="not a folder"):
        FOLDER.convert(source, place, overwrite=True)
    with pytest.raises(rr.OutputError, match="not a file"):
        SINGLE_FILE.convert(source, place, overwrite=True)
    with pytest.raises(rr.OutputError, match="not a writable folder"):
        FOLDER.convert(source, place / "out/below")
    with pytest.raises(rr.UsageError, match="local path"):
        rr.convert(rr.open(source), "memory://out", "npz")
    monkeypatch.chdir(place / "out.npz")
    with pytest.raises(rr.OutputError, match="name a new folder inside it"):
        rr.convert(rr.open(source), ".", "packed")


@pytest.mark.parametrize(
    "layout",
    [
        lambda file: {"../escape": file},
        lambda file: {"a": file, "b": file},
        lambda file: {"stolen": file.parents[5] / "source/0000000.npz"},
        lambda file: {"": file},
    ],
    ids=["out", "twice", "foreign", "single"],
)
def test_a_writer_cannot_move_files_elsewhere(source, place, layout):
    class Careless(rr.Writer):
        def write_part(self, part):
            (part.folder / "file").touch()

        def assemble(self, parts, scratch):
            return layout(parts[0].folder / "file")

    with pytest.raises(rr.FormatError, match="writer"):
        rr.convert(rr.open(source), place / "out", rr.Format("careless", "", 1, writer=Careless))
    assert len(names(source)) == EPISODES


class TestLocks:
    def test_a_second_run_in_this_process_is_refused(self, source, place):
        def second(done, total):
            with pytest.raises(rr.OutputError, match="another run is writing"):
                FOLDER.convert(source, place, overwrite=True)

        assert FOLDER.convert(source, place, progress=second, verify=True).written == EPISODES

    def test_another_process_blocks_while_it_lives(self, source, place):
        program = """if True:
            import sys, rollreg as rr
            pause = lambda *counts: (print("paused", flush=True), input())
            rr.convert(rr.open(sys.argv[1]), sys.argv[2], "npz", workers=0, progress=pause)
        """
        command, pipe = [sys.executable, "-c", program, source, place / "out"], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe) as first:
            assert first.stdout.readline() == b"paused\n"
            assert "another run is writing" in cli(*FOLDER.command(source, place), code=1).stderr
            first.kill()
        assert FOLDER.convert(source, place).resumed == 2


class TestWithoutLocks:
    @pytest.fixture(autouse=True)
    def _no_locks(self, monkeypatch):
        def unsupported(*arguments):
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

        monkeypatch.setattr(fcntl, "flock", unsupported)

    def test_another_process_is_refused_until_its_marker_is_gone(self, source, place):
        program = """if True:
            import errno, fcntl, sys, rollreg as rr
            def unsupported(*arguments):
                raise OSError(errno.ENOLCK, "no locks")
            fcntl.flock = unsupported
            pause = lambda *counts: (print("paused", flush=True), input())
            rr.convert(rr.open(sys.argv[1]), sys.argv[2], "npz", workers=0, progress=pause)
        """
        command, pipe = [sys.executable, "-c", program, source, place / "out"], subprocess.PIPE
        marker = place / ".out.rollreg/lock.held"
        with subprocess.Popen(command, stdin=pipe, stdout=pipe) as first:
            assert first.stdout.readline() == b"paused\n"
            with pytest.raises(rr.OutputError, match=f"another run .* delete {marker} if"):
                FOLDER.convert(source, place, overwrite=True)
            first.kill()
        marker.unlink()
        assert FOLDER.convert(source, place).resumed == 2
        assert os.listdir(place) == ["out"]

    def test_a_recorder_waits_for_a_marker_but_not_for_ever(self, tmp_path, monkeypatch):
        monkeypatch.setattr(locks, "_MARKER_TIMEOUT", 0.1)
        with (
            locks.locked(tmp_path / "runs/.lock", wait=True),
            pytest.raises(rr.OutputError, match=r"delete .*\.lock\.held if it was killed"),
        ):
            rr.Recorder(tmp_path / "runs")
        rr.Recorder(tmp_path / "runs").close()
