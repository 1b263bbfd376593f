import json
import os
import shutil

import numpy as np
import pytest

import rollreg as rr
from tests.damage import identical, rewrite
from tests.helpers import cli, episodes, flip_bit, python, sample, truncate

READABLE = [name for name, format in rr.formats().items() if format.open and format.sample]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    root = tmp_path_factory.mktemp("samples")
    return {name: sample(name, root / name) for name in READABLE}


@pytest.fixture
def copy_of(samples, tmp_path):
    def copy(format):
        original = samples[format]
        return (shutil.copytree if original.is_dir() else shutil.copy)(
            original, tmp_path / original.name
        )

    return copy


def largest_file(source, pattern="*"):
    files = sorted(source.rglob(pattern)) if source.is_dir() else [source]
    return max((file for file in files if file.is_file()), key=lambda file: file.stat().st_size)


def resave(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays |= {name: change(arrays.get(name)) for name, change in changes.items()}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def places(faults, root):
    """Each fault's file, episode and field."""
    return {(os.path.relpath(f.file, root), f.episode, f.field) for f in faults}


@pytest.mark.slow
@pytest.mark.parametrize("format", READABLE)
@pytest.mark.parametrize(
    "damage", [truncate, lambda path: truncate(path, 0), os.unlink], ids=["cut", "empty", "lost"]
)
def test_every_format_names_a_missing_or_truncated_file(copy_of, format, damage):
    file = largest_file(source := copy_of(format))
    if damage is os.unlink and format in ("atari-sequences", "calvin-tfrecord", "aloha", "hdf5"):
        # No index lists their files, so one file less is just a smaller dataset.
        file.unlink()
        file.symlink_to("nowhere")
    else:
        damage(file)
    # LeRobot's index is found by listing its folder, so its name is lost with it.
    allowed = {str(file), str(source / "meta/episodes")}
    (named,) = allowed & {fault.file for fault in rr.check(source, format)}
    assert named in cli("check", source, "--format", format, code=1).stdout


@pytest.mark.parametrize(
    ("format", "original", "stray"),
    [
        ("npz", "0.npz", "extra.npz"),
        ("packed", "0-image.npy", "extra.npy"),
        ("rollouts", "basket/ep000/rollout.npz", "basket/ep900/rollout.npz"),
        ("calvin", "episode_0001000.npz", "episode_0000005.npz"),
        ("calvin-tfrecord", "0000000.tfrecord", "0000000 (copy).tfrecord"),
        ("atari-sequences", "data_atari_seq/catch/train_0.npz", "data_atari_seq/catch/x.npz"),
    ],
)
def test_a_stray_file(copy_of, format, original, stray):
    source = copy_of(format)
    (source / stray).parent.mkdir(exist_ok=True)
    shutil.copy(source / original, source / stray)
    (fault,) = rr.check(source)
    assert (fault.file, fault.message[:5]) == (str(source / stray), "stray")


def test_all_faults_are_listed_with_file_episode_and_field(copy_of):
    source = copy_of("npz")
    (source / "0.npz").unlink()
    resave(source / "1.npz", action=lambda array: array[:-1])
    resave(source / "2.npz", state=lambda array: array[..., None], reward=lambda array: None)
    resave(source / "3.npz", reward=lambda array: array.astype(str))
    resave(source / "4.npz", depth=lambda array: np.where(array < 0.5, np.inf, array))
    flip_bit(source / "5.npz", 5000)
    shallow = {
        ("0.npz", "0", None),
        ("1.npz", "1", "action"),
        ("2.npz", "2", "state"),
        ("2.npz", "2", "reward"),
        ("3.npz", "3", "reward"),
    }
    assert places(rr.check(source), source) == shallow
    deep = shallow | {("4.npz", "4", "depth"), ("5.npz", "5", "image")}
    assert places(rr.check(source, deep=True), source) == deep
    assert len(cli("check", source, "--deep", code=1).stdout.splitlines()) >= len(deep)
    assert cli("check", source, "--deep", "--json", code=1).stdout.count('"message"') == len(deep)


@pytest.mark.parametrize("manifest", [True, False], ids=["manifest", "bare"])
@pytest.mark.parametrize(
    "change",
    [lambda array: array[:, :1], lambda array: array.astype(np.float64)],
    ids=["shape", "dtype"],
)
def test_a_shape_or_dtype_unlike_the_others(copy_of, manifest, change):
    source = copy_of("npz")
    if not manifest:
        (source / "rollreg-npz.json").unlink()
    resave(source / "2.npz", state=change)
    assert places(rr.check(source), source) == {("2.npz", "2", "state")}


def test_rollouts_that_disagree_with_their_manifest_or_themselves(copy_of):
    source = copy_of("rollouts")
    shutil.rmtree(source / "basket/ep000")
    resave(source / "drawer/ep001/rollout.npz", wrist_image=lambda array: array[1:])
    resave(
        source / "basket/ep002/rollout.npz",
        base_image=lambda array: None,
        language_mask=lambda array: array[:, 1:],
    )
    assert places(rr.check(source), source) == {
        ("basket/ep000/rollout.npz", "basket/ep000", None),
        ("drawer/ep001/rollout.npz", "drawer/ep001", "wrist_image"),
        ("basket/ep002/rollout.npz", "basket/ep002", "base_image"),
        ("basket/ep002/rollout.npz", "basket/ep002", "language_mask"),
    }


def test_calvin_names_each_frame_in_every_split(copy_of, tmp_path):
    root = tmp_path / "root"
    for split in ("training", "validation"):
        shutil.copytree(
            copy_of("calvin") if split == "training" else root / "training", root / split
        )
    (root / "training/episode_0001000.npz").unlink()
    resave(root / "validation/episode_0001001.npz", robot_obs=np.float32)
    resave(root / "validation/episode_0001002.npz", actions=lambda array: array * np.nan)
    first = rr.open(root, split="training").filter(lambda e: e.meta["first_frame"] == 1000)
    episode = first.episodes[0].id
    assert places(rr.check(root, deep=True), root) == {
        ("training/episode_0001000.npz", episode, None),
        ("validation/episode_0001001.npz", episode, "robot_obs"),
        ("validation/episode_0001002.npz", episode, "actions"),
    }
    assert len(rr.check(root, split="training")) == 1


def test_streams_of_different_lengths(copy_of):
    source = copy_of("pong")
    np.save(source / "actions.npy", np.zeros(5, np.int32))
    truncate(source / "rewards.npy")
    expected = {("actions.npy", None, "actions"), ("rewards.npy", None, "rewards")}
    assert places(rr.check(source), source) == expected


def test_nan_is_found_with_its_step(tmp_path):
    values = np.zeros((9, 2), np.float16)
    values[[4, 7], 1] = np.nan, -np.inf
    np.savez(tmp_path / "run.npz", x=values, fine=np.arange(9))
    assert rr.check(tmp_path) == []
    message = "NaN or infinity in 2 steps, first in step 4"
    assert rr.check(tmp_path, deep=True) == [
        rr.Fault(str(tmp_path / "run.npz"), "run", "x", message)
    ]


def test_a_sound_source_exits_0_and_a_missing_one_1(samples, tmp_path):
    assert "message" not in json.dumps(json.loads(cli("check", samples["npz"], "--json").stdout))
    assert "no such file" in cli("check", tmp_path / "absent", code=1).output


@pytest.mark.slow
@pytest.mark.parametrize(
    "format", ["npz", "rollouts", "calvin", "dqn-replay", "calvin-tfrecord", "rlds"]
)
def test_a_flipped_bit_in_a_checksummed_file(copy_of, format):
    """The data is right, or both reading and a deep check name the file."""

    def read():
        data = rr.open_splits(source, format)
        splits = data.values() if isinstance(data, dict) else [data]
        return [episode for split in splits for episode in episodes(split)]

    # CALVIN's annotations are larger than a frame, and have no checksum.
    file = largest_file(source := copy_of(format), "*.npz" if format == "calvin" else "*")
    sound, expected, refused = file.read_bytes(), read(), 0
    for offset in np.random.default_rng(0).integers(len(sound), size=4):
        flip_bit(rewrite(file, sound), offset, offset % 8)
        try:
            found = read()
        except rr.DataError as error:
            named = [error.file, *(fault.file for fault in rr.check(source, format, deep=True))]
        else:
            assert len(found) == len(expected)
            assert all(map(identical, found, expected))
            continue
        assert len(named) > 1
        assert all(name.startswith(str(file)) for name in named)
        refused += 1
    assert refused


_WITH_BOUNDS_CHECKED = """
import itertools, pathlib, sys
import numpy as np
import rollreg as rr
from rollreg_pooling import pool_features

root, outcomes = pathlib.Path(sys.argv[1]), set()
sound = dict.fromkeys(["base_image", "wrist_image", "language"], (3, 4, 8))
sound["language_mask"] = (3, 4)
(root / "manifest.csv").write_text("dir,n_policy\\na,3\\nb,3\\n")
for name, axis, size in itertools.product(sound, range(3), (0, 1, 9)):
    wrong = sound | {name: (*sound[name][:axis], size, *sound[name][axis + 1 :])}
    for folder, shapes in (("a", sound), ("b", wrong)):
        (root / folder).mkdir(exist_ok=True)
        arrays = {k: np.ones(s, bool if "mask" in k else "f2") for k, s in shapes.items()}
        np.savez(root / folder / "rollout.npz", **arrays)
    try:
        pool_features(root, root.parent / "out.npz", overwrite=True)
        with np.load(root.parent / "out.npz") as out:
            means = [0, 1] if size == 0 else [1]
            assert (out["a"] == 1).all() and np.isin(out["b"], means).all(), wrong
        outcomes.add("right")
    except rr.DataError:
        outcomes.add("refused")
print(sorted(outcomes))
"""


@pytest.mark.slow
def test_no_kernel_reads_out_of_bounds_when_shapes_lie(tmp_path, monkeypatch):
    """These files have sound checksums, so they get as far as the kernels."""
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    (tmp_path / "root").mkdir()
    assert python(_WITH_BOUNDS_CHECKED, tmp_path / "root") == "['refused', 'right']\n"


def test_tokens_that_their_mask_leaves_out_may_hold_nan(tmp_path):
    mask, tokens = np.tile([True, True, False], (4, 1)), np.ones((4, 3, 2), np.float16)
    tokens[:, 2] = np.nan
    spoilt = tokens.copy()
    spoilt[3, 1, 0] = np.inf
    episodes = [{"language": values, "language_mask": mask} for values in (tokens, spoilt)]
    rr.convert(rr.from_episodes(episodes), tmp_path / "out", "npz")
    assert [(f.episode, f.field, f.message) for f in rr.check(tmp_path / "out", deep=True)] == [
        ("1", "language", "NaN or infinity in 1 steps, first in step 3")
    ]
