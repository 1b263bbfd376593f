"""One long episode of frames converts in a small part of its size."""

import tracemalloc

import numpy as np
import pytest

import rollreg as rr
from rollreg.codecs.jpeg import encode_jpeg
from rollreg.columns import ArrayColumn
from rollreg.testing import assert_same
from tests.formats.cameras import Files, noise

STEPS = 2500


class FreshFiles(Files):
    """Gives each file as new bytes, as a source on disk does."""

    def encoded(self, rows):
        return [bytearray(self.images[row]) for row in rows]

    def fingerprint(self, rows):
        return rows


@pytest.mark.parametrize("format", ["packed", "rlds"])
@pytest.mark.slow
def test_the_frames_are_never_all_in_memory(tmp_path, format):
    files = [encode_jpeg(frame) for frame in noise(2, 256, 256, 3)] * (STEPS // 2)
    data = rr.Dataset({"image": FreshFiles(files), "time": ArrayColumn(np.arange(STEPS))})
    tracemalloc.start()
    try:
        rr.convert(data, tmp_path / "out", format, images="keep")
        copy = rr.open(tmp_path / "out").select("image", "time")
        assert_same(copy.take([STEPS - 1, 1200]), data.take([STEPS - 1, 1200]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < sum(map(len, files)) / 2.5
