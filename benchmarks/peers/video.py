"""Shuffled 640x480 frames from many video files, beside torchcodec.

    tests/environments.sh lerobot-v3
    python -m benchmarks.peers.video torchcodec [--codec h264]

The AV1 files have a key frame every 2 frames, as LeRobot records them. The H.264 files have one
every 250, as FFmpeg writes them by default. torchcodec keeps a decoder open for each file and
worker, and gets all the frames that a batch needs of a file in one call.
"""

import threading
from functools import partial

import numpy as np

from benchmarks.peers import race
from benchmarks.peers.scenes import camera_frames

HEIGHT, WIDTH, FPS, CAMERA = 480, 640, 30, "observation.images.top"
# The number of files, the frames in each, the batch size, and the encoder with its options.
CODECS = {
    "av1": (50, 60, 32, "libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
    "h264": (10, 500, 4, "libx264", {"g": "250", "crf": "23", "preset": "veryfast"}),
}


def videos(folder):
    return sorted(folder.glob("dataset/videos/**/*.mp4"))


def write_input(codec, folder):
    """Write a LeRobot dataset of blank frames, and put these files in place of its videos."""
    import av

    import rollreg as rr
    from rollreg.codecs.video.encoding import keeping_scheduling

    files, steps, _, encoder, options = CODECS[codec]
    blank = rr.from_episodes([{CAMERA: np.zeros((steps, HEIGHT, WIDTH, 3), np.uint8)}] * files)
    rr.convert(blank, folder / "dataset", "lerobot", fps=FPS, version="v2.1", video="h264")
    for seed, file in enumerate(videos(folder)):
        with keeping_scheduling(), av.open(file, "w") as container:
            stream = container.add_stream(encoder, FPS, options, width=WIDTH, height=HEIGHT)
            for frame in camera_frames(seed, steps, HEIGHT, WIDTH):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())
    info = folder / "dataset/meta/info.json"
    info.write_text(info.read_text().replace('"h264"', f'"{codec}"'))


class TorchcodecBatches:
    """Indexing it with an array of rows decodes their batch."""

    def __init__(self, files, steps):
        self._files, self._steps, self._decoders = files, steps, {}

    def __getitem__(self, rows):
        import torch
        from torchcodec.decoders import VideoDecoder

        rows = np.sort(rows)
        frames = []
        for file in np.unique(rows // self._steps).tolist():
            if (key := (threading.get_ident(), file)) not in self._decoders:
                self._decoders[key] = VideoDecoder(
                    self._files[file], dimension_order="NHWC", num_ffmpeg_threads=1
                )
            steps = rows[rows // self._steps == file] % self._steps
            frames.append(self._decoders[key].get_frames_at(steps.tolist()).data)
        return {CAMERA: torch.cat(frames), "row": rows}


def torchcodec_tunings(files, steps, size):
    import torch

    torch.set_num_threads(1)
    rows = partial(race.shuffled_rows, len(files) * steps, size)

    def on_threads():
        return race.on_threads(TorchcodecBatches(files, steps).__getitem__, rows(), race.CPUS)

    def in_processes():
        batches = TorchcodecBatches(files, steps)
        yield from torch.utils.data.DataLoader(batches, None, sampler=rows(), num_workers=race.CPUS)

    return {"a process for each CPU": in_processes, "a thread for each CPU": on_threads}


def main():
    parser = race.parser(__doc__, ["torchcodec"])
    parser.add_argument("--codec", choices=CODECS, default="av1")
    parser.set_defaults(rounds=4, seconds=3)  # A batch from long groups takes a while.
    arguments = parser.parse_args()
    _, steps, size, *_ = CODECS[arguments.codec]
    folder = race.kept_input(arguments.codec, partial(write_input, arguments.codec))
    if arguments.serve:
        race.serve(torchcodec_tunings(videos(folder), steps, size), size, arguments)
        return
    import rollreg as rr

    frames = rr.open(folder / "dataset").select(CAMERA)
    race.race(".venv-lerobot-v3", frames, size, arguments, rows_of=lambda batch: batch["row"])


if __name__ == "__main__":
    main()
