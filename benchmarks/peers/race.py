"""Racing a loader of rollreg's against another tool, which runs in an environment of its own.

A workload is a module that both sides run. In the tool's environment it only calls `serve`. Each
way of tuning the tool is tried, and the fastest then takes turns with rollreg. These compare
decoding, so the decoded cache is off: `epochs` has the comparison with it.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
CPUS = len(os.sched_getaffinity(0))


def samples_per_second(batches, size, seconds):
    """Time an endless iterator of batches.

    It first runs untimed, to use up what it prefetched during the other side's turn.
    """
    for duration in 0.4 * seconds, seconds:
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            next(batches)
            count += size
    return count / elapsed


def on_threads(function, items, threads):
    """Like `map`, with a call under way on each thread."""
    with ThreadPoolExecutor(threads) as pool:
        pending = deque(pool.submit(function, next(items)) for _ in range(threads))
        for item in items:
            pending.append(pool.submit(function, item))
            yield pending.popleft().result()


def shuffled_rows(count, size):
    """Yield batches of row numbers for ever, in a new order for each epoch."""
    rng = np.random.default_rng(0)
    while True:
        yield from rng.permutation(count)[: count - count % size].reshape(-1, size)


def kept_input(name, write):
    """Return the folder that `write(folder)` filled, in this run or an earlier one."""
    folder = ROOT / ".benchmarks/peers" / name
    if not folder.exists():
        print(f"Writing {folder}", file=sys.stderr)
        shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        draft.rename(folder)
    return folder


def parser(description, tools):
    """Return the parser of the options that every workload has."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("tool", choices=tools)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each side in each round")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    return parser


def serve(tunings, size, arguments):
    """Be the tool's side: save a batch of the fastest tuning, and time it whenever asked.

    `tunings` has, by name, functions that return an endless generator of batches.
    """
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever the tool prints must not pass for an answer.
    rates = {}
    for name, make in tunings.items():
        with closing(make()) as batches:
            for _ in range(2 * CPUS):  # Every worker has to be up before the timing starts.
                next(batches)
            rates[name] = samples_per_second(batches, size, arguments.seconds)
    with closing(tunings[max(rates, key=rates.get)]()) as batches:
        np.savez(arguments.serve, **{key: np.asarray(v) for key, v in next(batches).items()})
        print(json.dumps(rates), file=answers)
        for _ in sys.stdin:
            print(samples_per_second(batches, size, arguments.seconds), file=answers)


def race(environment, samples, size, arguments, *, rows_of, atol=0):
    """Check that the tool's batch has rollreg's values, and print the median rate of each.

    Args:
        environment: The name of the tool's environment, in the checkout.
        samples: rollreg's dataset.
        size: The number of samples in a batch.
        arguments: The parsed command line.
        rows_of: Tells from a batch of the tool's which samples it holds.
        atol: How far a value may be off, where the two round differently.
    """
    python = ROOT / environment / "bin/python"
    if not python.exists():
        raise SystemExit(f"{python} is missing: see benchmarks/peers/environments.sh")
    loader, rounds = samples.batches(size, shuffle=True, drop_last=True, cache=False), []
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "batch.npz")
        module = sys.modules["__main__"].__spec__.name
        command = [python, "-m", module, *sys.argv[1:], f"--serve={saved}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with (
            subprocess.Popen(command, cwd=ROOT, **pipes) as tool,
            closing(batch for _ in itertools.count() for batch in loader) as batches,
        ):
            tunings = _answer(tool)
            theirs = dict(np.load(saved))
            for name, values in samples.take(rows_of(theirs)).items():
                if not name.endswith("_valid"):
                    found = theirs[name].reshape(values.shape)
                    np.testing.assert_allclose(found, values, 0, atol, err_msg=name, strict=True)
            next(batches)
            for _ in range(arguments.rounds):
                own = samples_per_second(batches, size, arguments.seconds)
                print(file=tool.stdin)
                rounds.append((own, _answer(tool)))
    for name, rate in tunings.items():
        print(f"{arguments.tool}, {name}: {rate:,.0f} samples/s")
    own, other = map(statistics.median, zip(*rounds, strict=True))
    print(f"Equal values. In turns, rollreg: {own:,.0f}; {arguments.tool} at its fastest: ", end="")
    print(f"{other:,.0f}; ratio: {own / other:.2f}")


def _answer(tool):
    if not (line := tool.stdout.readline()):
        raise SystemExit("the other tool failed: its error is above")
    return json.loads(line)
