"""LeRobot datasets that are written without rollreg, and ways to change them."""

import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollreg.codecs.video.encoding import keeping_scheduling

CAMERA, FPS = "observation.images.top", 30
BITS = 8
LISTING = "meta/episodes/chunk-000/file-000.parquet"
OPEN_GROUPS = "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1"
ENCODINGS = {
    "short groups": {"g": "2"},
    "one group": {"g": "250", "sc_threshold": "0"},
    "open groups": {"x264-params": OPEN_GROUPS},
    "hevc": {"encoder": "libx265", "x265-params": "keyint=12:bframes=4:open-gop=1:log-level=none"},
    "av1": {"encoder": "libsvtav1", "g": "30"},
    "mpeg4": {"encoder": "mpeg4", "bf": "2"},
}


def numbered_frames(numbers, size=64):
    """Frames that show their number as a row of black or white bars, highest bit first."""
    bits = np.asarray(numbers)[:, None] >> np.arange(BITS)[::-1] & 1
    row = np.repeat(bits * 255, size // BITS, axis=1).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(row[:, None, :, None], (len(row), size, size, 3)))


def moving(count=40, seed=0):
    """Frames of a texture that slides, so that each depends on its neighbours."""
    texture = np.random.default_rng(seed).integers(256, size=(16, 40, 3), dtype=np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)
    return np.stack([texture[:, n : n + 64] for n in range(count)])


def shown_numbers(frames):
    bars = frames.mean(axis=(1, 3)).reshape(len(frames), BITS, -1).mean(axis=2)
    return ((bars > 127) @ (1 << np.arange(BITS)[::-1])).tolist()


def write_video(path, frames, encoder="libx264", fps=FPS, ticks=None, muxer=None, **options):
    """`ticks` gives each frame's time in units of 1 / fps, and `muxer` the mp4's options."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer) as container:
        stream = container.add_stream(encoder, fps, options)
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.pix_fmt = "yuv420p"
        with keeping_scheduling():
            container.start_encoding()
        for tick, pixels in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = tick
            container.mux(stream.encode(frame))
        for packet in stream.encode(None):
            if encoder == "libx265" and len(frames) < 3:
                packet.dts = packet.pts  # x265 gives so short a clip uninitialised decoding times.
            container.mux(packet)
    return path


def rotate(path, turns):
    """Mark a video as displayed after so many quarter turns to the left."""
    cos, sin = [(1, 0), (0, 1), (-1, 0), (0, -1)][turns]
    matrix = np.array([cos, -sin, 0, sin, cos, 0], ">i4") * np.int32(1 << 16)
    content = bytearray(path.read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 24] = matrix.astype(">i4").tobytes()
    path.write_bytes(content)


def played(path):
    """A video's frames as PyAV gives them in order. Before version 16, it has to be told BT.709."""

    def pixels(frame):
        tags = {"src_colorspace": "ITU709", "dst_colorspace": "ITU601"}
        tags |= {"src_color_range": frame.color_range}
        return frame.to_ndarray(format="rgb24", **(tags if frame.colorspace == 1 else {}))

    with av.open(str(path)) as container:
        return np.stack([pixels(frame) for frame in container.decode(video=0)])


def write_dataset(root, version="v2.1", lengths=(5, 9, 4), **video_options):
    """Each step's `action` is (index, -index), and its frame shows its index.

    In v3.0 all episodes share one table, whose row groups cut across them, and one video.
    """
    starts, v3 = np.cumsum([0, *lengths]).tolist(), version == "v3.0"
    index, episode = np.arange(starts[-1]), np.repeat(range(len(lengths)), lengths)
    step = index - np.repeat(starts[:-1], lengths)
    table = pa.table(
        {
            "action": pa.array([[i, -i] for i in index.tolist()], pa.list_(pa.float32())),
            "timestamp": (step / FPS).astype("f4"),
            "frame_index": step,
            "episode_index": episode,
            "index": index,
            "task_index": episode % 2,
        }
    )
    features = {
        name: {"dtype": "float32" if name == "timestamp" else "int64", "shape": [1]}
        for name in table.column_names
    } | {
        "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["up", "down"]}},
        CAMERA: {"dtype": "video", "shape": [3, 64, 64], "names": ["channel", "height", "width"]},
    }
    file = "{chunk_index}/{file_index}" if v3 else "{episode_chunk}/{episode_index:02d}"
    info = {
        "codebase_version": version,
        "fps": FPS,
        "total_episodes": len(lengths),
        "total_frames": starts[-1],
        "total_tasks": 2,
        "chunks_size": 2,
        "splits": {"train": f"0:{len(lengths)}"},
        "data_path": f"data/{file}.parquet",
        "video_path": f"videos/{{video_key}}/{file}.mp4",
        "features": features,
    }
    (root / "meta").mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    tasks = [{"task_index": 1, "task": "push"}, {"task_index": 0, "task": "pull"}]
    listed = [
        {"episode_index": number, "tasks": [("pull", "push")[number % 2]], "length": length}
        for number, length in enumerate(lengths)
    ]
    if v3:
        for row, start in zip(listed, starts, strict=False):
            row |= {"dataset_from_index": start, "dataset_to_index": start + row["length"]}
            row[f"videos/{CAMERA}/from_timestamp"] = float(np.float32(start / FPS))
            for prefix in ("data", f"videos/{CAMERA}"):
                row |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": 0}
        _write_table(root / LISTING, pa.Table.from_pylist(listed))
        _write_table(root / "meta/tasks.parquet", pa.Table.from_pylist(tasks))
        files = {"0/0": index}
    else:
        for name, rows in {"episodes": listed, "tasks": tasks}.items():
            (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        files = {f"{n // 2}/{n:02d}": index[episode == n] for n in range(len(lengths))}
    for name, rows in files.items():
        _write_table(root / f"data/{name}.parquet", table.take(rows))
        write_video(root / f"videos/{CAMERA}/{name}.mp4", numbered_frames(rows), **video_options)
    return root


def _write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=7)


def read_info(root):
    return json.loads((root / "meta/info.json").read_text())


def change_info(root, features=None, **changes):
    info = read_info(root) | changes
    info["features"] |= features or {}
    (root / "meta/info.json").write_text(json.dumps(info))


def change_column(path, name, values):
    """Replace or add a column of a parquet file; with None, remove it."""
    table = pq.read_table(path)
    columns = dict(zip(table.column_names, table.columns, strict=True)) | {name: values}
    pq.write_table(pa.table({n: c for n, c in columns.items() if c is not None}), path)


def add_language(root):
    """Give a v3.0 set from `write_dataset` subtasks that change at step 3, and one event."""
    table = root / "data/0/0.parquet"
    steps = pq.read_table(table)["frame_index"].to_pylist()
    row = {"role": "assistant", "style": "subtask", "camera": None, "tool_calls": None}
    timed = {"reach": 0.0, "grasp é": 3 / FPS}
    persistent = [row | {"content": text, "timestamp": time} for text, time in timed.items()]
    event = row | {"style": None, "content": None, "tool_calls": ['{"say":"hi"}']}
    kinds = dict.fromkeys(["role", "content", "style", "camera"], pa.string())
    kinds["tool_calls"] = pa.list_(pa.string())
    columns = {
        "language_persistent": ([persistent] * len(steps), kinds | {"timestamp": pa.float32()}),
        "language_events": ([[event] * (step == 2) for step in steps], kinds),
    }
    for name, (values, own) in columns.items():
        change_column(table, name, pa.array(values, pa.list_(pa.struct(own))))
        change_info(root, {name: {"dtype": "language", "shape": [1], "names": None}})
    return root


def add_scores(root, name="progress"):
    """Score each second step with a tenth of its `index`."""
    steps = pq.read_table(root / "data", columns=["index", "episode_index", "frame_index"])
    steps = steps.take(np.arange(0, len(steps), 2))
    info = read_info(root)
    dataset = {"repo_id": "local/test"} | {k: info[k] for k in ("total_episodes", "total_frames")}
    metadata = {"format": "lerobot.scores", "schema_version": "1", "info": "{}"}
    metadata["dataset"] = json.dumps(dataset)
    table = steps.append_column("value", [steps["index"].to_numpy() / 10])
    table = table.replace_schema_metadata({f"lerobot.scores.{k}": v for k, v in metadata.items()})
    _write_table(root / f"scores/{name}.parquet", table)
    return root


def drop_feature(root, name):
    """Remove a feature from `info.json` and from every table."""
    info = read_info(root)
    del info["features"][name]
    (root / "meta/info.json").write_text(json.dumps(info))
    for table in root.glob("data/*/*"):
        change_column(table, name, None)
