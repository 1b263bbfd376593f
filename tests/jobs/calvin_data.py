"""CALVIN splits as the benchmark lays them out."""

import numpy as np

PLAY = [(520, 531), (100, 119)]
SPANS = [(104, 112), (522, 531), (100, 106), (104, 112), (119, 119), (110, 118)]
TEXTS = ["lift the block", "öffne die Schublade", "", "lift it", "stop", "push\nleft"]
WRITTEN = {"action": "actions"} | {n: n for n in ("robot_obs", "rgb_static", "rgb_gripper")}


def frame(number, seed=0):
    rng = np.random.default_rng([seed, number])
    vectors = {"actions": 7, "rel_actions": 7, "robot_obs": 15, "scene_obs": 24}
    return {name: rng.normal(size=size) for name, size in vectors.items()} | {
        "rgb_static": rng.integers(0, 256, (20, 20, 3), "u1"),
        "rgb_gripper": rng.integers(0, 256, (8, 8, 3), "u1"),
        "rgb_tactile": rng.integers(0, 256, (4, 3, 6), "u1"),
        "depth_static": rng.random((20, 20), "f4"),
    }


def write_annotations(file, spans=SPANS, texts=TEXTS):
    embeddings = np.arange(len(texts), dtype="f4").repeat(4).reshape(-1, 1, 4)
    language = {"ann": texts, "task": ["t"] * len(texts), "emb": embeddings}
    indices = [tuple(map(np.int64, span)) for span in spans]
    file.parent.mkdir(parents=True, exist_ok=True)
    np.save(file, {"language": language, "info": {"episodes": [], "indx": indices}})


def write_split(folder, seed=0, pattern="episode_%07d.npz"):
    """Frame 120 is a stray, which no index has."""
    write_annotations(folder / "lang_annotations/auto_lang_ann.npy")
    np.save(folder / "ep_start_end_ids.npy", np.array(PLAY))
    for number in [*range(100, 121), *range(520, 532)]:
        np.savez_compressed(folder / (pattern % number), **frame(number, seed))
    return folder


def episode(span, text, load=frame):
    frames = [load(number) for number in range(span[0], span[1] + 1)]
    arrays = {name: np.stack([one[name] for one in frames]) for name in frames[0]}
    return arrays | {"instruction": np.full(len(frames), text, object)}


def as_records(arrays):
    """What the TFRecord file of an episode holds."""
    steps = len(arrays["instruction"])
    return {name: arrays[member] for name, member in WRITTEN.items()} | {
        "instruction": arrays["instruction"],
        "terminate_episode": (np.arange(steps) == steps - 1).astype("i8"),
    }
