"""RLDS with JPEG frames, an instruction, and all else that OpenVLA's and Octo's pipeline needs."""

import numpy as np
import pytest

import rollreg as rr
from rollreg import codecs
from rollreg.testing import assert_same
from tests.formats import tfds_oracle
from tests.formats.cameras import gradients, jpeg_dataset
from tests.helpers import cli, sample

FRAMES, NUMBERS = gradients(3), np.arange(6).reshape(3, 2) / 7
TEXT = np.array(["lift"] * 3, object)


def one(meta=None, **fields):
    return rr.from_episodes([fields], episode_meta=[meta or {}])


def as_the_pipeline_reads(data_dir, name, split="train"):
    """Each episode's steps and metadata, found by name and read with no step feature decoded."""
    import tensorflow as tf

    tfds = tfds_oracle.import_tfds()
    builder = tfds.core.read_only_builder.builder_from_files(name, data_dir=data_dir)

    def flatten(episode):
        steps = episode.pop("steps")
        length = tf.shape(tf.nest.flatten(steps)[0])[0]
        return steps, tf.nest.map_structure(lambda value: tf.repeat(value, length), episode)

    episodes = builder.as_dataset(
        split=split,
        decoders={"steps": tfds.decode.SkipDecoding()},
        read_config=tfds.ReadConfig(interleave_cycle_length=1),
    )
    return list(episodes.map(flatten).as_numpy_iterator())


@pytest.mark.slow
def test_every_kind_of_field_reaches_the_pipeline_as_numbers_or_an_image(tmp_path):
    import tensorflow as tf

    observed = {
        "joints": NUMBERS,
        "half": NUMBERS.astype("bfloat16"),
        "depth": np.ones((3, 4, 4), "f2"),
        "tokens": np.arange(900).reshape(3, 300),
        "tactile": np.ones((3, 4, 4, 6), "u1"),
    }
    steps = {f"obs/{name}": values for name, values in observed.items()}
    steps |= {"obs/cam/front": FRAMES, "actions": NUMBERS, "instruction": TEXT, "_len": NUMBERS}
    data = rr.from_episodes([steps | {"score": 0.1}], kinds={"obs/depth": "image"})
    report = rr.convert(data, tmp_path / "my_arm", "rlds", profile="openvla", verify=True)
    ((found, meta),) = as_the_pipeline_reads(tmp_path, "my_arm")
    files = found["observation"].pop("cam_front")
    assert set(map(codecs.image_format, files)) == {"jpeg"}
    assert abs(np.stack([tf.io.decode_image(f) for f in files]).astype(int) - FRAMES).max() <= 6
    floats = {name: observed[name].astype("f4") for name in ("joints", "half", "depth")}
    assert_same(found["observation"], observed | floats)
    assert_same(found["action"], NUMBERS.astype("f4"))
    assert found["language_instruction"].tolist() == [b"lift"] * 3
    assert "_len" not in found
    assert meta["episode_metadata"]["score"].tolist() == [0.1] * 3
    assert [note for note in report.notes if "lossy" in note] == [
        "lossy: JPEG at quality 95 changes the pixels of 'obs/cam/front'",
        "lossy: float32 replaces the dtype of 'obs/joints', 'obs/half', 'obs/depth', 'actions', "
        "'_len'",
    ]


def test_calvin_gets_the_folder_and_the_splits_that_the_pipeline_looks_for(tmp_path):
    data = rr.open(sample("calvin", tmp_path / "in")).select("rgb_static", "actions", "instruction")
    splits = {"training": data.subset([0, 1]), "validation": data.subset([2])}
    rr.convert(splits, tmp_path / "My Data", "rlds", profile="openvla", verify=True)
    ((steps, _),) = as_the_pipeline_reads(tmp_path / "My Data", "my_data", "val")
    assert_same(steps["action"], data.episodes[2]["actions"].astype("f4"))
    assert list(steps["observation"]) == ["rgb_static"]
    assert rr.splits(tmp_path / "My Data") == ["train", "val"]


@pytest.mark.parametrize("options", [{}, {"profile": "openvla"}], ids=str)
def test_rlds_keeps_its_tree(tmp_path, options):
    f = tfds_oracle.import_tfds().features
    steps = {"action": {"grip": np.float32}, "observation": {"arm/pose": np.float32}}
    features = {"steps": f.Dataset(steps), "id": np.int64, "aspects": {"ok": np.bool_}}
    features["episode_metadata"] = {"id": np.int64, "a/b": np.int64}
    step = {"action": {"grip": 1.0}, "observation": {"arm/pose": 2.0}}
    meta = {"id": 1, "aspects": {"ok": True}, "episode_metadata": {"id": 2, "a/b": 3}}
    source = tfds_oracle.write(tmp_path / "in", features, [{"steps": [step], **meta}])
    rr.convert(rr.open(source), tmp_path / "first", "rlds", verify=True, **options)
    rr.convert(rr.open(tmp_path / "first"), tmp_path / "second", "rlds", **options)
    ((found, found_meta),) = as_the_pipeline_reads(tmp_path, "second")
    assert {key: found[key] for key in step} == step
    assert found_meta == meta
    assert rr.open(tmp_path / "second").episodes[0].meta == rr.open(source).episodes[0].meta


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("observation.state", "observation/state"),
        ("observation.images.top", "observation/images_top"),
        ("observations/images/top", "observation/images_top"),
        ("observations", "observation/state"),
        ("observation/deep/x", "observation/deep/x"),
        ("robot_obs", "observation/robot_obs"),
    ],
)
def test_observations_go_directly_below_observation(tmp_path, given, written):
    data = one(**{given: NUMBERS}, action=NUMBERS, rel_actions=NUMBERS, reward=NUMBERS[:, 0])
    data = data.with_roles({"rel_actions": "action"})
    plan = rr.formats()["rlds"].writer(profile="openvla").plan({None: data}, tmp_path / "out")
    assert list(plan.fields.values()) == [written, "action", "rel_actions", "reward"]
    assert not plan.refusals


@pytest.mark.parametrize(
    ("fields", "meta", "options", "text"),
    [
        ({"task": TEXT}, {"task": "other"}, {"profile": "openvla"}, "lift"),
        ({"language_instruction": TEXT}, {"task": "other"}, {"profile": "openvla"}, "lift"),
        ({"obs/natural_language_instruction": TEXT}, {}, {"profile": "openvla"}, "lift"),
        ({"operator": TEXT}, {"prompt": "push"}, {"profile": "openvla"}, "push"),
        ({}, {}, {"profile": "openvla"}, ""),
        ({"task": TEXT}, {"goal": "pull"}, {"task": "goal"}, "pull"),
    ],
    ids=range(6),
)
def test_the_instruction_comes_from_a_field_or_from_metadata(tmp_path, fields, meta, options, text):
    data = one(meta, action=NUMBERS, obs=NUMBERS, **fields)
    rr.convert(data, tmp_path / "out", "rlds", verify=True, **options)
    assert rr.open(tmp_path / "out")[:]["language_instruction"].tolist() == [text] * 3


def test_robomimics_instruction_arrives_unasked(real_data, tmp_path):
    data = rr.open(real_data / "failing/libero-suite")
    rr.convert(data, tmp_path / "out", "rlds")
    found = rr.open(tmp_path / "out").select("language_instruction")[:]
    assert_same(found["language_instruction"], data.select("instruction")[:]["instruction"])


GOOD = {"action": NUMBERS, "image": FRAMES}
RAGGED = rr.from_episodes(GOOD | {"points": np.ones((3, n))} for n in (1, 2))


@pytest.mark.parametrize(
    ("data", "refusal"),
    [
        (one(image=FRAMES), "--rename FIELD=action"),
        (one(action=NUMBERS), "--rename FIELD=observation/image"),
        ({"test": one(**GOOD)}, "a split named 'train'"),
        (one(**GOOD, wave=NUMBERS.astype("c8")), "'wave' is complex64.* --fields"),
        (RAGGED, r"'points' is float64 \(\?,\).* --fields"),
        (one(**GOOD, language_instruction=NUMBERS[:, 0] > 0, obs=NUMBERS), "another field has"),
    ],
    ids=range(6),
)
def test_what_the_pipeline_could_not_load_is_refused_before_writing(tmp_path, data, refusal):
    with pytest.raises(rr.OutputError, match=refusal):
        rr.convert(data, tmp_path / "out", "rlds", profile="openvla")
    assert not list(tmp_path.iterdir())


def test_a_number_that_float32_cannot_hold_is_an_error(tmp_path):
    with pytest.raises(rr.DataError, match=r"overflow.*field 'action'"):
        rr.convert(one(action=NUMBERS * 1e300, obs=NUMBERS), tmp_path, "rlds", profile="openvla")


@pytest.mark.parametrize("split", ["all", "ALL", "_", "-", "", "a.b", "a+b", "a b", "a/b"])
def test_a_split_name_that_tfds_would_not_accept_is_refused(tmp_path, split):
    with pytest.raises(rr.OutputError, match="TFDS cannot name a split"):
        rr.convert(one(x=NUMBERS), tmp_path / "out", "rlds", split=split)
    assert not list(tmp_path.iterdir())


def test_jpeg_keeps_the_sources_jpegs_and_replaces_png(tmp_path):
    data = jpeg_dataset([2, 1], side=8)
    report = rr.convert(data, tmp_path / "kept", "rlds", images="jpeg", quality=5, verify=True)
    assert not any("lossy" in note for note in report.notes)
    source = sample("rlds", tmp_path / "png")
    result = cli("convert", source, tmp_path / "out", "--to=rlds", "-w", "images=jpeg", "--verify")
    assert "lossy: JPEG at quality 95 changes the pixels of 'observation/image'" in result.output
    files = rr.open(tmp_path / "out").episodes[0].encoded("observation/image")
    assert set(map(codecs.image_format, files)) == {"jpeg"}
    assert "jpeg" in (tmp_path / "out/1.0.0/features.json").read_text()


@pytest.mark.parametrize("options", [{"profile": "octo2"}, {"images": "png"}, {"task": "nothing"}])
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(rr.UsageError, match=next(iter(options.values()))):
        rr.convert(one(x=NUMBERS), tmp_path / "out", "rlds", **options)
