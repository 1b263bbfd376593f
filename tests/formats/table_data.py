"""Small recordings as scripts save them. Step t of episode e has the number 100 e + t."""

import csv
import json

import av
import numpy as np

import rollreg as rr

LENGTHS = (11, 4, 12)
NUMBERS = [100 * episode + np.arange(length) for episode, length in enumerate(LENGTHS)]


def steps(numbers, fps=10):
    """Each step's row, with lists for the vectors."""
    return [
        {"timestamp": 1.7e9 + n / fps, "state": [n + 0.5, n + 1000.5], "action": [-n - 0.25]}
        for n in numbers.tolist()
    ]


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def write_table(file, rows):
    if file.suffix == ".jsonl":
        return write(file, "".join(json.dumps(row) + "\n" for row in rows))
    flat = [{} for _ in rows]
    for cells, row in zip(flat, rows, strict=True):
        for name, value in row.items():
            is_list = isinstance(value, list)
            cells |= {f"{name}_{i}": v for i, v in enumerate(value)} if is_list else {name: value}
    with write(file, "").open("w", newline="") as text:
        table = csv.DictWriter(text, list(flat[0]))
        table.writeheader()
        table.writerows(flat)
    return file


def frame(number):
    """A picture with a bright or dark bar for each bit of a number."""
    bars = (int(number) >> np.arange(10) & 1).astype("u1") * 200 + 20
    return np.broadcast_to(bars.repeat(4)[:, None], (16, 40, 3)).copy()


def shown(frames):
    return ((frames[:, 8, 2::4, 0] > 127) @ (1 << np.arange(10))).tolist()


def write_image(file, number):
    write(file, rr.codecs.encode_png(frame(number)))


def write_video(file, numbers):
    with av.open(str(write(file, "")), "w") as container:
        stream = container.add_stream("libx264", 10, {"g": "4", "threads": "1"})
        stream.height, stream.width = frame(0).shape[:2]
        for number in numbers:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame(number), "rgb24")))
        container.mux(stream.encode())


def assert_steps(data, cameras=None, numbers=NUMBERS):
    """The dataset has these episodes, and each camera shows its steps' numbers plus an offset."""
    assert [len(episode) for episode in data.episodes] == list(map(len, numbers))
    assert data.roles.having("camera") == list(cameras or {})
    for episode, own in zip(data.episodes, numbers, strict=True):
        assert episode["state"].tolist() == np.add.outer(own, [0.5, 1000.5]).tolist()
        assert episode["action"].tolist() == (-own[:, None] - 0.25).tolist()
        for name, offset in (cameras or {}).items():
            assert shown(episode[name]) == (own + offset).tolist()
