"""Every release has to open what is stored in `v2`. Never rewrite those files."""

from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_rlds import shards
from tests.compatibility.test_version_1 import EPISODE_META, META, episode
from tests.helpers import episodes

V2 = Path(__file__).parent / "v2"


def steps(first, count):
    """The fields of version 1, and flat grey frames, which JPEG holds exactly."""
    grey = (20 * (first + np.arange(count))).astype("u1")
    return episode(first, count) | {"camera": grey.repeat(8 * 8 * 3).reshape(count, 8, 8, 3)}


def long_episode():
    """An episode that is large enough for its index to have tables of items."""
    return {"camera": steps(0, 4)["camera"], "wide": np.arange(4.0).repeat(2100).reshape(4, -1)}


def test_a_packed_store_with_jpeg_png_and_lz4_rows():
    store = rr.open(V2 / "packed")
    assert_same(episodes(store), [steps(0, 5), steps(3, 4)])
    kinds = [rr.codecs.image_format(store.episodes[1].encoded(n)[0]) for n in ("camera", "image")]
    assert kinds == ["jpeg", "png"]
    assert [e.id for e in store.episodes] == ["drawer/1", "drawer/2"]
    assert repr([dict(e.meta) for e in store.episodes]) == repr(EPISODE_META)
    assert repr(dict(store.meta)) == repr(META)
    assert store.episodes.stored_at.tolist() == [0, 3]
    assert rr.check(V2 / "packed", deep=True) == []


def test_rlds_is_read_by_the_index_beside_it(monkeypatch, cache):
    monkeypatch.setattr(shards, "_QUICK_TO_SCAN", 0)
    data = rr.open(V2 / "rlds").select("camera", "wide")
    assert_same(data.take([3, 1]), {name: own[[3, 1]] for name, own in long_episode().items()})
    assert not list(cache.rglob("*.data"))
    assert rr.check(V2 / "rlds", deep=True) == []
