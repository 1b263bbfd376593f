"""A sound format with a writer, and variants that each have one fault."""

import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.columns import Block

STEPS, WIDTH = 6, 4096


def write_source(folder):
    folder.mkdir()
    np.save(folder / "0.npy", np.arange(2.0 * STEPS * WIDTH).reshape(-1, WIDTH))
    return folder


class Sound(rr.Column):
    spec = rr.Spec((WIDTH,), np.float64)

    def __init__(self, source):
        self.paths = source.glob("*.npy")
        self.length = len(self.load())

    @staticmethod
    def meaning(source):
        return {}

    def __len__(self):
        return self.length

    def load(self):
        return np.concatenate([rr.codecs.map_npy(path) for path in self.paths])

    def blocks(self, rows):
        yield Block(self.load(), rows, np.arange(len(rows)))


class WrongDtype(Sound):
    spec = rr.Spec((WIDTH,), np.float32)


class WrongShape(Sound):
    spec = rr.Spec((WIDTH + 1,), np.float64)


class LosesARow(Sound):
    def blocks(self, rows):
        yield Block(self.load(), rows[1:], np.arange(1, len(rows)))


class NeedsARow(Sound):
    def files(self, rows):
        return [self.paths[rows[0] // len(self)]]


class SortsRows(Sound):
    def blocks(self, rows):
        return super().blocks(np.sort(rows))


class DropsRepeats(Sound):
    def blocks(self, rows):
        yield Block(self.load(), *np.unique(rows, return_index=True))


class ClaimsTooMany(Sound):
    def __len__(self):
        return self.length + STEPS


class WrapsAround(Sound):
    def read(self, rows):
        return super().read(np.asarray(rows, np.int64) % len(self))


class SharesACursor(Sound):
    """Like a file that threads seek and read in turn. The barrier makes them meet every time."""

    def __init__(self, source):
        super().__init__(source)
        self.meeting = threading.Barrier(8)

    def blocks(self, rows):
        self.cursor = rows[0]
        if threading.current_thread() is not threading.main_thread():
            with suppress(threading.BrokenBarrierError):
                self.meeting.wait(10)
        return super().blocks(np.array([self.cursor, *rows[1:]]))


class HoldsALock(Sound):
    def __init__(self, source):
        super().__init__(source)
        self.lock = threading.Lock()


class HoldsTheData(Sound):
    def __init__(self, source):
        super().__init__(source)
        self.data = self.load()


class KeepsWhatItRead(Sound):
    def blocks(self, rows):
        self.kept = self.load()
        return super().blocks(rows)


class BoundToItsProcess(Sound):
    def __init__(self, source):
        super().__init__(source)
        self.owner = os.getpid()

    def blocks(self, rows):
        return super().blocks(rows if os.getpid() == self.owner else self.elsewhere(rows))

    def elsewhere(self, rows):
        return rows * 0


class DiesInAChild(BoundToItsProcess):
    def elsewhere(self, rows):
        os._exit(1)


class HangsInAChild(BoundToItsProcess):
    def elsewhere(self, rows):
        threading.Event().wait()


class LeavesAnIndex(Sound):
    def __init__(self, source):
        super().__init__(source)
        Path(f"{source}.index").touch()


class BypassesSource(Sound):
    def load(self):
        return np.concatenate([np.load(str(path)) for path in self.paths])


class NamesNoField(Sound):
    @staticmethod
    def meaning(source):
        return {"meta": {"names": {"y": ["elbow"]}}}


class RoleIsNotWritten(Sound):
    @staticmethod
    def meaning(source):
        return {} if (source / ".rollreg.json").exists() else {"roles": {"x": "action:delta"}}


class SoundWriter(rr.Writer):
    def write_part(self, part):
        np.save(part.folder / "steps.npy", self.values(part))

    def values(self, part):
        return part.dataset[:]["x"]

    def assemble(self, parts, scratch):
        return {f"{part.positions[0]}.npy": part.folder / "steps.npy" for part in parts}


class RoundingWriter(SoundWriter):
    def values(self, part):
        return super().values(part).round(-1)


class ForgetfulWriter(SoundWriter):
    """It assembles from what it remembers, which a resumed run has lost."""

    def __init__(self):
        self.written = []

    def write_part(self, part):
        self.written += part.positions
        return super().write_part(part)

    def assemble(self, parts, scratch):
        return super().assemble([p for p in parts if p.positions[0] in self.written], scratch)


class ReturnsFolders(SoundWriter):
    def assemble(self, parts, scratch):
        return {str(part.positions[0]): part.folder for part in parts}


def open_with(kind, source):
    column = kind(source)
    return rr.Dataset({"x": column}, [STEPS] * (len(column) // STEPS), **kind.meaning(source))


def has_first_file(source):
    return (source / "0.npy").exists()


def format_with(column=Sound, writer=SoundWriter, sniff=has_first_file):
    return rr.Format("test", "", 1, sniff=sniff, open=partial(open_with, column), writer=writer)
