"""What the ratios do not show: growth with the input, full sizes, and the time to start.

    python -m benchmarks.scale [--folder WITH_20_GB_FREE] [--only WORD]

Each job runs in a new process, after a first run has loaded its kernels, on an input and on ten
times that input. This exits 1 if memory or time grows by more than it should. In the cases of
`benchmarks.cliffs`, a sample may cost at most twice what it does at a tenth of the size. The two
sizes take turns, and the turn with the median ratio counts.

A machine can take a short burst of writing much faster than a long stream: a disk has a cache, and
a virtual machine's host has to supply each page that the page cache uses for the first time. So as
many bytes as a job wrote are also written plainly. Whatever that takes beyond ten times its time
for a tenth is added to the time that the job is allowed.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import rollreg as rr
import rollreg_atari
import rollreg_calvin
import rollreg_pong
import rollreg_pooling
from benchmarks import inputs
from benchmarks.cliffs import CLIFFS
from benchmarks.memory import peak_during, private_bytes
from rollreg.testing.timing import Round, median_round

MOST_MEMORY, MOST_TIME, MOST_COST_A_SAMPLE = 1.25, 12, 2
CLIFF_TURNS = 3
WRITTEN_AT_ONCE = 1 << 20
REAL_ZIP_SPANS = 47_500  # 1.9 million frames.
FIRST_BATCH = """
import sys, time, torch
start = time.perf_counter()
import rollreg_pong
next(iter(rollreg_pong.get_loader(root=sys.argv[1])[0]))
print(time.perf_counter() - start)
"""


def pool(root, out):
    rollreg_pooling.pool_features(root, out / "features.npz")


def calvin(root, out):
    rollreg_calvin.write_tfrecords(root, out / "records")


def pong(root, out):
    deque(rollreg_pong.get_loader(root=root)[0], maxlen=0)


def replay(root, out):
    rows = len(rr.open(root / "Pong", raw_rows=10**9))
    data = rollreg_atari.OfflineDataset("Pong", rows, 1, False, 4, True, verbose=0, root=root)
    deque((data.batch(256) for _ in range(rows // 256)), maxlen=0)


def open_zip(root, out):
    rr.open(root).episodes[-1].read()


def calvin_zip(folder, spans, shrink=10):
    folder.mkdir()
    return inputs.write_calvin_zip(folder / "task.zip", spans, shrink)


JOBS = {
    "pool, 160 episodes": (pool, inputs.write_rollouts, 160),
    "calvin, 240 spans": (calvin, inputs.write_calvin, 240),
    "calvin, a zip of 68,000 members": (calvin, calvin_zip, 1700),
    "pong, a million frames": (pong, inputs.write_pong, 1_000_000),
    "replay, a million rows": (replay, inputs.write_replay, 1_000_000),
}
RUNS = {pong: 5}  # One run of under a second is mostly noise, so at both sizes the fastest counts.


class Cost(NamedTuple):
    """What one run of a job took. Memory is private memory, in bytes."""

    seconds: float
    peak_memory: int
    memory_growth: int
    bytes_written: int


def _run(job, root, cache=None):
    with tempfile.TemporaryDirectory(dir=root.parent) as out:
        os.environ["ROLLREG_CACHE"] = cache or f"{out}/cache"
        before, start = private_bytes(), time.perf_counter()
        peak = peak_during(partial(job, root, Path(out)))
        seconds = time.perf_counter() - start
        written = sum(file.stat().st_size for file in Path(out).rglob("*") if file.is_file())
        return Cost(seconds, peak, peak - before, written)


def _warmed_up(job, small, root):
    _run(job, small)
    return min(_run(job, root) for _ in range(RUNS.get(job, 1)))


def plain_write(folder, size):
    """Return the seconds that it takes to write `size` bytes to one file, and sync it."""
    piece = os.urandom(WRITTEN_AT_ONCE)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        start = time.perf_counter()
        for done in range(0, size, len(piece)):
            file.write(piece[: size - done])
        os.fsync(file.fileno())
        return time.perf_counter() - start


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def growth(folder, names):
    """Print each job at a tenth of its size and whole, and return whether all stay in bounds."""
    holds = True
    for name in names:
        job, write, size = JOBS[name]
        roots = write(folder / "tenth", size // 10), write(folder / "whole", size)
        os.sync()
        tenth, whole = (in_new_process(_warmed_up, job, roots[0], root) for root in roots)
        short = min(plain_write(folder, tenth.bytes_written) for _ in range(2))
        long = plain_write(folder, whole.bytes_written)
        allowed = MOST_TIME * tenth.seconds + max(0, long - 10 * short)
        memory_growth = whole.peak_memory / tenth.peak_memory
        within_bounds = whole.seconds <= allowed and memory_growth < MOST_MEMORY
        holds &= within_bounds
        print(
            f"{name}: {'ok' if within_bounds else 'GROWS TOO FAST'}\n"
            f"  {whole.seconds:.2f} s of {allowed:.2f} s allowed, "
            f"{whole.seconds / tenth.seconds:.1f} times a tenth's\n"
            f"  {whole.peak_memory / 1e6:.0f} MB, {memory_growth:.2f} times a tenth's\n"
            f"  a plain write of its {whole.bytes_written / 1e6:,.0f} MB: {long:.2f} s, "
            f"{long / short:.1f} times a tenth's",
            flush=True,
        )
        for made in ("tenth", "whole"):
            shutil.rmtree(folder / made)
    return holds


def _with_cache(cache, run, given):
    os.environ["ROLLREG_CACHE"] = str(cache)
    return run(given)


def cliffs(folder, names):
    """Print what a sample costs at a tenth of each size and whole, and return whether all hold."""
    holds = True
    for name in names:
        run, write, size = CLIFFS[name]
        with tempfile.TemporaryDirectory(dir=folder) as own:
            small, large = (write(Path(own, str(n)), n) for n in (size // 10, size))
            timed = partial(in_new_process, _with_cache, Path(own, "cache"), run)
            turns = []
            for _ in range(CLIFF_TURNS):
                (tenth, _), (whole, note) = timed(small), timed(large)
                turns.append(Round(tenth, whole))
        tenth, whole = median_round(turns)
        within_bounds = whole <= MOST_COST_A_SAMPLE * tenth
        holds &= within_bounds
        print(
            f"{name}: {'ok' if within_bounds else 'GROWS TOO FAST'}\n"
            f"  {whole * 1e6:,.2f} microseconds a sample, {whole / tenth:.2f} times a tenth's"
            f"{'; ' if note else ''}{note}",
            flush=True,
        )
    return holds


def largest_zip(folder):
    archive, cache = calvin_zip(folder / "zip", REAL_ZIP_SPANS, shrink=21), str(folder / "index")
    for which in ("first", "later"):
        seconds, _, grown, _ = in_new_process(_run, open_zip, archive, cache)
        print(f"a zip of 1.9 million members, {which} open: {seconds:.2f} s, {grown / 1e6:.0f} MB")


def start_up(folder):
    root = inputs.write_pong(folder / "pong", 20_000)
    listing, batch = [], []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "rollreg", "formats"], check=True, capture_output=True
        )
        listing.append(time.perf_counter() - start)
        batch.append(json.loads(subprocess.check_output([sys.executable, "-c", FIRST_BATCH, root])))
    print(f"rollreg formats: {min(listing):.2f} s; a first Pong batch: {min(batch):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where to write the inputs")
    parser.add_argument("--only", default="", help="run just the jobs with this in their name")
    arguments = parser.parse_args()
    jobs, cases = ([name for name in each if arguments.only in name] for each in (JOBS, CLIFFS))
    if not jobs and not cases:
        parser.error(f"no job has {arguments.only!r} in its name: {'; '.join(JOBS | CLIFFS)}")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as temporary:
        all_hold = growth(Path(temporary), jobs) & cliffs(Path(temporary), cases)
        if not arguments.only:
            start_up(Path(temporary))
            largest_zip(Path(temporary))
    sys.exit(not all_hold)
