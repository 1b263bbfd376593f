"""TFDS as the reader and the writer that rollreg has to agree with."""

import io

import numpy as np
from PIL import Image

from rollreg.testing import assert_same


def import_tfds():
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()
    return tfds


def flat(tree, prefix=""):
    leaves = {}
    for key, value in tree.items():
        is_dict = hasattr(value, "items")
        leaves |= flat(value, f"{prefix}{key}/") if is_dict else {prefix + key: value}
    return leaves


def as_array(value):
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype != object:
        return array
    texts = [text.decode("utf-8", "surrogateescape") for text in array.flat]
    return np.array(texts, object).reshape(array.shape)


def load(folder, split="train", exact_jpeg=()):
    """Each episode as (a list of steps, its other features), by path.

    TFDS decodes JPEG with a fast, inexact method. The observations named in `exact_jpeg` come
    from TFDS undecoded, and Pillow decodes them.
    """
    tfds = import_tfds()
    skipped = {"steps": {"observation": {name: tfds.decode.SkipDecoding() for name in exact_jpeg}}}
    episodes = tfds.builder_from_directory(folder).as_dataset(
        split=split,
        read_config=tfds.ReadConfig(interleave_cycle_length=1),
        decoders=skipped if exact_jpeg else None,
    )
    found = []
    for episode in tfds.as_numpy(episodes):
        steps = list(map(flat, episode.pop("steps")))
        for step in steps:
            for name in (f"observation/{name}" for name in exact_jpeg):
                step[name] = np.asarray(Image.open(io.BytesIO(step[name])))
        steps = [{name: as_array(value) for name, value in step.items()} for step in steps]
        found.append((steps, {name: as_array(value) for name, value in flat(episode).items()}))
    return found


def assert_tfds_reads(folder, dataset, split="train", exact_jpeg=()):
    """TFDS gives every field of the dataset, and those that are added. Return the metadata."""
    found = load(folder, split, exact_jpeg)
    for (steps, _), episode in zip(found, dataset.episodes, strict=True):
        numbers = np.arange(len(episode))
        expected = {"is_first": numbers == 0, "is_last": numbers == len(episode) - 1}
        expected |= episode.read()
        if "instruction" in expected:
            expected.setdefault("language_instruction", expected["instruction"])
        assert_same(steps, [{name: v[n, ...] for name, v in expected.items()} for n in numbers])
    return [meta for _, meta in found]


def write(folder, features, episodes):
    """Have TFDS write a split `train`, and return its folder."""
    tfds = import_tfds()
    identity = tfds.core.DatasetIdentity("made", tfds.core.Version("1.0.0"), str(folder), "tests")
    folder.mkdir(parents=True, exist_ok=True)
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict(features))
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=2)
    writer.initialize_splits(["train"])
    writer.add_examples({"train": episodes})
    writer.close_all()
    return folder
