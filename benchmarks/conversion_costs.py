"""What safety and a cluster add to a conversion.

    python benchmarks/conversion_costs.py [--folder ON_THE_DISK_TO_MEASURE]

Syncing: each job runs in turn as it is and with its syncs taken out, and the medians are compared.
Unsynced output has only reached the page cache, so the share includes waiting for the disk.

Dask: many parts with almost nothing in them run on two workers on loopback, and on two threads.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np

import rollreg as rr
from rollreg.conversion import parts
from rollreg_pooling import pooled

FRAMES, SPAN, USES_OF_A_FRAME = 9600, 60, 1.6
ROLLOUTS, STEPS = 16, 20
DASK_PARTS = 256


def calvin(folder):
    """Frames of CALVIN's size, in spans that overlap as its training spans do."""
    rng = np.random.default_rng(0)
    ramp = np.add.outer(np.arange(200), np.arange(200))[..., None] // 2
    for number in range(FRAMES):
        path = folder / f"episode_{number:07d}.npz"
        if number >= 16:
            path.hardlink_to(folder / f"episode_{number % 16:07d}.npz")
            continue
        noise = rng.integers(24, size=(200, 200, 3)) * (rng.random((200, 200, 1)) < 0.15)
        image = (ramp + noise).astype(np.uint8)
        vectors = {"actions": rng.normal(size=7), "robot_obs": rng.normal(size=15)}
        np.savez_compressed(path, **vectors, rgb_static=image, rgb_gripper=image[:84, :84])
    firsts = np.linspace(0, FRAMES - SPAN, int(FRAMES * USES_OF_A_FRAME / SPAN), dtype=int)
    spans = [(first, first + SPAN - 1) for first in firsts]
    notes = {"language": {"ann": ["lift the block"] * len(spans)}, "info": {"indx": spans}}
    np.save(folder / "auto_lang_ann.npy", notes)
    return rr.open(folder, "calvin")


def rollouts(folder):
    rng = np.random.default_rng(0)
    mask = np.broadcast_to(np.arange(200) < 20, (STEPS, 200))
    tokens = rng.standard_normal((STEPS, 200, 2048), np.float32).astype(np.float16)
    images = {"base_image": tokens[:, :88], "wrist_image": tokens[:, 88:176]}
    language = np.where(mask[..., None], tokens, 0)
    np.savez_compressed(folder / "one.npz", **images, language=language, language_mask=mask)
    for number in range(ROLLOUTS):
        (folder / str(number)).mkdir()
        (folder / f"{number}/rollout.npz").hardlink_to(folder / "one.npz")
    rows = [f"{number},{STEPS}\n" for number in range(ROLLOUTS)]
    (folder / "manifest.csv").write_text("".join(["dir,n_policy\n", *rows]))
    return pooled(rr.open(folder, "rollouts"))


def seconds(data, dest, format, *, syncing=True, **settings):
    with ExitStack() as stack:
        for name in () if syncing else ("fsync", "posix_fadvise"):
            stack.enter_context(mock.patch.object(os, name, create=True))
        start = time.perf_counter()
        size = rr.convert(data, dest, format, progress=False, **settings).size
        elapsed = time.perf_counter() - start
    shutil.rmtree(dest.parent)
    os.sync()
    return elapsed, size


def print_sync_costs(root, part_sizes, repeats, only):
    (root / "calvin").mkdir()
    (root / "rollouts").mkdir()
    frames = calvin(root / "calvin")
    jobs = {
        "pooling": (rollouts(root / "rollouts"), root / "out/features.npz", "npz"),
        "calvin-tfrecord": (frames, root / "out/records", "calvin-tfrecord"),
        "packed": (frames.subset(slice(64)), root / "out/store", "packed"),
    }
    print(f"{'job':16} {'part':>7} {'output':>8} {'synced':>8} {'unsynced':>8} {'share':>6}")
    for name, job in jobs.items():
        if only not in (None, name):
            continue
        size = seconds(*job)[1]
        for megabytes in part_sizes:
            with mock.patch.object(parts, "PART_OUTPUT", megabytes << 20):
                runs = [
                    [seconds(*job, syncing=s)[0] for s in (True, False)] for _ in range(repeats)
                ]
            synced, unsynced = map(statistics.median, zip(*runs, strict=True))
            times = f"{synced:6.2f} s {unsynced:6.2f} s {1 - unsynced / synced:6.0%}"
            print(f"{name:16} {megabytes:4} MB {size / 1e6:5.0f} MB {times}")


def print_dask_cost(root, repeats):
    import distributed

    (root / "tiny").mkdir()
    for number in range(DASK_PARTS):
        np.savez(root / f"tiny/{number}.npz", x=np.zeros((4, 2)))
    job = rr.open(root / "tiny"), root / "out/episodes", "npz"
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        cluster.get_client() as client,
        mock.patch.object(parts, "MIN_PARTS", DASK_PARTS),
    ):
        ways = {"2 threads": {"workers": 2}, "Dask": {"executor": client.get_executor(pure=False)}}
        for name, settings in ways.items():
            runs = [seconds(*job, **settings)[0] for _ in range(repeats + 1)][1:]
            print(f"{name}: {statistics.median(runs) / DASK_PARTS * 1000:.1f} ms a part")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", help="where to write; by default, the temporary folder")
    parser.add_argument("--part-mb", type=int, nargs="+", default=[parts.PART_OUTPUT >> 20])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["pooling", "calvin-tfrecord", "packed", "dask"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as root:
        if options.only != "dask":
            print_sync_costs(Path(root), options.part_mb, options.repeats, options.only)
        if options.only in (None, "dask"):
            print_dask_cost(Path(root), options.repeats)


if __name__ == "__main__":
    main()
