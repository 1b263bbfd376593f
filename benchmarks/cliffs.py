"""Work at the size of DROID and Open X, for `benchmarks.scale`: the cost of one sample.

Each case has a function that writes its input, given a size, and one that returns the seconds for
each sample, once what is only paid at the start has been paid.
"""

import json
import os
import shutil
import tempfile
import time
from collections import deque
from functools import partial

import av
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import rollreg as rr
from benchmarks.memory import private_bytes
from rollreg.columns import ArrayColumn

LENGTH, EPISODES_A_FILE, PARTS = 300, 20, 6
FPS, SIDE = 15, 32
FIELDS = {"observation.state": 8, "action": 7}
CAMERAS = [f"observation.images.{name}" for name in ("left", "right", "wrist")]


def write_lerobot(folder, episodes, cameras=()):
    """Write LeRobot v3.0 as it is recorded, with a row group for each episode.

    Its files all have the same values, and the videos are hard links.
    """
    rng = np.random.default_rng(0)
    first = {name: rng.random((LENGTH, width), "f4") for name, width in FIELDS.items()}
    first |= dict.fromkeys(cameras, np.zeros((LENGTH, SIDE, SIDE, 3), np.uint8))
    rr.convert(rr.from_episodes([first]), folder, "lerobot", fps=FPS, video="h264")
    (folder / "meta/rollreg.jsonl").unlink()
    (table,), (listing,) = folder.glob("data/*/*"), folder.glob("meta/episodes/*/*")
    steps, entry = pq.read_table(table), pq.read_table(listing)
    entry = entry.select([name for name in entry.column_names if "stats/" not in name])
    times = [name for name in entry.column_names if name.endswith("_timestamp")]
    numbers = range(EPISODES_A_FILE)
    steps = pa.concat_tables(_later(steps, n) for n in numbers).combine_chunks()
    entries = pa.concat_tables(
        _shifted(_later(entry, n), dict.fromkeys(times, n * LENGTH / FPS)) for n in numbers
    ).combine_chunks()
    videos = list(folder.glob("videos/*/*/*"))
    for video in videos:
        _write_video(video, len(steps))
    listed = []
    for number in range(episodes // EPISODES_A_FILE):
        before, (chunk, file) = number * EPISODES_A_FILE, divmod(number, 1000)
        place = f"chunk-{chunk:03d}/file-{file:03d}"
        (folder / "data" / place).parent.mkdir(exist_ok=True)
        pq.write_table(
            _later(steps, before), folder / f"data/{place}.parquet", LENGTH, use_dictionary=False
        )
        for video in videos if number else ():
            (video.parents[1] / place).parent.mkdir(exist_ok=True)
            os.link(video, video.parents[1] / f"{place}.mp4")
        shifts = {}
        for kind in "data", *(f"videos/{camera}" for camera in cameras):
            shifts |= {f"{kind}/chunk_index": chunk, f"{kind}/file_index": file}
        listed.append(_shifted(_later(entries, before), shifts))
    pq.write_table(pa.concat_tables(listed), listing)
    info = json.loads((folder / "meta/info.json").read_text())
    info |= {"total_episodes": episodes, "total_frames": episodes * LENGTH}
    (folder / "meta/info.json").write_text(
        json.dumps(info | {"splits": {"train": f"0:{episodes}"}})
    )
    return folder


def _write_video(file, count):
    with av.open(file, "w") as container:
        stream = container.add_stream("libx264", FPS, {"g": "2"}, width=SIDE, height=SIDE)
        for number in range(count):
            pixels = np.full((SIDE, SIDE, 3), number % 256, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def _later(table, episodes):
    """Renumber steps, or the entries of episodes, as if so many more episodes came before."""
    rows = {"index", "dataset_from_index", "dataset_to_index"} & set(table.column_names)
    return _shifted(table, {"episode_index": episodes} | dict.fromkeys(rows, episodes * LENGTH))


def _shifted(table, shifts):
    for name, shift in shifts.items():
        table = table.set_column(table.column_names.index(name), name, pc.add(table[name], shift))
    return table


def write_parts(folder, episodes):
    first = write_lerobot(folder / "0", episodes)
    for number in range(1, PARTS):
        shutil.copytree(first, folder / str(number), copy_function=os.link)
    return folder


def only_the_size(folder, size):
    return size


def seconds_a_sample(loader):
    """Time three epochs, after one that is not timed, and return the best."""
    rates = []
    for _ in range(4):
        start = time.perf_counter()
        deque(loader, maxlen=0)
        rates.append((time.perf_counter() - start) / (len(loader) * loader.batch_size))
    return min(rates[1:])


def _warmed_up(root):
    """Open the states and actions, and read a step of each episode, as a first epoch soon has."""
    data = rr.open(root).select(*FIELDS)
    data.take(np.arange(0, len(data), LENGTH))
    return data


def tables(root):
    return seconds_a_sample(_warmed_up(root).batches(256, shuffle=True, steps=2000)), ""


def mixture(root):
    parts = {part.name: _warmed_up(part) for part in root.iterdir()}
    return seconds_a_sample(rr.mix(parts).batches(256, shuffle=True, steps=2000)), ""


def cameras(root):
    data = rr.open(root).select(*CAMERAS)
    os.environ["ROLLREG_DECODED_CACHE"] = "0"  # It is the videos' indexes that have to fit.
    data.take(np.arange(0, len(data), LENGTH * EPISODES_A_FILE))
    return seconds_a_sample(data.batches(32, shuffle=True, steps=10)), ""


def transitions(episodes):
    steps = episodes * 20
    values = ArrayColumn(np.ones(steps, "f4"))
    columns = dict.fromkeys(["observation", "action", "reward"], values)
    data = rr.Dataset(columns | {"terminal": ArrayColumn(np.zeros(steps, bool))}, [20] * episodes)
    rr.transitions(data.subset([0]), n=3)[:]
    before = private_bytes()
    samples = rr.transitions(data, n=3)
    samples.take(np.arange(0, len(samples), 1000))
    kept = private_bytes() - before
    cost = seconds_a_sample(samples.batches(256, shuffle=True, steps=2000))
    return cost, f"keeps {kept / 1e6:.0f} MB"


def short_epochs(steps):
    data = rr.Dataset({"action": ArrayColumn(np.ones(steps, "u1"))})
    return seconds_a_sample(data.batches(256, shuffle=True, steps=10)), ""


def writing(episodes):
    rng, seconds = np.random.default_rng(0), {}
    columns = {n: ArrayColumn(rng.random((episodes * 10, w), "f4")) for n, w in FIELDS.items()}
    data = rr.Dataset(columns, [10] * episodes, meta={"fps": 10})
    for format in "packed", "lerobot":
        with tempfile.TemporaryDirectory() as out:
            rr.convert(data.subset([0]), f"{out}/first", format)
            start = time.perf_counter()
            rr.convert(data, f"{out}/all", format)
            seconds[format] = time.perf_counter() - start
    return seconds["lerobot"] / len(
        data
    ), f"{seconds['lerobot'] / seconds['packed']:.1f} times packed"


CLIFFS = {
    "lerobot tables, 76,000 episodes": (tables, write_lerobot, 76_000),
    "lerobot mixture, six sets of 7,600 episodes": (mixture, write_parts, 7600),
    "lerobot cameras, three in 76,000 episodes": (
        cameras,
        partial(write_lerobot, cameras=CAMERAS),
        76_000,
    ),
    "transitions(n=3), 2 million episodes": (transitions, only_the_size, 2_000_000),
    "epochs of steps=10, 100 million steps": (short_epochs, only_the_size, 100_000_000),
    "writing lerobot, 10,000 short episodes": (writing, only_the_size, 10_000),
}
