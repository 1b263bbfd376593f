"""Each job as a researcher would script it, with numpy, torch and TensorFlow."""

import csv
import gzip

import numpy as np

CALVIN_MEMBERS = ("actions", "robot_obs", "rgb_static", "rgb_gripper")


def pool(root, out):
    features = {}
    with (root / "manifest.csv").open(newline="") as manifest:
        for row in csv.DictReader(manifest):
            with np.load(root / row["dir"] / "rollout.npz") as file:
                base = file["base_image"].astype(np.float32).mean(axis=1)
                wrist = file["wrist_image"].astype(np.float32).mean(axis=1)
                mask = file["language_mask"][..., None].astype(np.float32)
                words = (file["language"].astype(np.float32) * mask).sum(axis=1)
            words /= np.maximum(mask.sum(axis=1), 1)
            features[row["dir"]] = np.concatenate([base, wrist, words], axis=1)
    np.savez(out / "features.npz", **features)


def calvin_spans(root):
    notes = np.load(root / "lang_annotations/auto_lang_ann.npy", allow_pickle=True).item()
    return list(zip(notes["info"]["indx"], notes["language"]["ann"], strict=True))


def calvin_frame(root, number):
    return root / f"episode_{number:07d}.npz"


def calvin(root, out):
    import tensorflow as tf

    for position, ((first, last), instruction) in enumerate(calvin_spans(root)):
        with tf.io.TFRecordWriter(str(out / f"{position:07d}.tfrecord")) as writer:
            for number in range(first, last + 1):
                example = tf.train.Example()
                feature = example.features.feature
                with np.load(calvin_frame(root, number)) as frame:
                    for member in CALVIN_MEMBERS:
                        tensor = tf.io.serialize_tensor(frame[member]).numpy()
                        feature[member.replace("actions", "action")].bytes_list.value.append(tensor)
                feature["instruction"].bytes_list.value.append(instruction.encode())
                feature["terminate_episode"].int64_list.value.append(int(number == last))
                writer.write(example.SerializeToString())


def calvin_batch(root, frames, horizon):
    """For each frame number: its picture, and the actions from it on."""

    def member(number, name):
        with np.load(calvin_frame(root, number)) as frame:
            return frame[name]

    return {
        "rgb_static": np.stack([member(number, "rgb_static") for number in frames]),
        "actions": np.array([[member(n + k, "actions") for k in range(horizon)] for n in frames]),
    }


def pong_loader(root, length=150):
    import torch

    frames = torch.from_numpy(np.load(root / "frames.npy"))
    actions = torch.from_numpy(np.load(root / "actions.npy"))
    whole = len(frames) - len(frames) % length
    frames, actions = frames[:whole], actions[:whole]
    is_background = (frames == torch.tensor([6, 24, 24], dtype=torch.uint8)).all(dim=-1)
    frames = (frames.float() / 255 - 0.5) * 2
    frames[is_background] = 0
    clips = frames.permute(0, 3, 1, 2).unflatten(0, (-1, length))
    dataset = torch.utils.data.TensorDataset(clips, actions.view(-1, length))
    return torch.utils.data.DataLoader(dataset, 64, shuffle=True)


def replay_batches(root, rows, count, size=256, stack=4):
    buffer = {}
    for name in ("observation", "action", "reward", "terminal"):
        with gzip.open(root / "Pong" / f"$store$_{name}_ckpt.0.gz") as file:
            buffer[name] = np.load(file)[-rows:].copy()
    frames = buffer.pop("observation")
    order = np.resize(np.random.permutation(rows - stack - 1), (count, size))
    for starts in order:
        windows = [np.arange(start, start + stack) for start in starts]
        yield (
            np.stack([frames[window] for window in windows]),
            *(np.stack([values[window[-1]] for window in windows]) for values in buffer.values()),
            np.stack([frames[window + 1] for window in windows]),
        )


def sequences(root):
    states, actions = [], []
    for path in root.glob("data_atari_seq/pong/train_*.npz"):
        with np.load(path) as file:
            stacks = np.moveaxis(file["obs"], -1, 1).astype(np.float32) / 255
            states.extend(stack.ravel() for stack in stacks)
            actions.extend(file["actions"])
    return np.stack(states), np.stack(actions)


def clip_batches(root, length, size):
    frames = np.load(root / "frames.npy", mmap_mode="r")
    starts = np.random.permutation(len(frames) // length) * length
    for at in range(0, len(starts), size):
        clips = frames[starts[at : at + size, None] + np.arange(length)]
        scaled = (clips.astype(np.float32) / 255 - 0.5) / 0.5
        scaled[(clips == np.resize([6, 24, 24], clips.shape[-1])).all(axis=-1)] = 0
        yield np.ascontiguousarray(np.moveaxis(scaled, -1, -3))
