"""Synthetic inputs that compress about as well as the real ones."""

import csv
import gzip
import io
import shutil
import zipfile

import numpy as np

from rollreg.codecs import npy_header

SPAN, FIRST_FRAME = 65, 5000
_DISTINCT = 8


def write_rollouts(folder, episodes, steps=24, compress=True):
    """Tokens of float16 with bfloat16's precision, and mostly padding for language."""
    rng = np.random.default_rng(1)
    names = [f"task/ep{number:04d}" for number in range(episodes)]
    for number, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        if number:
            shutil.copyfile(folder / names[0] / "rollout.npz", folder / name / "rollout.npz")
            continue
        arrays = {"language_mask": np.arange(200) < rng.integers(10, 50, (steps, 1))}
        for field, tokens in ("base_image", 88), ("wrist_image", 88), ("language", 200):
            values = rng.normal(0, 2, (steps, tokens, 2048)).astype(np.float16)
            arrays[field] = (values.view(np.uint16) & 0xFFF8).view(np.float16)
        arrays["language"][~arrays["language_mask"]] = 0
        (np.savez_compressed if compress else np.savez)(folder / name / "rollout.npz", **arrays)
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("dir", "n_policy"), *((name, steps) for name in names)])
    return folder


def _rendered(rng, height, width, channels):
    """Flat surfaces with a texture on some, which deflate to about two fifths."""
    surfaces = rng.integers(40, 200, (height // 4, width // 4, channels)).repeat(4, 0).repeat(4, 1)
    textured = rng.random((height // 4, width // 4, 1)).repeat(4, 0).repeat(4, 1) < 0.3
    return (surfaces + textured * rng.integers(0, 12, (height, width, 1))).astype(np.uint8)


def _saved(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def calvin_frame(rng, shrink=1):
    """The npz file of one frame. `shrink` divides the sides of its pictures."""

    def side(length):
        return length // shrink // 4 * 4

    def depth(*shape):
        return (rng.integers(0, 64, shape) / 7).astype(np.float32)

    return _saved(
        np.savez_compressed,
        actions=rng.normal(size=7),
        rel_actions=rng.normal(size=7),
        robot_obs=rng.normal(size=15),
        scene_obs=rng.normal(size=24),
        rgb_static=_rendered(rng, side(200), side(200), 3),
        rgb_gripper=_rendered(rng, side(84), side(84), 3),
        rgb_tactile=_rendered(rng, side(160), side(120), 6),
        depth_static=depth(side(200), side(200)),
        depth_gripper=depth(side(84), side(84)),
        depth_tactile=depth(side(160), side(120), 2),
    )


def calvin_files(spans, shrink=1):
    """Yield the name and content of each file of a split. A frame is in 1.6 spans, as in ABC."""
    rng = np.random.default_rng(2)
    firsts = (FIRST_FRAME + 40 * rng.permutation(spans)).tolist()
    last = max(firsts) + SPAN - 1
    frames = [calvin_frame(rng, shrink) for _ in range(_DISTINCT)]
    for number in range(FIRST_FRAME, last + 1):
        yield f"episode_{number:07d}.npz", frames[number % _DISTINCT]
    notes = {
        "language": {"ann": [f"lift block {first}" for first in firsts], "task": ["lift"] * spans},
        "info": {"indx": [(first, first + SPAN - 1) for first in firsts]},
    }
    yield "lang_annotations/auto_lang_ann.npy", _saved(np.save, notes)
    yield "ep_start_end_ids.npy", _saved(np.save, [[FIRST_FRAME, last]])


def write_calvin(folder, spans):
    (folder / "lang_annotations").mkdir(parents=True)
    for name, content in calvin_files(spans):
        (folder / name).write_bytes(content)
    return folder


def write_calvin_zip(path, spans, shrink):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in calvin_files(spans, shrink):
            archive.writestr(f"task/training/{name}", content)
    return path


def _sprites(count, shape, background):
    """Frames of one colour, with a few blocks that move."""
    frames = np.full((count, *shape), background, np.uint8)
    time, size = np.arange(count), max(2, shape[0] // 12)
    for speed in (1, 2, 3):
        top, left = time * speed % (shape[0] - size), time * (5 - speed) % (shape[1] - size)
        for row, column in np.ndindex(size, size):
            frames[time, top + row, left + column] = 80 * speed
    return frames


def _write_repeated(file, rows, count):
    file.write(npy_header((count, *rows.shape[1:]), rows.dtype))
    for start in range(0, count, len(rows)):
        file.write(rows[: count - start].tobytes())


def write_pong(folder, count, shape=(24, 24, 3)):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "frames.npy").open("wb") as file:
        _write_repeated(file, _sprites(997, shape, np.resize([6, 24, 24], shape[2])), count)
    np.save(folder / "actions.npy", np.arange(count, dtype=np.int32) % 3)
    return folder


def write_replay(folder, count):
    (folder / "Pong").mkdir(parents=True)
    time = np.arange(997)
    fields = {
        "observation": _sprites(997, (84, 84), 87),
        "action": (time % 6).astype(np.int32),
        "reward": (time % 90 == 0).astype(np.float32),
        "terminal": (time == 996).astype(np.uint8),
    }
    for name, rows in fields.items():
        with gzip.open(folder / "Pong" / f"$store$_{name}_ckpt.0.gz", "wb", 6) as file:
            _write_repeated(file, rows, count)
    return folder


def write_sequences(folder, count):
    game = folder / "data_atari_seq" / "pong"
    game.mkdir(parents=True)
    content = _saved(np.savez_compressed, obs=_sprites(32, (84, 84, 4), 87), actions=np.arange(32))
    for number in range(count):
        (game / f"train_{number}.npz").write_bytes(content)
    return folder
