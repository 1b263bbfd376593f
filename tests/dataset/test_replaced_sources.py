"""A dataset whose files are replaced must not read the new ones by the old layout."""

import pickle

import numpy as np
import pytest

import rollreg as rr
from tests.helpers import truncate


def test_packed_with_other_episode_bounds(tmp_path):
    data = rr.from_episodes([{"x": np.zeros(2)}, {"x": np.ones(5)}])
    rr.convert(data, tmp_path / "out", "packed")
    unread, mapped = rr.open(tmp_path / "out"), rr.open(tmp_path / "out")
    mapped.take([0])
    rr.convert(data.subset([1, 0]), tmp_path / "out", "packed", overwrite=True)

    assert mapped.episodes[0]["x"].tolist() == [0, 0]
    for stale in (unread, pickle.loads(pickle.dumps(mapped))):
        with pytest.raises(rr.DataError, match=r"\.npy: changed after it was opened"):
            stale.episodes[0]["x"]


def test_what_an_old_map_wrote_does_not_pass_for_the_new_file(tmp_path):
    store, copy = tmp_path / "store", tmp_path / "copy"
    rr.convert(rr.from_episodes([{"x": np.zeros(2)}]), store, "packed")
    (old := rr.open(store)).take([0])
    rr.convert(rr.from_episodes([{"x": np.ones(2)}]), store, "packed", overwrite=True)
    rr.convert(old, copy, "npz")
    with pytest.raises(rr.OutputError, match="not the finished result"):
        rr.convert(rr.open(store), copy, "npz")


def test_a_stored_npz_member_that_was_verified_before(tmp_path):
    file = tmp_path / "episode.npz"
    np.savez(file, x=np.arange(4.0))
    data = rr.open(tmp_path, "npz")
    assert data[1]["x"] == 1
    file.touch()
    assert data[2]["x"] == 2

    np.savez(file, x=np.arange(40))
    with pytest.raises(rr.DataError, match=r"episode\.npz"):
        data[1]


def test_an_episode_mended_after_opening_is_not_skipped_for_good(tmp_path):
    store, copy = tmp_path / "store", tmp_path / "copy"
    rr.convert(rr.from_episodes([{"x": np.zeros(2)}] * 2), store, "npz")
    sound = (store / "1.npz").read_bytes()
    truncate(store / "1.npz")
    stale = rr.open(store)
    (store / "1.npz").write_bytes(sound)
    assert rr.convert(stale, copy, "packed", on_error="skip").skipped == 1
    with pytest.raises(rr.OutputError, match="not the finished result"):
        rr.convert(rr.open(store), copy, "packed", on_error="skip")
