"""The decoded cache never takes one reader's rows for another's."""

import importlib
import os
import sys
from functools import partial

import numpy as np
import pytest

import rollreg as rr
from rollreg.columns import Block, VideoFiles
from rollreg.columns.decoded.demand import Demand
from rollreg.testing import assert_same
from tests.columns.counting import open_frames, opened, write
from tests.formats.lerobot_helpers import numbered_frames, write_video

ROWS = [25, 3, 70]
PLUGIN = """
from tests.columns.counting import open_frames

def open_shifted(source):
    return open_frames(source, {})
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "frames"


def read_with(opener, folder):
    registry = rr.Registry(discover=False)
    registry.register(rr.Format(name="frames", summary="Frames", api=1, open=opener))
    return registry.open(folder, "frames").take(ROWS)["image"]


class Reader:
    def __init__(self, added):
        self.added = added

    def open(self, source):
        return open_frames(source, self.added)


def open_plus_1(source):
    return open_frames(source, 1)


def open_plus_2(source):
    return open_frames(source, 2)


def open_plus(added, source):
    return open_frames(source, added)


OPENERS = {
    "partial": lambda added: partial(open_plus, added),
    "method": lambda added: Reader(added).open,
    "default": lambda added: lambda source, added=added: open_frames(source, added),
    "function": {1: open_plus_1, 2: open_plus_2}.get,
}


@pytest.mark.parametrize("kind", OPENERS)
def test_two_readers_under_one_name_have_their_own_rows(folder, kind):
    frames = write(folder)
    for added in (1, 2):
        assert_same(read_with(OPENERS[kind](added), folder), frames[ROWS] + added)


@pytest.mark.parametrize("reads_first", [True, False])
def test_a_plugin_that_is_edited_while_loaded_has_its_own_rows(
    folder, tmp_path, monkeypatch, reads_first
):
    frames, file = write(folder), tmp_path / f"edited_{reads_first}.py"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file.write_text(PLUGIN.format(1))
    os.utime(file, (0, 0))
    plugin = importlib.import_module(file.stem)
    if reads_first:
        read_with(plugin.open_shifted, folder)
    file.write_text(PLUGIN.format(10))
    assert_same(read_with(plugin.open_shifted, folder), frames[ROWS] + 1)
    importlib.reload(plugin)
    assert_same(read_with(plugin.open_shifted, folder), frames[ROWS] + 10)
    del sys.modules[file.stem]


def test_rows_that_another_thread_excludes_meanwhile_are_not_kept(folder, monkeypatch):
    target_for = Demand.target_for

    def excluding(self, size):
        self.store.keys.exclude(np.arange(len(self.column)))
        return target_for(self, size)

    monkeypatch.setattr(Demand, "target_for", excluding)
    write(folder), opened(folder)[3]
    frames = write(folder, seed=1)
    monkeypatch.setattr(Demand, "target_for", lambda *arguments: excluding(*arguments) and None)
    assert_same(opened(folder)[3]["image"], frames[3])


def test_a_camera_that_changes_its_blocks_is_not_taken_for_its_video(tmp_path):
    class Inverted(VideoFiles):
        def blocks(self, rows):
            return (Block(~data, take, put) for data, take, put in super().blocks(rows))

    column = Inverted([write_video(tmp_path / "0.mp4", numbered_frames(range(5)))])
    data = rr.Dataset({"camera": column}, column.lengths)
    assert_same(data.take([3, 0])["camera"], column.read([3, 0]))
    assert data.episodes[0].video_frames("camera") is None
