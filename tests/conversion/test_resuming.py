import shutil
import threading

import numpy as np
import pytest

import rollreg as rr
from rollreg.transforms import Apply, Normalize, NormalizePixels
from tests.conversion.cases import (
    EPISODES,
    FOLDER,
    each_target,
    identities,
    interrupt,
    names,
    write_episode,
    write_source,
)
from tests.helpers import contents, python, truncate

SETTINGS = {"scale": 2}


def scaled(values):
    return values * SETTINGS["scale"]


@pytest.mark.slow
@each_target
def test_a_resumed_run_reads_only_what_is_missing(target, source, place, tmp_path):
    interrupt(target.convert, source, place, after=4)
    assert not (place / target.name).exists()
    seen = []
    report = target.convert(source, place, progress=lambda *counts: seen.append(counts))
    assert (report.resumed, report.written) == (4, 4)
    assert seen == [(4, 8), (6, 8), (8, 8)]
    assert contents(place) == target.clean_run(source, tmp_path / "clean")
    assert report.size == sum(len(v) for k, v in contents(place).items() if ".rollreg" not in k)


@pytest.mark.slow
@each_target
def test_a_finished_conversion_is_a_no_op(target, source, place):
    first, before = target.convert(source, place), identities(place)
    again = target.convert(source, place, verify=True)
    assert (again.written, again.resumed, again.size) == (0, EPISODES, first.size)
    assert identities(place) == before
    assert names(place) == [target.name]


@pytest.mark.slow
@each_target
def test_several_splits(target, source, place, tmp_path):
    data = rr.open(source).select(*(target.fields or rr.open(source).specs))
    splits = {"train": data.subset(range(5)), "val": data.subset(range(5, 8))}

    def convert(folder, **settings):
        return rr.convert(splits, folder / target.name, target.format, **target.options, **settings)

    if target.name.endswith(".npz"):
        with pytest.raises(rr.OutputError, match="one field of one split"):
            convert(place)
        return
    interrupt(convert, place, after=6)
    assert convert(place, verify=True).resumed == 6
    convert(tmp_path / "clean")
    assert contents(place) == contents(tmp_path / "clean")
    assert sorted(rr.splits(place / "out")) == ["train", "val"]


CHANGES = {
    "a file": lambda data, source: (write_episode(source, 0, seed=1), rr.open(source))[1],
    "more files": lambda data, source: (write_episode(source, 8), rr.open(source))[1],
    "fewer episodes": lambda data, source: data.subset(range(7)),
    "their order": lambda data, source: data.subset([1, 0, *range(2, 8)]),
    "fewer fields": lambda data, source: data.select("action"),
    "a name": lambda data, source: data.rename({"action": "move"}),
    "a transform": lambda data, source: data.map({"action": Apply(np.negative)}),
    "a cut": lambda data, source: data.split(0.05, by="step")[1],
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
@pytest.mark.parametrize("finished", [False, True], ids=["unfinished", "finished"])
def test_changed_input_is_refused_until_it_is_overwritten(
    source, place, tmp_path, change, finished
):
    FOLDER.convert(source, place) if finished else interrupt(FOLDER.convert, source, place)
    changed, before = change(rr.open(source), source), contents(place)
    with pytest.raises(rr.OutputError, match="--overwrite"):
        rr.convert(changed, place / "out", "npz")
    assert contents(place) == before
    assert rr.convert(changed, place / "out", "npz", overwrite=True).resumed == 0
    rr.convert(changed, tmp_path / "clean/out", "npz")
    assert contents(place) == contents(tmp_path / "clean")


@pytest.mark.parametrize("other", [{"format": "packed"}, {"format": "npz", "compress": True}])
def test_another_format_or_option_is_refused(source, place, other):
    interrupt(FOLDER.convert, source, place)
    with pytest.raises(rr.OutputError, match="made from other input"):
        rr.convert(rr.open(source), place / "out", **other)
    assert FOLDER.convert(source, place).resumed == 2


def test_a_change_to_what_has_not_been_read_yet_is_taken_up(source, place, tmp_path):
    interrupt(FOLDER.convert, source, place)
    write_episode(source, 7, seed=1)
    assert FOLDER.convert(source, place).resumed == 2
    assert contents(place) == FOLDER.clean_run(source, tmp_path / "clean")


def test_arrays_in_memory_are_known_by_their_values(place):
    arrays = [{"x": np.arange(3.0) + n} for n in range(4)]
    rr.convert(rr.from_episodes(arrays), place, "npz")
    assert rr.convert(rr.from_episodes(arrays), place, "npz").written == 0
    arrays[3]["x"][2] = 0
    with pytest.raises(rr.OutputError, match="--overwrite"):
        rr.convert(rr.from_episodes(arrays), place, "npz")


def test_a_setting_that_a_function_looks_up_counts_as_input(source, place, monkeypatch):
    data = rr.open(source).map({"action": Apply(lambda values: scaled(values) + 1)})
    rr.convert(data, place, "npz")
    assert rr.convert(data, place, "npz").written == 0
    monkeypatch.setitem(SETTINGS, "scale", 3)
    with pytest.raises(rr.OutputError, match="--overwrite"):
        rr.convert(data, place, "npz")


def test_using_a_transform_does_not_change_it(source, place):
    def view():
        data = rr.open(source)
        scale = Normalize.from_stats(rr.stats(data, ["action"])["action"], "mean_std")
        return data.map({"action": scale, "rgb_static": NormalizePixels(0.5, 0.5)})

    rr.convert(used := view(), place, "packed")
    assert rr.convert(used, place, "packed").written == 0
    assert rr.convert(view(), place, "packed").written == 0


@pytest.mark.slow
def test_another_process_knows_the_same_input(source, place, monkeypatch):
    program = """if True:
        import sys, rollreg as rr
        wanted = {"action", "robot_obs", "other"}
        double = rr.transforms.Apply(lambda x: x * len(wanted))
        print(rr.convert(rr.open(sys.argv[1]).map({"action": double}), sys.argv[2], "npz").written)
    """
    for seed, written in [("1", "8\n"), ("2", "0\n")]:
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        assert python(program, source, place) == written


@pytest.mark.parametrize("damage", [truncate, lambda path: path.unlink()], ids=["cut", "lost"])
@pytest.mark.parametrize("name", ["files/0.part", "part.json"])
def test_a_damaged_part_is_written_again(source, place, tmp_path, damage, name):
    interrupt(FOLDER.convert, source, place, after=4)
    damage(next(place.glob(f".*/parts-*/000000/{name}")))
    assert FOLDER.convert(source, place).resumed == 2
    assert contents(place) == FOLDER.clean_run(source, tmp_path / "clean")


def test_output_that_lost_a_file_is_not_called_finished(source, place):
    FOLDER.convert(source, place)
    (place / "out/0000003.npz").unlink()
    with pytest.raises(rr.OutputError, match="not the finished result"):
        FOLDER.convert(source, place)


class Planned(rr.Writer):
    """Numbers its files from the whole dataset, as a format with a global index does."""

    def plan(self, splits, dest):
        self.steps = len(splits[None])
        return rr.Plan()

    def write_part(self, part):
        (part.folder / "steps").write_text(str(self.steps))

    def assemble(self, parts, scratch):
        return {str(number): part.folder / "steps" for number, part in enumerate(parts)}


def test_parts_are_not_mixed_across_different_plans(place):
    format = rr.Format("planned", "", 1, writer=Planned)
    arrays = [{"x": np.zeros(2)}] * 4
    interrupt(rr.convert, rr.from_episodes(arrays), place / "out", format)
    with pytest.raises(rr.OutputError, match="made from other input"):
        rr.convert(rr.from_episodes([*arrays[:3], {"x": np.zeros(5)}]), place / "out", format)


def test_a_worker_that_outlives_its_run_cannot_commit_half_a_part(tmp_path, place):
    source, taken = write_source(tmp_path / "small", count=1), threading.Event()

    class Straggler(Planned):
        def write_part(self, part):
            (part.folder / "first").touch()
            if not taken.is_set():
                taken.set()
                shutil.move(part.folder.parent, tmp_path / "taken away")
            (part.folder / "more").mkdir(parents=True)
            super().write_part(part)

    with pytest.raises(rr.OutputError, match="again to resume"):
        rr.convert(rr.open(source), place / "out", rr.Format("late", "", 1, writer=Straggler))
    assert names(place) == []
