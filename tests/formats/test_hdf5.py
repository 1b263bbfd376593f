"""robomimic and D4RL, and what the HDF5 formats share."""

import multiprocessing
import re
import threading

import h5py
import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from tests.helpers import cli, episodes, python, sample, truncate

FORMATS = ["robomimic", "minari", "d4rl"]


def write(path, arrays, file_options=None, chunk_rows=None, **options):
    with h5py.File(path, "w", **file_options or {}) as root:
        for name, values in arrays.items():
            if chunk_rows:
                options["chunks"] = (chunk_rows, *np.shape(values)[1:])
            root.create_dataset(name, data=values, **options if np.ndim(values) else {})
    return path


def demo(number, steps=4):
    rng = np.random.default_rng(number)
    return {
        "actions": rng.normal(size=(steps, 7)),
        "dones": np.arange(steps) % 2,  # Demos go on after they have succeeded.
        "obs/image": rng.integers(256, size=(steps, 100, 100, 3), dtype=np.uint8),
        "next_obs/gripper": rng.random(steps) > 0.5,
    }


def write_demos(path, numbers=(10, 2, 0), file_options=None, **options):
    arrays = {f"data/demo_{n}/{k}": v for n in numbers for k, v in demo(n, 4 + n).items()}
    return write(path, arrays, file_options, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "gzip"},
        {"chunks": True},
        {"chunk_rows": 1},
        {"chunk_rows": 3},
        {"chunk_rows": 3, "file_options": {"libver": "latest"}},
        {"chunk_rows": 1, "file_options": {"userblock_size": 512}},
        {"file_options": {"userblock_size": 512}},
    ],
    ids=str,
)
def test_demos_are_in_numeric_order_however_they_are_stored(tmp_path, options):
    data = rr.open(write_demos(tmp_path / "demos.hdf5", **options))
    assert [episode.id for episode in data.episodes] == ["demo_0", "demo_2", "demo_10"]
    plain = rr.from_episodes(demo(n, 4 + n) for n in (0, 2, 10))
    assert data.specs == plain.specs
    assert_same(episodes(data), episodes(plain))
    assert_same(data.take(rows := [23, 11, 0, 23, 12, 19]), plain.take(rows))


@pytest.mark.parametrize("format", ["robomimic", "d4rl"])
def test_a_folder_stands_for_its_only_file(tmp_path, format):
    file = sample(format, tmp_path)
    (tmp_path / "README.md").write_text("Notes.")
    assert_same(episodes(rr.open(tmp_path)), episodes(rr.open(file)))
    assert rr.check(tmp_path, format, deep=True) == []


def test_a_folder_of_two_d4rl_files_is_not_one_dataset(tmp_path):
    file = sample("d4rl", tmp_path)
    (tmp_path / "second.h5").write_bytes(file.read_bytes())
    for name in (None, "d4rl"):
        with pytest.raises(rr.RollregError, match=rf"Did you mean .*{file.name}.*second\.h5"):
            rr.open(tmp_path, name)


def test_attributes_odd_dtypes_and_empty_states(tmp_path):
    with h5py.File(path := write_demos(tmp_path / "demos.hdf5", [0]), "a") as root:
        root["data"].attrs.update(env_args='{"env_name": "Lift"}', total=4)
        group = root["data/demo_0"]
        group.attrs.update(num_samples=4, model_file=np.bytes_(b"<mujoco/>"), init=np.ones(2, "f4"))
        group["states"], group["success"] = np.array([]), True
        group["big_endian"], group["words"] = np.arange(4, dtype=">f4"), ["a", "größe", "", "d"]
        group["alias"] = h5py.SoftLink("/data/demo_0/actions")
        shifted = h5py.h5t.STD_I32LE.copy()  # It has numpy's size, but not its bytes.
        shifted.set_precision(16)
        shifted.set_offset(8)
        h5py.h5d.create(group.id, b"shifted", shifted, h5py.h5s.create_simple((4,)))
        group["shifted"][:] = [1, -2, 3, 4]
    (episode,) = (data := rr.open(path)).episodes
    extra = {"big_endian": np.arange(4, dtype="f4"), "alias": demo(0)["actions"]}
    extra |= {"words": np.array(["a", "größe", "", "d"], object)}
    assert_same(episode.read(), demo(0) | extra | {"shifted": np.array([1, -2, 3, 4], "i4")})
    assert data.meta == {"env_args": '{"env_name": "Lift"}', "total": 4}
    meta = {"num_samples": 4, "model_file": "<mujoco/>", "init": np.ones(2, "f4"), "success": True}
    assert_same(dict(episode.meta), meta)


def test_arrays_that_cannot_be_fields_are_reported(tmp_path):
    with h5py.File(path := write_demos(tmp_path / "demos.hdf5", [0]), "a") as root:
        root["data/demo_0/pairs"], root["data/demo_0/camera"] = np.zeros(4, "i4,f4"), np.eye(3)
        root["notes"], root["data/demo_0_retake/actions"] = np.ones(2), np.ones((3, 7))
    data = rr.open(path)
    assert sorted(data.unread) == ["camera", "data/demo_0_retake", "notes", "pairs"]
    assert_same(data[:], demo(0))


def test_masks_are_splits_and_no_demo_is_lost(tmp_path):
    with h5py.File(path := write_demos(tmp_path / "demos.hdf5", [0, 1, 2, 10]), "a") as root:
        root["mask/train"] = np.array(["demo_10", "demo_2"], "S")
        root["mask/valid"], root["mask/empty"] = ["demo_0"], np.array([], "S1")
    cli("convert", path, tmp_path / "out", "--to=packed", "--verify")
    ids = {k: [e.id for e in data.episodes] for k, data in rr.open_splits(tmp_path / "out").items()}
    assert ids == {"train": ["demo_2", "demo_10"], "valid": ["demo_0"], "unmasked": ["demo_1"]}
    assert len(rr.open(path, masks=False).episodes) == 4
    with pytest.raises(rr.UsageError, match="several splits"):
        rr.open(path)


def replace(name, value):
    def change(group):
        del group[name]
        group[name] = value

    return change


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda g: g.attrs.update(num_samples=5), "num_samples is 5, but there are 6"),
        (lambda g: g.pop("actions"), "expected an array of actions"),
        (lambda g: g.pop("dones"), "lacks it"),
        (replace("dones", np.arange(5)), "expected 6 steps, found 5"),
        (replace("dones", h5py.ExternalLink("other.hdf5", "/x")), "link to another file"),
        (replace("dones", h5py.SoftLink("/nowhere")), "cannot read /data/demo_2/dones"),
        (replace("dones", h5py.SoftLink("/data")), "contain each other"),
        (lambda g: g.create_dataset("x", (6,), "u1", external="other.bin"), "in another file"),
        (lambda g: g.create_dataset("x", (6, 1 << 40), "u1", chunks=True), "all but unwritten"),
    ],
    ids=range(9),
)
def test_a_bad_demo_costs_only_itself(tmp_path, change, problem):
    with h5py.File(path := write_demos(tmp_path / "demos.hdf5"), "a") as root:
        change(root["data/demo_2"])
    data = rr.open(path)
    assert_same(episodes(data.subset([0, 2])), [demo(0), demo(10, 14)])
    with pytest.raises(rr.DataError, match=f"demos.hdf5: .*{problem}.*episode 'demo_2'"):
        data.episodes[1].read()
    assert {(fault.file, fault.episode) for fault in rr.check(path)} == {(str(path), "demo_2")}


def test_a_mask_that_names_a_missing_demo(tmp_path):
    with h5py.File(path := write_demos(tmp_path / "demos.hdf5"), "a") as root:
        root["mask/train"] = ["demo_0", "demo_7"]
    assert [(f.episode, "no such demo" in f.message) for f in rr.check(path)] == [("demo_7", True)]


def test_a_damaged_chunk_is_found(tmp_path):
    with h5py.File(path := write_demos(tmp_path / "demos.hdf5", compression="gzip")) as root:
        at = root["data/demo_2/obs/image"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(at + 20)
        file.write(b"damage")
    assert [(f.episode, f.field) for f in rr.check(path, deep=True)] == [("demo_2", "obs/image")]


def test_a_compressed_chunk_is_decoded_whole(tmp_path):
    path = write_demos(tmp_path / "demos.hdf5", [10, 11], compression="gzip", chunk_rows=10)
    column = rr.open(path).view.columns["obs/image"]
    assert list(map(column.decoded_with, [9, 10, 14])) == [range(10), range(10, 14), range(14, 24)]


@pytest.mark.slow
@pytest.mark.parametrize("at", [16, 72])
@pytest.mark.parametrize("holder", ["attribute", "array"])
def test_a_damaged_global_heap_is_refused_and_does_not_hang(tmp_path, holder, at):
    with h5py.File(path := write_demos(tmp_path / "demos.hdf5", [0]), "a") as root:
        if holder == "array":
            root["data/demo_0/phase"] = list("abcd")
        else:
            root["data"].attrs.update(dict.fromkeys("abcd", "text"))
    content = bytearray(path.read_bytes())
    start = content.index(b"GCOL") + at
    content[start : start + 64] = bytes(64)
    path.write_bytes(content)
    code = "import signal, sys, rollreg as rr; signal.alarm(60)\n"
    code += "print(rr.check(sys.argv[1], deep=True))"
    assert re.search(r"demos\.hdf5.*global heap", python(code, path))


def test_a_file_that_is_replaced_is_not_read_by_its_old_offsets(tmp_path):
    data = rr.open(path := write_demos(tmp_path / "demos.hdf5"))
    write_demos(tmp_path / "new.hdf5", [3, 4, 5, 11]).replace(path)
    with pytest.raises(rr.DataError, match="changed after it was opened"):
        data[0]
    assert len(rr.open(path).episodes) == 4


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("share", [0, 0.01, 0.9])
def test_a_truncated_file_is_refused(tmp_path, format, share):
    source = sample(format, tmp_path / "data")
    truncate(file := next(tmp_path.rglob("*.hdf5")), share)
    with pytest.raises(rr.DataError, match=f"{file.name}: cannot be read as HDF5"):
        rr.open(source, format)
    assert file.name in cli("info", source, code=1).output


@pytest.mark.parametrize(("format", "other"), [*zip(FORMATS, np.roll(FORMATS, 1), strict=True)])
def test_another_layout_is_refused(tmp_path, format, other):
    sample(other, tmp_path)
    with pytest.raises(rr.DataError, match=r"\.hdf5: expected"):
        rr.open(next(tmp_path.rglob("*.hdf5")), format)


def send_first_step(data, connection):
    connection.send(data[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_while_another_thread_reads(tmp_path):
    data = rr.open(write_demos(tmp_path / "demos.hdf5", compression="gzip"))
    context, expected, stop = multiprocessing.get_context("fork"), data[0], threading.Event()

    def keep_reading():
        while not stop.is_set():
            data.episodes[2].read()

    (reader := threading.Thread(target=keep_reading)).start()
    try:
        for _ in range(10):
            receiver, sender = context.Pipe(duplex=False)
            (child := context.Process(target=send_first_step, args=(data, sender))).start()
            try:
                assert receiver.poll(60), "the child hangs"
                assert_same(receiver.recv(), expected)
            finally:
                child.kill()
                child.join()
    finally:
        stop.set()
        reader.join()


def test_a_process_can_end_with_a_file_open(tmp_path):
    code = "import sys, rollreg as rr; data = rr.open(sys.argv[1]); print(len(data[:]['actions']))"
    assert python(code, write_demos(tmp_path / "demos.hdf5", compression="gzip")) == "24\n"


def flat(rows=7, **changes):
    arrays = {
        "observations": np.arange(rows * 3, dtype="f4").reshape(rows, 3),
        "actions": np.arange(rows)[:, None] / 3,
        "rewards": -np.arange(rows, dtype="f4"),
        "terminals": np.arange(rows) == 1,
        "timeouts": np.isin(np.arange(rows), [1, 2, 4]).astype("f4")[:, None],
        "infos/goal": np.arange(rows, dtype="i2"),
    }
    return {name: values for name, values in (arrays | changes).items() if values is not None}


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}], ids=str)
def test_d4rl_episodes_end_at_either_flag(tmp_path, options):
    about = {"metadata/algorithm": b"SAC", "metadata/policy/bias": np.ones(7)}
    data = rr.open(write(tmp_path / "flat.hdf5", flat() | about, **options))
    assert list(map(len, data.episodes)) == [2, 1, 2, 2]
    assert [episode.meta["unfinished"] for episode in data.episodes] == [False] * 3 + [True]
    assert_same(data[:], flat())
    assert_same(data.take([6, 0, 6]), {name: values[[6, 0, 6]] for name, values in flat().items()})
    assert_same(dict(data.meta), {"algorithm": "SAC", "policy/bias": np.ones(7)})


def test_d4rl_without_timeouts_refuses_what_would_cross_a_reset(tmp_path):
    data = rr.open(write(tmp_path / "flat.hdf5", flat(timeouts=None)))
    assert list(map(len, data.episodes)) == [2, 5]
    for use in (
        lambda: rr.transitions(data),
        lambda: data.windows({"actions": range(2)}),
        lambda: rr.convert(data, tmp_path / "out", "packed"),
    ):
        with pytest.raises(rr.RollregError, match="max_episode_steps="):
            use()


def test_d4rls_next_observations_show_its_timeouts(tmp_path):
    following = flat()["observations"] + 3
    following[[1, 4]] = -1
    data = rr.open(write(tmp_path / "flat.hdf5", flat(timeouts=None, next_observations=following)))
    assert list(map(len, data.episodes)) == [2, 3, 2]
    assert len(rr.transitions(data)) == 7


@pytest.mark.parametrize(
    ("limit", "lengths", "unfinished"),
    [(2, [2, 2, 2, 1], True), (3, [2, 3, 2], True), (5, [2, 5], False), (10**30, [2, 5], True)],
)
def test_d4rls_time_limit_counts_from_each_episodes_start(tmp_path, limit, lengths, unfinished):
    data = rr.open(write(tmp_path / "flat.hdf5", flat(timeouts=None)), max_episode_steps=limit)
    assert list(map(len, data.episodes)) == lengths
    assert [e.meta["unfinished"] for e in data.episodes] == [
        *[False] * len(lengths[1:]),
        unfinished,
    ]


def test_d4rls_stored_timeouts_override_the_limit(tmp_path):
    data = rr.open(write(tmp_path / "flat.hdf5", flat()), max_episode_steps=1)
    assert list(map(len, data.episodes)) == [2, 1, 2, 2]


@pytest.mark.parametrize(
    "changes",
    [{"rewards": np.ones(6)}, {"terminals": np.ones((7, 2))}, {"actions": None}],
    ids=lambda changes: next(iter(changes)),
)
def test_d4rl_arrays_have_to_agree(tmp_path, changes):
    with pytest.raises(rr.DataError, match=f"flat.hdf5: expected.*field {next(iter(changes))!r}"):
        rr.open(write(tmp_path / "flat.hdf5", flat(**changes)), "d4rl")


@pytest.mark.parametrize("name", ["door-expert-v0", "door-cloned-v1"])
def test_the_d4rl_files_of_tfds(real_data, name):
    data = rr.open(path := real_data / f"d4rl/{name}.hdf5")
    stored = {}
    with h5py.File(path) as root:
        root.visititems(lambda k, v: stored.update({k: v[()]} if hasattr(v, "shape") else {}))
    about = {k.removeprefix("metadata/"): stored.pop(k) for k in [*stored] if "metadata" in k}
    assert list(map(len, data.episodes)) == [200, 200]
    assert_same(data[:], stored)
    assert_same(dict(data.meta), {k: v if v.ndim else v.decode() for k, v in about.items()})
