"""The work that no program can skip in each job, spread over the CPUs with nothing in between.

Each function does its looking-up at once, and returns the call that is to be timed.
"""

import mmap
import zipfile
from concurrent.futures import ThreadPoolExecutor

import deflate
import numpy as np
from zlib_ng import zlib_ng

from benchmarks import scripts
from rollreg.support import usable_cpus

_MB = 1 << 20


def _on_every_cpu(function, items):
    cpus = usable_cpus()
    with ThreadPoolExecutor(cpus) as pool:
        list(pool.map(lambda first: [function(item) for item in items[first::cpus]], range(cpus)))


def _deflated(path, names=None):
    """The raw bytes of an archive's members, each with its inflated size."""
    content = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if names is None or info.filename.removesuffix(".npy") in names:
                name_and_extra = np.frombuffer(content, "<u2", 2, info.header_offset + 26)
                start = info.header_offset + 30 + int(name_and_extra.sum())
                yield content[start : start + info.compress_size], info.file_size


def _gunzip(data):
    stream = zlib_ng.decompressobj(wbits=31)
    for start in range(0, len(data), _MB // 8):
        piece = data[start : start + _MB // 8]
        while piece:
            stream.decompress(piece, _MB)
            piece = stream.unconsumed_tail


def pool(root):
    """Inflate every member."""
    files = [list(_deflated(path)) for path in root.glob("**/rollout.npz")]

    def inflate(file):
        for member in file:
            deflate.deflate_decompress(*member)

    return lambda out: _on_every_cpu(inflate, files)


def pool_stored(root):
    """Take every file's CRC."""

    def checksum(path):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            zlib_ng.crc32(mapped)

    paths = list(root.glob("**/rollout.npz"))
    return lambda out: _on_every_cpu(checksum, paths)


def calvin(root):
    """Inflate four members of each frame once, and write as many bytes as the records have."""
    frames = [list(_deflated(path, scripts.CALVIN_MEMBERS)) for path in root.glob("episode_*")]
    step = sum(size for _, size in frames[0])
    lengths = [last - first + 1 for (first, last), _ in scripts.calvin_spans(root)]
    content = np.ones(max(lengths) * step, np.uint8).data

    def run(out):
        _on_every_cpu(lambda frame: [deflate.deflate_decompress(*m) for m in frame], frames)
        files = [(out / str(i), content[: length * step]) for i, length in enumerate(lengths)]
        _on_every_cpu(lambda file: file[0].write_bytes(file[1]), files)

    return run


def fill(size, count=1, fresh=False):
    """Write to `count` arrays of `size` bytes, whose memory is new only if `fresh`."""
    used = np.ones(size, np.uint8)

    def run(out):
        shares = np.array_split(np.empty(size, np.uint8) if fresh else used, usable_cpus())
        _on_every_cpu(lambda share: [share.fill(2) for _ in range(count)], shares)

    return run


def replay(root, batch_bytes, batches):
    """Inflate the observations, which one CPU has to do alone, and then fill the batches."""
    data, gather = next(root.glob("Pong/*observation*")).read_bytes(), fill(batch_bytes, batches)
    return lambda out: (_gunzip(data), gather(out))
