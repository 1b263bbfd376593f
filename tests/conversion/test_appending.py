"""Episodes join a dataset whole or not at all, once each, and only if they fit."""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rollreg as rr
from rollreg.conversion import growing
from rollreg.conversion.receipt import NAME
from tests.conversion.cases import interrupt, names
from tests.conversion.growable import GROWABLE, GrowableWriter, open_growable
from tests.helpers import contents

JOINTS = ["elbow", "grip"]


def evening(*numbers, **options):
    episodes = [
        {"action": np.arange(8.0).reshape(4, 2) + 100 * n, "image": np.zeros((4, 8, 8, 3), "u1")}
        for n in numbers
    ]
    meta = {"fps": 30, "names": {"action": JOINTS}}
    return rr.from_episodes(
        episodes, **{"meta": meta, "roles": {"action": "action:target"}} | options
    )


def append(data, **options):
    return rr.convert(data, "place/set", GROWABLE, append=True, **options)


def numbers():
    return [e["action"][0, 0] // 100 for e in open_growable(rr.locate("place/set")).episodes]


@pytest.fixture(autouse=True)
def _first_evening(place, monkeypatch):
    monkeypatch.chdir(place.parent)
    assert append(evening(0, 1)).written == 2


def test_only_new_episodes_are_added_and_old_files_are_not_rewritten(place):
    (place / "set/notes.txt").write_text("mine")
    old = (place / "set/steps/0.npz").stat().st_ino
    assert append(evening(2, 1, 3), dry_run=True).written == 2
    report = append(evening(2, 1, 3), verify=True)
    assert (report.written, report.resumed, numbers()) == (2, 1, [0, 1, 2, 3])
    assert (place / "set/steps/0.npz").stat().st_ino == old
    after = contents(place)
    assert after["set/notes.txt"] == b"mine"
    assert (append(evening(3, 0)).resumed, contents(place), names(place)) == (2, after, ["set"])


@pytest.mark.parametrize("noise", [0, 3])
def test_the_same_numbers_with_other_pictures_are_another_episode(noise):
    append(evening(2), noise=noise)
    assert append(evening(2), noise=noise).written == 0
    brighter = evening(2).derive({"image": lambda episode: episode["image"] + np.uint8(60)})
    assert append(brighter, noise=noise).written == 1


def faintly_other(data):
    return data.derive({"image": lambda episode: episode["image"] + np.uint8(4)})


@pytest.mark.parametrize("noise", [3, 128])
def test_an_episode_that_looks_like_a_lossy_one_is_added_once(noise):
    both = rr.concat([evening(2), faintly_other(evening(2))])
    written = [append(data, noise=noise).written for data in (evening(2), both, both)]
    assert (written, numbers()) == ([1, 1, 0], [0, 1, 2, 2])


def test_the_same_pictures_with_other_numbers_do_not_vouch_for_an_episode():
    append(rr.concat([evening(2), faintly_other(evening(3))]), noise=3)
    assert append(faintly_other(evening(2)), noise=3).written == 1


def test_a_lookalike_of_an_episode_without_a_digest_is_refused_until_it_is_settled(place):
    append(evening(2), noise=3)
    (place / "set" / NAME).unlink()
    before, similar = contents(place), faintly_other(evening(2))
    with pytest.raises(rr.OutputError, match=r"episodes 0 differ .* --lookalikes add"):
        append(similar, noise=3)
    assert (append(similar, noise=3, lookalikes="skip").resumed, contents(place)) == (1, before)
    assert append(similar, noise=3, lookalikes="add").written == 1
    assert (
        append(similar, noise=3).written == append(similar, noise=3, lookalikes="add").written == 0
    )
    with pytest.raises(rr.OutputError, match="did not write"):
        rr.convert(evening(0), place / "set", GROWABLE, overwrite=True)


def test_a_deleted_episode_is_not_taken_for_its_lookalike():
    def convert(data):
        return rr.convert(data, "runs", "recording", append=True, images="jpeg")

    convert(evening(2)), convert(faintly_other(evening(2)))
    shutil.rmtree("runs/converted-1")
    with pytest.raises(rr.OutputError, match="--lookalikes add"):
        convert(faintly_other(evening(2)))


def test_the_same_steps_under_another_task_are_another_episode():
    labelled = evening(0, episode_meta=[{"task": "wipe"}])
    assert [append(labelled).written for _ in range(2)] == [1, 0]


def test_joints_are_put_in_the_datasets_order():
    assert append(evening(1, 2).select_dims({"action": JOINTS[::-1]}), verify=True).written == 1
    assert numbers() == [0, 1, 2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data.with_meta(fps=10), "--resample 30"),
        (lambda data: data.with_meta(names={"action": ["wrist", "grip"]}), "dimensions"),
        (lambda data: data.with_roles(alignment="arrival"), "alignment"),
        (lambda data: data.with_roles({"action": "action:delta"}), "--role action=action:target"),
        (lambda data: data.rename({"image": "top"}), "no field 'top'"),
        (lambda data: data.map({"action": rr.transforms.Cast("f4")}), "float32"),
        (lambda data: data.map({"action": rr.transforms.PadTo(3)}), r"\(3,\)"),
    ],
)
def test_what_does_not_fit_is_refused_before_anything_is_written(place, change, cause):
    before = contents(place)
    with pytest.raises(rr.OutputError, match=cause):
        append(change(evening(2)))
    assert (contents(place), names(place)) == (before, ["set"])


def test_mistakes(place):
    with pytest.raises(rr.UsageError, match="cannot be appended to"):
        rr.convert(evening(2), place / "other", "npz", append=True)
    with pytest.raises(rr.UsageError, match="choose one of"):
        append(evening(2), overwrite=True)
    with pytest.raises(rr.UsageError, match="-o split="):
        append({"train": evening(2), "val": evening(3)})
    rr.convert(evening(2), place / "other", "npz")
    with pytest.raises(rr.OutputError, match="holds no growable dataset"):
        rr.convert(evening(2), place / "other", GROWABLE, append=True)


def test_a_stopped_run_leaves_the_old_set_and_resumes(place):
    before = contents(place / "set")
    interrupt(append, evening(2, 3, 4, 5), after=2)
    assert contents(place / "set") == before
    report = append(evening(2, 3, 4, 5))
    assert (report.written, report.resumed, numbers()) == (2, 2, list(range(6)))


@pytest.mark.slow
@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_at_any_rename_loses_nothing(place, monkeypatch, can_exchange):
    """From the moment on, nothing is renamed or deleted, as if the process were gone."""
    if not can_exchange:
        monkeypatch.setattr(growing, "_exchange", lambda a, b: False)
    for moment in itertools.count():
        before, calls = numbers(), itertools.count()
        with monkeypatch.context() as patch:
            for owner, name in (Path, "rename"), (Path, "unlink"), (shutil, "rmtree"):
                patch.setattr(owner, name, dying(getattr(owner, name), calls, moment))
            try:
                append(evening(2 + moment), workers=0)
                break
            except SystemExit:
                pass
        if can_exchange or (place / "set").exists():
            assert numbers() in (before, [*before, 2 + moment])
        append(evening(2 + moment))
        assert (numbers(), names(place)) == ([*before, 2 + moment], ["set"])
    assert moment > 5


def dying(function, calls, moment):
    def call(*arguments, **options):
        if next(calls) >= moment:
            raise SystemExit
        return function(*arguments, **options)

    return call


def test_a_dataset_that_changed_meanwhile_is_left_alone(place):
    with pytest.raises(rr.OutputError, match="changed while"):
        append(evening(2), progress=lambda done, total: (place / "set/late.txt").touch())
    assert (numbers(), names(place)) == ([0, 1], ["set"])


def test_one_new_folder_is_added_beside_other_writers(place):
    class Segments(GrowableWriter):
        def assemble(self, parts, scratch):
            return {f"more/a/{k}": file for k, file in super().assemble(parts, scratch).items()}

    def write_meanwhile(done, total):
        (place / "set/late.txt").touch()

    format, folder = replace(GROWABLE, writer=Segments), (place / "set").stat().st_ino
    rr.convert(evening(2), place / "set", format, append=True, progress=write_meanwhile)
    assert {"late.txt", "more/a/steps/2.npz"} < contents(place / "set").keys()
    assert (place / "set").stat().st_ino == folder


@pytest.mark.parametrize("is_ours", [True, False])
def test_appending_does_not_make_a_set_rollregs_to_overwrite(place, is_ours):
    if not is_ours:
        (place / "set" / NAME).unlink()
    append(evening(2))
    if is_ours:
        assert rr.convert(evening(0, 1), place / "set", GROWABLE, overwrite=True).written == 2
    else:
        with pytest.raises(rr.OutputError, match="did not write"):
            rr.convert(evening(0, 1), place / "set", GROWABLE, overwrite=True)


def test_frames_that_an_earlier_run_stored_as_jpeg_are_recognised():
    data = rr.from_episodes(rr.support.toy_episodes(2))
    rr.convert(data.subset([0]), "runs", "recording", append=True, images="jpeg")
    report = rr.convert(data, "runs", "recording", append=True, verify=True)
    assert (report.written, report.resumed) == (1, 1)
