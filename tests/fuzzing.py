"""Damaging each format's indexes and headers at random, and reading them under a cap on memory.

A damaged source has to read, or be refused with a message, within seconds. The tests run a few
trials. For more, or to keep the input of each failure:

    python -m tests.fuzzing --trials 2000 --seed 1 --keep failures [FORMAT ...]
"""

import argparse
import gzip
import io
import json
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np

import rollreg as rr
from tests.damage import npy_bytes, rewrite, zip_bytes

SPARE_MEMORY, CPU_SECONDS, SECONDS = 1 << 30, 5, 120
NUMBERS = [-1, 0, 1, 10**6, 3 * 10**8, 2**31 - 1, 2**32, 10**12, 2**63 - 1, 2**64, 10**30]
OTHER_VALUES = [None, "", "x", [], {}, [[]], 0.5, 1e300, float("nan"), True]
PATTERNS = [b"\0\0\0\0", b"\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\x40", b"\x7f" * 8, b"\xff" * 8]
# Layouts that no format's sample has: the format, the output's name and the writer's options.
LAYOUTS = {
    "packed-2": ("packed", "store", {"compress": "lz4", "images": "jpeg"}),
    "lerobot-2.1": ("lerobot", "set", {"version": "v2.1"}),
    "replay-buffer-zip": ("replay-buffer", "buffer.zarr.zip", {}),
}
CASES = [
    *(name for name, format in rr.formats().items() if format.sample and format.open),
    *LAYOUTS,
]


def damaged(data, rng):
    """The content of a file with one change. Most changes keep its checksums and syntax sound."""
    for applies, change in STRUCTURED if rng.random() < 0.8 else ():
        if applies(data):
            return change(data, rng)
    return with_other_bytes(data, rng)


def with_other_bytes(data, rng):
    """Headers lie near the start, and indexes near the end."""
    near = rng.randrange(min(len(data), rng.choice([64, 512, 4096, len(data)])) or 1)
    at, patch = rng.choice([near, max(len(data) - 1 - near, 0)]), rng.choice(PATTERNS)
    return data[:at] + patch + data[at + len(patch) :]


def with_another_number(text, rng):
    if not (numbers := list(re.finditer(rb"(?<![\w.<>|])\d+(\.\d+)?", text))):
        return with_other_bytes(text, rng)
    start, stop = rng.choice(numbers).span()
    return b"%b%d%b" % (text[:start], rng.choice(NUMBERS), text[stop:])


def with_another_value(text, rng):
    """In JSON, a value of another type. In other text, and half of the time, another number."""
    try:
        root = [json.loads(text)]
    except ValueError:
        return with_another_number(text, rng)
    if rng.random() < 0.6:
        return with_another_number(text, rng)
    places, containers = [], [root]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            containers += [container[key]] if isinstance(container[key], dict | list) else []
    container, key = rng.choice(places)
    container[key] = rng.choice(OTHER_VALUES)
    return json.dumps(root[0]).encode()


def with_another_integer(array, rng):
    limits, changed = np.iinfo(array.dtype), np.array(array)
    changed.flat[rng.randrange(array.size)] = min(max(rng.choice(NUMBERS), limits.min), limits.max)
    return changed


def in_npy(data, rng):
    end = data.index(b"\n")
    if re.search(rb"'<[iu][48]'", data[:end]) and len(data) > end + 1 and rng.random() < 0.7:
        return npy_bytes(with_another_integer(np.load(io.BytesIO(data)), rng))
    if b"'|O'" in data[:end]:
        return data[:end] + with_other_bytes(data[end:], rng)
    return data[:10] + with_another_number(data[10:end], rng).rstrip().ljust(end - 10) + data[end:]


def in_zip(data, rng):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice(list(members))
    members[name] = damaged(members[name], rng)
    return zip_bytes(members, rng.choice(["stored", "deflated"]))


def in_gzip(data, rng):
    return gzip.compress(damaged(gzip.decompress(data), rng), 1)


def in_parquet(data, rng):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.ParquetFile(io.BytesIO(data)).read()
    numeric = [i for i, kind in enumerate(table.schema.types) if kind in (pa.int64(), pa.float64())]
    if not numeric:
        return with_other_bytes(data, rng)
    values = table[number := rng.choice(numeric)].to_pylist()
    values[rng.randrange(len(values))] = rng.choice([None, *NUMBERS[:8]])
    column = pa.array(values, table.schema.types[number])
    pq.write_table(table.set_column(number, table.field(number), column), stream := io.BytesIO())
    return stream.getvalue()


def in_hdf5(data, rng):
    """Another attribute, or arrays that claim a huge shape and store nothing."""
    import h5py

    with h5py.File(stream := io.BytesIO(data), "r+") as file:
        nodes = [file]
        file.visititems(lambda _, node: nodes.append(node))
        attributes = [(node, key) for node in nodes for key in node.attrs]
        if attributes and rng.random() < 0.3:
            node, key = rng.choice(attributes)
            node.attrs[key] = rng.choice([*NUMBERS[:9], "", "x", 0.5])
        else:
            arrays = [node for node in nodes if isinstance(node, h5py.Dataset) and node.ndim]
            chosen, size = rng.choice(arrays), rng.choice(NUMBERS[4:8])
            axis = rng.randrange(chosen.ndim)
            alike = [a for a in arrays if axis == 0 and len(a) == len(chosen)]
            for array in rng.choice([[chosen], alike or [chosen]]):
                name, shape = array.name, (*array.shape[:axis], size, *array.shape[axis + 1 :])
                del file[name]
                file.create_dataset(name, shape, array.dtype, chunks=True)
    return stream.getvalue()


def framed(record):
    return b"".join(map(bytes, rr.codecs.frame_record([record])))


def is_tfrecord(data):
    size = int.from_bytes(data[:8], "little")
    return 0 < size < len(data) and data.startswith(framed(data[12 : 12 + size]))


def in_tfrecord(data, rng):
    size = int.from_bytes(data[:8], "little")
    return framed(with_other_bytes(data[12 : 12 + size], rng)) + data[size + 16 :]


STRUCTURED = [
    (lambda data: data.startswith(b"\x93NUMPY"), in_npy),
    (lambda data: data.startswith(b"PK\3\4"), in_zip),
    (lambda data: data.startswith(b"\x1f\x8b"), in_gzip),
    (lambda data: data.startswith(b"PAR1"), in_parquet),
    (lambda data: data.startswith(b"\x89HDF"), in_hdf5),
    (is_tfrecord, in_tfrecord),
    (lambda data: data.isascii() and b"\0" not in data, with_another_value),
]


def read_everything(path, format):
    """Check a source and read each episode. Only a refusal of the data may be raised."""
    rr.check(path, format, deep=True)
    opened = rr.open_splits(path, format)
    for data in opened.values() if isinstance(opened, dict) else [opened]:
        repr(data)
        data.take([0, len(data) // 2, -1] if len(data) else [])


def failure_of(read, *arguments):
    """Call `read` in a child with limits, and describe anything but a result or a refusal."""
    with tempfile.TemporaryFile("w+") as channel:
        if (child := os.fork()) == 0:
            try:
                pages = int(Path("/proc/self/statm").read_text().split()[0])
                cap = pages * resource.getpagesize() + SPARE_MEMORY
                resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
                resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(SECONDS)
                read(*arguments)
            except (rr.DataError, rr.FormatError, rr.UsageError):
                pass
            except BaseException:
                channel.write(traceback.format_exc(-4))
                channel.flush()
            finally:
                os._exit(0)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            return f"ended by {signal.Signals(-code).name}\n" if code < 0 else f"exit {code}\n"
        channel.seek(0)
        return channel.read()


def write_case(case, root):
    """Write sound data below `root`, and return its path and format."""
    if case not in LAYOUTS:
        return rr.sample(case, root), case
    format, name, options = LAYOUTS[case]
    sample = rr.open_splits(rr.sample(format, root.with_name("original")))
    rr.convert(sample, root / name, format, **options)
    return root / name, format


def fuzz(case, trials, seed, keep=None):
    """Yield a description of each trial that fails."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ROLLREG_CACHE"] = f"{folder}/cache"
        path, format = write_case(case, root := Path(folder, "sample"))
        read_everything(path, format)
        kinds = {}  # One index among a thousand frames is chosen as often as all of those.
        for file in sorted(filter(Path.is_file, root.rglob("[!.]*"))) + sorted(root.rglob(".z*")):
            kinds.setdefault(re.sub(r"\d+", "", file.name), []).append(file)
        for trial in range(trials):
            rng = random.Random(f"{case} {seed} {trial}")
            file = rng.choice(rng.choice(list(kinds.values())))
            rewrite(file, damaged(sound := file.read_bytes(), rng))
            if failure := failure_of(read_everything, path, format):
                yield f"{case}, seed {seed}, trial {trial}, {file.relative_to(root)}: {failure}"
                if keep:
                    shutil.copytree(root, keep / f"{case}-{seed}-{trial}", dirs_exist_ok=True)
            rewrite(file, sound)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("formats", nargs="*", help="by default, all that have a sample")
    parser.add_argument("--trials", type=int, default=100, help="for each format")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the inputs that fail")
    options, count = parser.parse_args(), 0
    warnings.simplefilter("ignore")
    names = options.formats or CASES
    for name in names:
        for failure in fuzz(name, options.trials, options.seed, options.keep):
            print(failure, flush=True)
            count += 1
    print(f"{count} of {options.trials * len(names)} trials failed, in {len(names)} layouts")
    sys.exit(count > 0)


if __name__ == "__main__":
    main()
