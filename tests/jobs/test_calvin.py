"""Reading CALVIN, and converting it to TFRecords."""

import os
import pickle
import shutil
import zipfile
from functools import partial

import numpy as np
import pytest

import rollreg as rr
from rollreg import codecs
from rollreg.testing import assert_same
from rollreg_calvin import serialize_example, write_tfrecords
from tests.helpers import cli, contents, episodes, flip_bit, python, truncate
from tests.jobs import calvin_data as data

ANNOTATIONS = "lang_annotations/auto_lang_ann.npy"
VIEWS = {"language": (data.SPANS, data.TEXTS), "play": (data.PLAY, ["", ""])}


def expected(view="language", seed=0):
    load = partial(data.frame, seed=seed)
    return [data.episode(*pair, load) for pair in zip(*VIEWS[view], strict=True)]


def assert_records(folder, wanted):
    names = sorted(file.name for file in folder.glob("[!.]*"))
    assert names == [f"{number:07d}.tfrecord" for number in range(len(wanted))]
    assert_same(episodes(rr.open(folder)), list(map(data.as_records, wanted)))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The splits reuse frame numbers, with other content."""
    root = tmp_path_factory.mktemp("calvin") / "task_D_D"
    for seed, name in enumerate(["training", "validation"]):
        data.write_split(root / name, seed)
    found = {"root": root}
    for name, method in {"zip": zipfile.ZIP_DEFLATED, "stored": zipfile.ZIP_STORED}.items():
        with zipfile.ZipFile(root.with_name(f"{name}.zip"), "w", method) as archive:
            for file, content in contents(root).items():
                with archive.open(f"task_D_D/{file}", "w", force_zip64=True) as member:
                    member.write(content)
        found[name] = root.with_name(f"{name}.zip")
    return found


@pytest.fixture
def split(tmp_path, sources):
    return shutil.copytree(sources["root"] / "training", tmp_path / "training")


@pytest.mark.slow
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kind", ["root", "zip", "stored"])
def test_both_splits_are_read_and_written(tmp_path, sources, kind, view):
    assert rr.splits(sources[kind]) == ["training", "validation"]
    write_tfrecords(sources[kind], tmp_path, view=view)
    for seed, name in enumerate(["training", "validation"]):
        assert_same(episodes(rr.open(sources[kind], split=name, view=view)), expected(view, seed))
        assert_records(tmp_path / name, expected(view, seed))


@pytest.mark.parametrize("view", VIEWS)
def test_the_command_converts_a_split_folder(tmp_path, split, view):
    cli("convert", split, tmp_path / "out", "--to", "calvin-tfrecord", "-o", f"view={view}")
    assert_records(tmp_path / "out", expected(view))


def test_a_root_needs_a_split_to_open(sources):
    with pytest.raises(rr.RollregError, match="training, validation"):
        rr.open(sources["root"])


def test_the_bytes_depend_on_nothing_but_the_data(tmp_path, sources, split):
    write_tfrecords(split, tmp_path / "a", workers=0)
    write_tfrecords(sources["zip"], tmp_path / "b", split="training", workers=3)
    a, b = ([f.read_bytes() for f in sorted(tmp_path.glob(f"{n}/*.tfrecord"))] for n in "ab")
    assert len(a) == len(data.SPANS)
    assert a == b


@pytest.mark.slow
def test_it_imports_no_tensorflow(tmp_path, split):
    code = "import sys, rollreg_calvin as c; c.write_tfrecords(*sys.argv[1:]); print(*sys.modules)"
    assert "tensorflow" not in python(code, split, tmp_path / "out").split()


def test_older_data_has_six_digits_and_annotations_beside_the_frames(tmp_path):
    old = data.write_split(tmp_path / "old", pattern="episode_%06d.npz")
    (old / ANNOTATIONS).rename(old / "auto_lang_ann.npy")
    assert_same(episodes(rr.open(old)), expected())


def test_other_annotations_are_read_only_when_named(split):
    data.write_annotations(split / "lang_clip/auto_lang_ann.npy", [(101, 102)], ["other"])
    assert len(rr.open(split).episodes) == len(data.SPANS)
    found = episodes(rr.open(split, annotations="lang_clip"))
    assert_same(found, [data.episode((101, 102), "other")])


def test_the_embeddings_are_a_field_on_request(split):
    dataset = rr.open(split, embeddings=True)
    for number, episode in enumerate(dataset.episodes):
        assert_same(episode["emb"], np.full((len(episode), 1, 4), number, "f4"))
    with pytest.raises(rr.UsageError, match="play view"):
        rr.open(split, view="play", embeddings=True)


@pytest.mark.parametrize("stored", [None, [], np.ones((2, 4)), ["a"], [[[1.0], [1.0, 2.0]]]])
def test_embeddings_that_do_not_fit_matter_only_when_asked_for(split, stored):
    language = {"ann": ["lift"], "emb": stored}
    np.save(split / ANNOTATIONS, {"language": language, "info": {"indx": [(100, 101)]}})
    assert len(rr.open(split)) == 2
    with pytest.raises(rr.DataError, match=r"auto_lang_ann\.npy.*language/emb"):
        rr.open(split, embeddings=True)


def test_one_step_serialises_to_the_payload_of_its_record(tmp_path, split):
    write_tfrecords(split, tmp_path / "out")
    (first, last), text = data.SPANS[1], data.TEXTS[1]
    with rr.locate(tmp_path / "out/0000001.tfrecord").reader() as file:
        records = [bytes(codecs.read_record(file, at)) for at in codecs.record_offsets(file)]
    for number, record in zip(range(first, last + 1), records, strict=True):
        arrays = [data.frame(number)[name] for name in data.WRITTEN.values()]
        assert serialize_example(*arrays, text, number == last) == record
        arrays = [np.asfortranarray(a.astype(a.dtype.newbyteorder())) for a in arrays]
        assert serialize_example(*arrays, text.encode(), int(number == last)) == record
    with pytest.raises(rr.UsageError, match="text or bytes"):
        serialize_example(*arrays, None, 0)
    with pytest.raises(rr.UsageError, match="no tensor of"):
        serialize_example(None, *arrays[1:], text, 0)


def test_a_huge_span_is_one_fault_and_the_others_convert(tmp_path, split):
    data.write_annotations(split / ANNOTATIONS, [(100, 9_999_999), (101, 102)], ["huge", "sound"])
    report = write_tfrecords(split, tmp_path / "out", on_error="skip")
    assert (report.written, len(report.faults)) == (1, 1)
    assert "auto_lang_ann.npy: a span claims 9999900 frames" in str(report.faults[0])


def test_a_split_of_records_is_listed_whatever_else_its_folder_holds(
    tmp_path, sources, monkeypatch
):
    write_tfrecords(sources["root"], tmp_path / "out")
    for number in range(1100):
        (tmp_path / f"out/validation/{number}.txt").touch()
    listing = rr.Source.iterdir

    def records_last(folder):
        return iter(sorted(listing(folder), key=lambda file: file.suffix == ".tfrecord"))

    monkeypatch.setattr(rr.Source, "iterdir", records_last)
    assert rr.splits(tmp_path / "out", "calvin-tfrecord") == ["training", "validation"]


def test_shuffled_windows_hold_the_right_frames(split):
    windows = rr.open(split).windows({"actions": range(3), "next": ("rgb_static", [1])})
    order = np.random.default_rng(0).permutation(len(windows))
    anchors = [n for first, last in data.SPANS for n in range(first, last - 1)]
    for anchor, sample in zip(np.take(anchors, order), windows.__getitems__(order), strict=True):
        frames = data.episode((anchor, anchor + 2), "")
        assert_same(sample["actions"], frames["actions"])
        assert_same(sample["next"], frames["rgb_static"][1:2])
        assert_same(sample["rgb_static"], frames["rgb_static"][0])


@pytest.mark.parametrize("by", ["episode", "step"])
@pytest.mark.parametrize("copy", [None, "packed", "calvin-tfrecord"])
def test_a_split_shares_no_frame(tmp_path, split, by, copy):
    dataset = rr.open(split)
    if copy:
        rr.convert(dataset, tmp_path / "copy", copy)
        dataset = rr.open(tmp_path / "copy")
    dataset = dataset.rename({dataset.roles.actions[0]: "actions"}).select("actions")
    for seed, fraction in enumerate([0.2, 0.4, 0.5, 0.7, 0.9]):
        sides = dataset.split(fraction, by=by, shuffle=bool(seed), seed=seed)
        first, second = (set(side[:]["actions"][:, 0]) for side in sides)
        assert first
        assert second
        assert not first & second
        assert sum(map(len, sides)) == len(dataset)


@pytest.mark.parametrize("by", ["episode", "step"])
def test_a_split_of_both_views_shares_no_frame(sources, by):
    language = rr.open(sources["root"], split="training")
    play = rr.open(sources["root"] / "training", view="play")
    both = rr.concat([language, play]).select("actions")
    for seed in range(4):
        sides = both.split(0.5, by=by, shuffle=True, seed=seed)
        first, second = (set(side[:]["actions"][:, 0]) for side in sides)
        assert first
        assert second
        assert not first & second


def test_the_real_index_files(real_data):
    for name in ("training", "validation"):
        folder = real_data / "calvin-index" / name
        ((first, last),) = np.load(folder / "ep_start_end_ids.npy").tolist()
        (episode,) = rr.open(folder.parent, split=name, view="play").episodes
        assert len(episode) == last - first + 1 == np.load(folder / "ep_lens.npy")
        with pytest.raises(rr.DataError, match=f"episode_{first:07d}.npz"):
            episode["actions"]
        scenes = folder / "scene_info.npy"
        found = rr.codecs.read_pickled_npy(rr.locate(scenes))
        assert found == np.load(scenes, allow_pickle=True).item()


def resaved(**changes):
    def damage(path):
        np.savez(path, **{k: v for k, v in (data.frame(111) | changes).items() if v is not None})

    return damage


def flip_in(member):
    def damage(path):
        np.savez(path, **data.frame(111))
        flip_bit(path, path.read_bytes().index(data.frame(111)[member].tobytes()) + 9)

    return damage


DAMAGE = {
    "missing": (os.unlink, ""),
    "truncated": (partial(truncate, share=0.3), "truncated"),
    "empty": (partial(truncate, share=0), "truncated"),
    "shape": (resaved(robot_obs=np.ones(14)), r"expected float64 \(15,\)"),
    "dtype": (resaved(actions=np.ones(7, "i8")), r"expected float64 \(7,\)"),
    "no member": (resaved(rgb_gripper=None), "rgb_gripper"),
} | {f"bit of {member}": (flip_in(member), "CRC") for member in data.WRITTEN.values()}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_bad_frame_is_named_and_no_record_file_appears(tmp_path, split, damage, cause, zipped):
    damage(split / "episode_0000111.npz")
    source = shutil.make_archive(tmp_path / "z", "zip", split) if zipped else split
    with pytest.raises(rr.DataError, match=rf"episode_0000111\.npz.*{cause}"):
        write_tfrecords(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert not list(tmp_path.rglob("*.tfrecord"))


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [0, 2, 4])
@pytest.mark.parametrize("route", ["mkdir", "eval", "save", "loads"])
def test_a_pickle_that_would_run_code_is_refused(tmp_path, split, route, protocol):
    mark = str(tmp_path / "ran.npy")
    payload = {
        "mkdir": Calls(os.mkdir, mark),
        "eval": Calls(eval, f"open({mark!r}, 'w').close()"),
        "save": Calls(np.save, mark, 1),
        "loads": Calls(pickle.loads, pickle.dumps(Calls(os.mkdir, mark))),
    }[route]
    with (split / ANNOTATIONS).open("wb") as file:
        header = {"descr": "|O", "fortran_order": False, "shape": ()}
        np.lib.format.write_array_header_1_0(file, header)
        pickle.dump({"language": payload}, file, protocol)
    with pytest.raises(rr.DataError, match=r"auto_lang_ann\.npy.*not allowed"):
        rr.open(split)
    assert not os.path.exists(mark)
    np.load(split / ANNOTATIONS, allow_pickle=True)
    assert os.path.exists(mark)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (os.unlink, 'view="play"'),
        (truncate, "corrupt"),
        (lambda file: np.save(file, {"language": {}}), "language/ann and info/indx"),
        (partial(data.write_annotations, spans=[(9, 3)], texts=["a"]), "span 0"),
        (partial(data.write_annotations, texts=["a"]), "each of 6 spans"),
    ],
)
def test_bad_annotations_are_named(split, damage, cause):
    damage(split / ANNOTATIONS)
    with pytest.raises(rr.DataError, match=rf"auto_lang_ann\.npy.*{cause}"):
        rr.open(split)


def test_records_keep_their_metadata_when_files_are_deleted_or_added(tmp_path, split):
    write_tfrecords(split, out := tmp_path / "out")
    (out / "0000000.tfrecord").rename(out / "0000099.tfrecord")
    source, copy = rr.open(split), rr.open(out)
    assert [e.meta for e in copy.episodes] == [e.meta for e in source.episodes[1:]] + [{}]
    assert_same(np.diff(copy.episodes.stored_at[:-1]), np.diff(source.episodes.stored_at[1:]))
    roles = {"action": "action:target", "terminate_episode": "last", "instruction": "instruction"}
    assert roles.items() <= copy.roles.items()
    (out / ".episodes.json").unlink()
    assert rr.open(out).roles == copy.roles
