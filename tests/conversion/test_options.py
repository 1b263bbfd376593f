"""`--verify`, `--dry-run`, `--fields` and `--episodes`, and `rollreg pool`, which shares them."""

import errno
import json
import shutil
import traceback
from dataclasses import replace

import numpy as np
import pytest

import rollreg as rr
from rollreg.conversion import parts, verifying
from rollreg.transforms import Apply
from rollreg_pooling import pool_features, pool_rollout
from tests.conversion.cases import EPISODES, FOLDER, each_target, names
from tests.damage import identical
from tests.helpers import cli, contents, flip_bit, sample, truncate


@pytest.mark.slow
class TestVerify:
    @pytest.mark.parametrize(
        ("misread", "cause"),
        [
            (lambda data: data.map({"action": Apply(lambda x: np.nextafter(x, 9))}), "other val"),
            (lambda data: data.map({"action": Apply(np.float32)}), "as float32"),
            (lambda data: data.select("robot_obs"), "lacks a field"),
            (lambda data: data.subset(range(7)), "has 7 of 8 episodes"),
            (lambda data: data.subset([3, 1, 2, 0, 4, 5, 6, 7]), "other values"),
            (lambda data: data.split(0.05, by="step")[1], "steps instead of 3"),
        ],
        ids=["value", "dtype", "field", "episode", "order", "step"],
    )
    def test_output_that_differs_is_not_published(self, source, place, misread, cause):
        npz = rr.formats()["npz"]
        lossy = replace(npz, open=lambda source: misread(npz.open(source)))
        with pytest.raises(rr.DataError, match=cause):
            rr.convert(rr.open(source), place / "out", lossy, verify=True)
        assert names(place) == []

    def test_it_finds_damage_in_finished_output(self, source, place):
        command = ["convert", source, place / "out", "--to", "packed", "--verify"]
        cli(*command)
        flip_bit(next(place.glob("out/*rgb_gripper.npy")), -1)
        assert "episode '0000007', field 'rgb_gripper'" in cli(*command, code=1).stderr

    @pytest.mark.parametrize(
        "failure",
        [rr.DataError("is gone"), rr.FetchError("503"), OSError(errno.EIO, "Input/output error")],
        ids=["missing", "server", "disk"],
    )
    def test_a_source_that_drops_out_costs_no_work(self, source, place, failure, monkeypatch):
        def drop_out(done, total):
            if done == total:
                monkeypatch.setattr(type(group), "blocks", fail)

        def fail(*arguments):
            if arguments[0] is group:
                raise failure
            return blocks(*arguments)

        data = rr.open(source)
        group = data.view.columns["action"].group
        blocks = type(group).blocks
        with pytest.raises(rr.RollregError) as caught:
            rr.convert(data, place / "out", "npz", verify=True, progress=drop_out)
        assert "8 of 8 episodes is kept" in "".join(traceback.format_exception_only(caught.value))
        assert names(place) == [".out.rollreg"]
        monkeypatch.setattr(type(group), "blocks", blocks)
        shutil.copytree(place, damaged := place.with_name("damaged"))
        assert rr.convert(data, place / "out", "npz", verify=True).resumed == EPISODES
        truncate(damaged / ".out.rollreg/output/0000003.npz")
        with pytest.raises(rr.DataError, match="truncated"):
            rr.convert(data, damaged / "out", "npz", verify=True)
        assert names(damaged) == []

    def test_a_long_compressed_episode_is_compared_by_block(self, place, monkeypatch):
        monkeypatch.setattr(verifying, "_HELD_WHOLE", 0)
        npz, values = rr.formats()["npz"], np.arange(400_000.0)
        data = rr.from_episodes([{"x": values, "text": values[::-1].astype("U2")}])
        assert rr.convert(data, place / "out", npz, compress=True, verify=True).written == 1
        lossy = replace(
            npz, open=lambda s: npz.open(s).map({"x": Apply(lambda x: x.clip(0, 399_998))})
        )
        with pytest.raises(rr.DataError, match="to 399999"):
            rr.convert(data, place / "other", lossy, compress=True, verify=True)

    def test_nan_equals_itself(self, place):
        data = rr.from_episodes([{"x": np.array([np.nan, -0.0, np.inf])}])
        assert rr.convert(data, place, "npz", compress=True, verify=True).written == 1


class TestDryRun:
    @each_target
    def test_it_gives_the_size_and_writes_nothing(self, target, source, place):
        report = target.convert(source, place / "new", dry_run=True)
        arrays = rr.open(source)[:]
        size = sum(arrays[name].nbytes for name in target.fields or arrays)
        assert (report.written, report.size, list(report.refusals)) == (EPISODES, size, [])
        assert "8 episodes with" in cli(*target.command(source, place), "--dry-run").stdout
        assert names(place) == []

    def test_it_lists_all_that_cannot_be_held(self, source, place):
        command = ["convert", source, place / "out", "--to=calvin-tfrecord", "--fields=action"]
        for result in (cli(*command, "--dry-run", code=1), cli(*command, code=1)):
            assert result.output.count("it needs the field") == 4
        assert names(place) == []


class TestChoosing:
    @pytest.mark.parametrize(
        ("choice", "expected"),
        [("3", [3]), ("0:3", [0, 1, 2]), ("6:", [6, 7]), (":2,7,1", [0, 1, 7]), ("2-3", [2, 3])],
    )
    def test_episodes_and_fields(self, source, place, choice, expected):
        cli(*FOLDER.command(source, place), "--episodes", choice, "--fields", "robot_obs,action")
        written, whole = rr.open(place / "out"), rr.open(source)
        assert [episode.id for episode in written.episodes] == [f"{n:07d}" for n in expected]
        assert identical(written[:], whole.select("robot_obs", "action").subset(expected)[:])

    def test_rename(self, source, place):
        cli(*FOLDER.command(source, place), "--fields=action", "--rename=action=move")
        assert identical(rr.open(place / "out")[:], {"move": rr.open(source)[:]["action"]})

    @pytest.mark.parametrize(
        ("flag", "cause"),
        [
            ("--episodes=8", "positions below 8"),
            ("--episodes=5-2", "positions below 8"),
            ("--episodes=first", "positions below 8"),
            ("--episodes=9:12", "none of the 8 episodes"),
            ("--fields=acton", "Did you mean 'action'"),
            ("--rename=action", "OLD=NEW"),
            ("-wcompres=true", "compress"),
            ("-woverwrite=true", "not an option of the writer"),
            ("--to=pong", "cannot be written"),
        ],
    )
    def test_bad_usage_exits_2(self, source, place, flag, cause):
        assert cause in cli(*FOLDER.command(source, place), flag, code=2).stderr
        assert names(place) == []


class TestPool:
    @pytest.fixture
    def root(self, tmp_path):
        return sample("rollouts", tmp_path / "rollouts")

    @pytest.mark.parametrize("method", ["mean", "max"])
    def test_it_writes_an_array_for_each_dir(self, root, place, method):
        cli("pool", root, place / "features", "--verify", "--episodes=2,1", "--method", method)
        expected = {
            d: pool_rollout(root / d, method=method) for d in ("basket/ep002", "drawer/ep001")
        }
        with np.load(place / "features") as written:
            assert list(written) == list(expected)
            assert identical(written, expected)

    def test_it_resumes_after_a_repair_and_then_does_nothing(self, root, place, tmp_path):
        file = root / "drawer/ep013/rollout.npz"
        sound, command = file.read_bytes(), ["pool", root, place / "out.npz", "--workers=0"]
        truncate(file)
        assert str(file) in cli(*command, code=1).stderr
        file.write_bytes(sound)
        for counts in [(4, 12), (0, 16)]:
            report = json.loads(cli(*command, "--json").stdout)
            assert (report["written"], report["resumed"]) == counts
        cli("pool", root, tmp_path / "clean/out.npz")
        assert contents(place) == contents(tmp_path / "clean")

    def test_the_command_and_the_function_do_the_same_job(self, root, place):
        pool_features(root, place / "out.npz")
        assert "16 already done" in cli("pool", root, place / "out.npz").stdout

    def test_another_method_is_not_taken_for_done(self, root, place):
        cli("pool", root, place / "out.npz")
        assert "--overwrite" in cli("pool", root, place / "out.npz", "--method=max", code=1).stderr


class Advising(rr.Writer):
    def plan(self, splits, dest):
        return rr.Plan(next_step=f"Now upload {dest.name}")

    def write_part(self, part):
        (part.folder / "data").touch()

    def assemble(self, parts, scratch):
        return {"data": parts[0].folder / "data"}


def test_the_writers_advice_is_the_last_line(source, place, monkeypatch):
    monkeypatch.setattr(rr.api.default_registry, "_registered", {})
    rr.register(rr.Format("advising", "", 1, writer=Advising))
    command = ["convert", source, place / "out", "--to=advising"]
    assert "upload" not in cli(*command, "--dry-run").stdout
    assert cli(*command).stdout.splitlines()[-1] == "Now upload out"


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (lambda part: {"data": part.folder}, "'data', which is a folder"),
        (lambda part: {"data": part.folder / "absent"}, "which does not exist"),
        (lambda part: {"data": str(part.folder / "data")}, "has to return"),
        (lambda part: part.folder, "has to return"),
    ],
    ids=["folder", "missing", "text", "bare folder"],
)
def test_a_writer_has_to_name_its_files(source, place, layout, cause):
    class Careless(Advising):
        def assemble(self, parts, scratch):
            return layout(parts[0])

    with pytest.raises(rr.FormatError, match=cause):
        rr.convert(rr.open(source), place / "out", rr.Format("careless", "", 1, writer=Careless))
    assert not (place / "out").exists()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda data: rr.convert(data, None, "npz"), "a path as dest"),
        (lambda data: rr.convert(data, "out", "npz", executor=4), "Executor, not 4"),
        (lambda data: rr.sample("npz", None), "path of a folder"),
        (lambda data: rr.stats(data, 3), "list of fields"),
        (lambda data: rr.stats(data)["x"].quantile("median"), "from 0 to 1"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_bad_usage(call, cause):
    with pytest.raises(rr.UsageError, match=cause):
        call(rr.from_episodes([{"x": np.zeros(2)}]))


def test_fields_that_are_copied_make_fewer_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_OUTPUT", 6400)
    splits = {None: rr.from_episodes([{"frames": np.zeros((1, 800))}] * 64)}
    plans = rr.Plan(), rr.Plan(copied=["frames"])
    assert [len(parts.divide(splits, plan)) for plan in plans] == [64, 4]
