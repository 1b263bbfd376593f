import errno
import json
import os

import numpy as np
import pytest

import rollreg as rr
from rollreg.errors import ChangedFileError
from tests.conversion.cases import (
    EPISODES,
    FOLDER,
    each_target,
    interrupt,
    names,
    write_episode,
)
from tests.helpers import cli, contents, flip_bit, sample, truncate


def corrupt_pixels(path):
    """Damage that shows only when the episode is read."""
    flip_bit(path, path.read_bytes().index(b"rgb_static.npy") + 2000)


@pytest.mark.slow
@each_target
@pytest.mark.parametrize("damage", [truncate, corrupt_pixels])
def test_an_error_names_the_file_and_mending_it_resumes(target, source, place, tmp_path, damage):
    damage(source / "0000005.npz")
    with pytest.raises(rr.DataError, match=r"0000005\.npz.*episode '0000005'"):
        target.convert(source, place, workers=0)
    assert not (place / target.name).exists()
    write_episode(source, 5)
    assert target.convert(source, place).resumed == 4
    assert contents(place) == target.clean_run(source, tmp_path / "clean")


@pytest.mark.slow
@each_target
def test_skipping_writes_the_rest_and_lists_each_cause(target, source, place):
    truncate(source / "0000000.npz")
    corrupt_pixels(source / "0000001.npz")
    corrupt_pixels(source / "0000004.npz")
    report = target.convert(source, place, on_error="skip", verify=True)
    assert (report.written, report.skipped) == (5, 3)
    assert [(fault.episode, fault.file) for fault in report.faults] == [
        (f"000000{n}", str(source / f"000000{n}.npz")) for n in (0, 1, 4)
    ]
    assert "truncated" in report.faults[0].message
    assert "CRC" in report.faults[1].message
    written = rr.open(place / target.name)
    shortest = 2 if target.format == "minari" else 3  # Minari holds only whole transitions.
    assert list(map(len, written.episodes)) == [shortest + n % 3 for n in (2, 3, 5, 6, 7)]
    assert rr.check(place / target.name, deep=True) == []


def test_the_command_lists_them_and_exits_1_every_time(source, place):
    truncate(source / "0000003.npz")
    command = [*FOLDER.command(source, place), "--on-error", "skip"]
    for summary in ("7 written, 1 skipped", "7 already done, 1 skipped"):
        output = cli(*command, code=1).stdout
        assert f"Skipped: {source / '0000003.npz'}: truncated" in output
        assert summary in output
    assert json.loads(cli(*command, "--json", code=1).stdout)["faults"][0]["episode"] == "0000003"
    assert "--overwrite" in cli(*FOLDER.command(source, place), code=1).stderr


def test_skipping_resumes_a_run_that_stopped_at_the_error(source, place, tmp_path):
    truncate(source / "0000005.npz")
    with pytest.raises(rr.DataError):
        FOLDER.convert(source, place, workers=0)
    report = FOLDER.convert(source, place, on_error="skip")
    assert (report.resumed, report.written, report.skipped) == (4, 3, 1)
    assert contents(place) == FOLDER.clean_run(source, tmp_path / "clean", on_error="skip")


def test_what_was_skipped_is_not_forgotten_on_resuming(source, place):
    truncate(source / "0000000.npz")
    interrupt(FOLDER.convert, source, place, after=4, on_error="skip")
    with pytest.raises(rr.DataError, match="0000000"):
        FOLDER.convert(source, place, workers=0)
    write_episode(source, 0)
    report = FOLDER.convert(source, place, on_error="skip")
    assert (report.resumed, report.written, report.skipped) == (2, 6, 0)


def test_nothing_is_published_if_every_episode_is_bad(source, place):
    for path in source.iterdir():
        corrupt_pixels(path)
    with pytest.raises(rr.DataError) as caught:
        FOLDER.convert(source, place, on_error="skip")
    assert len(caught.value.faults) == EPISODES
    assert names(place) == []


def test_a_split_with_no_good_episode_does_not_cost_the_others(source, place):
    def convert():
        data = rr.open(source)
        splits = {"train": data.subset(range(7)), "val": data.subset([7])}
        return rr.convert(splits, place / "out", "npz", on_error="skip")

    corrupt_pixels(source / "0000007.npz")
    with pytest.raises(rr.DataError, match="0000007"):
        convert()
    write_episode(source, 7)
    assert convert().resumed == 7


def test_skipping_and_verifying_count_episodes_through_the_splits(source, place):
    corrupt_pixels(source / "0000006.npz")
    data = rr.open(source)
    splits = {"train": data.subset(range(5)), "val": data.subset(range(5, 8))}
    for written in (7, 0):  # The second run takes what was skipped from the receipt.
        report = rr.convert(splits, place / "out", "npz", on_error="skip", verify=True)
        assert (report.written, report.skipped) == (written, 1)
    ids = {
        name: [e.id for e in out.episodes] for name, out in rr.open_splits(place / "out").items()
    }
    assert ids == {"train": [f"000000{n}" for n in range(5)], "val": ["0000005", "0000007"]}


def test_a_folder_that_cannot_be_entered_is_skipped_too(tmp_path):
    root = sample("rollouts", tmp_path / "root")
    (root / "basket/ep002").rename(tmp_path / "away")
    (root / "basket/ep002").symlink_to("ep002")
    output = cli("pool", root, tmp_path / "out.npz", "--on-error=skip", code=1).stdout
    assert "15 written, 1 skipped" in output


def test_a_bug_is_not_taken_for_a_bad_episode(source, place):
    def broken(values):
        return values if len(values) < 5 else 1 / 0

    data = rr.open(source).map({"action": rr.transforms.Apply(broken)})
    with pytest.raises(ZeroDivisionError):
        rr.convert(data, place / "out", "npz", on_error="skip")


class Failing(rr.Column):
    """A plugin's column whose rows from 6 on fail, for as long as `failure` is set."""

    spec, failure = rr.Spec((), np.int64), None

    def __len__(self):
        return 8

    def files(self, rows):
        return [rr.locate(__file__)]

    def blocks(self, rows):
        if self.failure and rows.max() >= 6:
            try:
                raise self.failure
            except OSError as error:  # As careless plugins do.
                raise rr.DataError("cannot be read", __file__) from error
        yield rr.columns.Block(rows, np.arange(len(rows)), np.arange(len(rows)))


@pytest.mark.parametrize(
    "failure",
    [
        *(OSError(code, os.strerror(code)) for code in (errno.EMFILE, errno.EIO, errno.EACCES)),
        TimeoutError(),
        MemoryError(),
        rr.FetchError("503"),
        ChangedFileError("was rewritten"),
        NameError("name 'slip' is not defined"),
    ],
    ids=repr,
)
def test_only_a_fault_of_the_data_is_skipped(place, failure, monkeypatch):
    data = rr.Dataset({"x": Failing()}, [2] * 4)
    monkeypatch.setattr(Failing, "failure", failure)
    with pytest.raises((rr.RollregError, type(failure))):
        rr.convert(data, place / "out", "packed", on_error="skip", workers=0)
    assert not (place / "out").exists()
    monkeypatch.setattr(Failing, "failure", None)
    report = rr.convert(data, place / "out", "packed", on_error="skip", verify=True)
    assert (report.resumed, report.written, report.skipped) == (3, 1, 0)


def test_a_slip_in_a_column_is_called_its_plugins_bug(place, monkeypatch):
    monkeypatch.setattr(Failing, "failure", NameError("name 'slip' is not defined"))
    with pytest.raises(NameError, match="slip") as info:
        rr.convert(rr.Dataset({"x": Failing()}, [2] * 4), place / "out", "packed", on_error="skip")
    assert "The plugin 'tests' has a bug: its Failing raised this" in info.value.__notes__


def test_a_source_that_is_unmounted_midway_is_not_skipped(source, place, tmp_path):
    def unmount(done, total):
        if source.exists():
            source.rename(tmp_path / "away")

    with pytest.raises(rr.DataError, match="has gone since it was opened"):
        FOLDER.convert(source, place, on_error="skip", workers=0, progress=unmount)
    (tmp_path / "away").rename(source)
    assert FOLDER.convert(source, place, on_error="skip").written == 6


def test_an_episode_that_only_the_writer_objects_to(place):
    texts = [{"text": np.array([text], object)} for text in ("fine", "cut\0", "also fine")]
    report = rr.convert(rr.from_episodes(texts), place, "npz", on_error="skip", verify=True)
    assert [(fault.episode, fault.field) for fault in report.faults] == [("1", "text")]


@pytest.mark.parametrize(("on_error", "refusals"), [("raise", 1), ("skip", 0)])
def test_a_dry_run_lists_the_unreadable(source, place, on_error, refusals):
    truncate(source / "0000005.npz")
    report = rr.convert(rr.open(source), place / "out", "packed", dry_run=True, on_error=on_error)
    assert (report.written, report.skipped, len(report.refusals)) == (EPISODES - 1, 1, refusals)
    assert [fault.episode for fault in report.faults] == ["0000005"]
