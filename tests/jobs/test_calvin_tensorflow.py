"""TensorFlow parses the records that rollreg writes, and rollreg those that TensorFlow writes."""

import shutil

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_calvin import write_tfrecords
from tests.helpers import episodes, flip_bit, truncate
from tests.jobs import calvin_data as data

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(params=["synthetic", "real"])
def split(request, tmp_path):
    """A split's folder, and its episodes."""
    folder, spans, texts = tmp_path / "split", data.SPANS, data.TEXTS
    if request.param == "synthetic":
        data.write_split(folder)
    else:
        spans, texts = [(1, 2), (0, 2)], ["turn on the light", "open the drawer"]
        data.write_annotations(folder / "lang_annotations/auto_lang_ann.npy", spans, texts)
        frames = sorted(request.getfixturevalue("real_data").glob("calvin-frames/*.npz"))
        for number in range(3):
            shutil.copy(frames[number % 2], folder / f"episode_{number:07d}.npz")

    def load(number):
        with np.load(folder / f"episode_{number:07d}.npz") as archive:
            return dict(archive)

    return folder, [data.episode(*pair, load) for pair in zip(spans, texts, strict=True)]


def write_with_tensorflow(tf, path, steps, compression=""):
    def strings(value):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))

    with tf.io.TFRecordWriter(str(path), compression) as file:
        for t, text in enumerate(steps["instruction"]):
            record = {k: strings(tf.io.serialize_tensor(steps[k][t]).numpy()) for k in data.WRITTEN}
            last = tf.train.Int64List(value=[steps["terminate_episode"][t]])
            record["instruction"] = strings(text.encode())
            record["terminate_episode"] = tf.train.Feature(int64_list=last)
            example = tf.train.Example(features=tf.train.Features(feature=record))
            file.write(example.SerializeToString())


def test_every_member_is_read_as_stored(split):
    assert_same(episodes(rr.open(split[0])), split[1])


def test_tensorflow_parses_what_rollreg_wrote(tf, tmp_path, split):
    folder, wanted = split
    write_tfrecords(folder, tmp_path / "out")
    for number, steps in enumerate(map(data.as_records, wanted)):
        write_with_tensorflow(tf, tmp_path / "plain", steps)
        ours, theirs = (
            [tf.train.Example.FromString(r.numpy()) for r in tf.data.TFRecordDataset(str(path))]
            for path in (tmp_path / f"out/{number:07d}.tfrecord", tmp_path / "plain")
        )
        assert ours == theirs
        action = ours[-1].features.feature["action"].bytes_list.value[0]
        assert_same(tf.io.parse_tensor(action, tf.float64).numpy(), steps["action"][-1])


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_rollreg_reads_what_tensorflow_wrote(tf, tmp_path, split, compression):
    wanted = list(map(data.as_records, split[1]))
    (out := tmp_path / "out").mkdir()
    for number, steps in enumerate(wanted):
        write_with_tensorflow(tf, out / f"{number:07d}.tfrecord", steps, compression)
    assert_same(episodes(rr.open(out)), wanted)


@pytest.mark.parametrize("damage", [truncate, lambda path: flip_bit(path, 500)])
def test_a_damaged_record_file_is_named(tf, tmp_path, damage):
    file = tmp_path / "0000000.tfrecord"
    write_with_tensorflow(tf, file, data.as_records(data.episode((0, 3), "go")))
    damage(file)
    with pytest.raises(rr.DataError, match=r"0000000\.tfrecord: (truncated|corrupt)"):
        episodes(rr.open(tmp_path))
