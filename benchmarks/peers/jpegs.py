"""Shuffled samples of two JPEG frames and 16 actions, beside Grain with ArrayRecord, and Lance.

    benchmarks/peers/environments.sh grain lance
    python -m benchmarks.peers.jpegs grain

Each frame is decoded, resized from 256 to 224 and normalised to float32. All three stores hold the
same JPEG bytes. The other tools decode with simplejpeg and OpenCV, straight into the batch, and
have their actions in memory.
"""

import pickle
from functools import partial

import numpy as np

from benchmarks.peers import race
from benchmarks.peers.scenes import camera_frames

EPISODES, STEPS, STORED, SIDE, HORIZON, BATCH = 30, 200, 256, 224, 16, 32
COUNT = EPISODES * STEPS
ACTIONS = np.arange(COUNT, dtype=np.float32)[:, None].repeat(7, axis=1)  # The step's number.


def write_input(folder):
    """Write rollreg's store, and a list of its JPEGs for the other tools to store."""
    import rollreg as rr

    def episode(number):
        frames = np.stack(list(camera_frames(number, STEPS, STORED, STORED)))
        return {"image": frames, "action": ACTIONS[number * STEPS : (number + 1) * STEPS]}

    data = rr.from_episodes(range(EPISODES), load=episode, lengths=[STEPS] * EPISODES)
    rr.convert(data, folder / "packed", "packed", images="jpeg", quality=95)
    episodes = rr.open(folder / "packed").episodes
    jpegs = [bytes(jpeg) for episode in episodes for jpeg in episode.encoded("image")]
    assert len(set(jpegs)) == COUNT
    (folder / "jpegs.pickle").write_bytes(pickle.dumps(jpegs))


def windows(rows, offsets):
    """Return the rows of each sample's window, which repeats an episode's first or last step."""
    first = rows[:, None] // STEPS * STEPS
    return np.clip(rows[:, None] + np.array(offsets), first, first + STEPS - 1)


def read_batch(fetch, rows):
    """Make the batch of some samples. `fetch` returns the JPEGs of a list of rows."""
    import cv2
    import simplejpeg

    cv2.setNumThreads(1)
    images = np.empty((len(rows), 2, SIDE, SIDE, 3), np.float32)
    decoded, resized = np.empty((STORED, STORED, 3), np.uint8), np.empty((SIDE, SIDE, 3), np.uint8)
    jpegs = fetch(windows(rows, [-1, 0]).ravel().tolist())
    for jpeg, image in zip(jpegs, images.reshape(-1, SIDE, SIDE, 3), strict=True):
        cv2.resize(simplejpeg.decode_jpeg(jpeg, buffer=decoded), (SIDE, SIDE), resized)
        cv2.addWeighted(resized, 2 / 255, resized, 0, -1, image, cv2.CV_32F)
    return {"image": images, "action": ACTIONS[windows(rows, range(HORIZON))]}


def stored_jpegs(folder):
    return pickle.loads((folder / "jpegs.pickle").read_bytes())


def grain_tunings(folder):
    import grain
    from absl import flags
    from array_record.python.array_record_module import ArrayRecordWriter

    def write(draft):  # For random access, Grain's guide advises one record to a group.
        writer = ArrayRecordWriter(str(draft / "images.array_record"), "group_size:1,uncompressed")
        for jpeg in stored_jpegs(folder):
            writer.write(jpeg)
        writer.close()

    flags.FLAGS.mark_as_parsed()
    file = race.kept_input(f"{folder.name}/grain", write) / "images.array_record"
    source = grain.sources.ArrayRecordDataSource([str(file)])

    def batches(threads, processes=0):
        read = partial(read_batch, lambda rows: [source[row] for row in rows])
        samples = grain.MapDataset.range(COUNT).shuffle(seed=0).repeat().batch(BATCH).map(read)
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads)
        dataset = samples.to_iter_dataset(options)
        if processes:
            dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=processes))
        yield from dataset

    return {
        "a thread for each CPU": partial(batches, race.CPUS),
        "two threads for each CPU": partial(batches, 2 * race.CPUS),
        "a process for each CPU": partial(batches, 0, race.CPUS),
    }


def lance_tunings(folder):
    import lance
    import pyarrow as pa

    def write(draft):
        lance.write_dataset(pa.table({"image": stored_jpegs(folder)}), draft / "images.lance")

    dataset = lance.dataset(race.kept_input(f"{folder.name}/lance", write) / "images.lance")
    read = partial(read_batch, lambda rows: dataset.take(rows, ["image"])["image"].to_pylist())

    def batches(threads):
        return race.on_threads(read, race.shuffled_rows(COUNT, BATCH), threads)

    return {
        "a thread for each CPU": partial(batches, race.CPUS),
        "two threads for each CPU": partial(batches, 2 * race.CPUS),
    }


TOOLS = {"grain": grain_tunings, "lance": lance_tunings}


def main():
    arguments = race.parser(__doc__, TOOLS).parse_args()
    folder = race.kept_input("jpegs", write_input)
    if arguments.serve:
        race.serve(TOOLS[arguments.tool](folder), BATCH, arguments)
        return
    import rollreg as rr
    from rollreg.transforms import NormalizePixels, Resize

    chain = [Resize(SIDE, antialias=False), NormalizePixels(0.5, 0.5)]
    steps = rr.open(folder / "packed").map({"image": chain})
    race.race(
        f".venv-peer-{arguments.tool}",
        steps.windows({"image": [-1, 0], "action": range(HORIZON)}, pad="edge"),
        BATCH,
        arguments,
        rows_of=lambda batch: batch["action"][:, 0, 0].astype(int),
        atol=1.01 * 2 / 255,  # OpenCV resizes in fixed point, so a pixel may be off by a level.
    )


if __name__ == "__main__":
    main()
