"""Shuffled reads of stores on a server fetch little, only once, and of one version."""

import pickle
import time

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_arrays import packed_arrays
from tests.formats.cameras import jpeg_dataset
from tests.formats.test_packed import assert_identical, everything
from tests.formats.test_replay_buffer import write_store
from tests.helpers import contents
from tests.sources.servers import S3, serving

DATA = jpeg_dataset([100] * 4, side=96)
ROWS = [399, 7, 150, 151]
STORES = {
    "packed": ("packed", {}),
    "packed-jpeg": ("packed", {"images": "keep"}),
    "packed-lz4": ("packed", {"compress": "lz4"}),
    "rlds": ("rlds", {}),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(S3, tmp_path_factory.mktemp("s3")) as running:
        yield running


def fetched(server):
    return sum(len(span) for spans in server.downloads.values() for span in spans)


@pytest.mark.slow
@pytest.mark.parametrize("store", STORES)
def test_a_batch_fetches_its_own_rows_and_a_second_epoch_nothing(server, tmp_path, store):
    format, options = STORES[store]
    rr.convert(DATA, tmp_path / "data", format, **options)
    url = server.upload(files := contents(tmp_path / "data"))
    size, data = sum(map(len, files.values())), rr.open(url).select(*DATA.specs)
    assert_same(pickle.loads(pickle.dumps(data)).take(ROWS), DATA.take(ROWS))
    assert fetched(server) < size / 4
    order = np.random.default_rng(0).permutation(len(DATA))
    assert_same(data.take(order), DATA.take(order))
    assert fetched(server) <= size
    server.reset()
    assert_same(data[:], DATA[:])
    assert not server.requests
    assert_same(rr.open(url).select(*DATA.specs).take(ROWS), DATA.take(ROWS))
    assert not server.downloads


@pytest.mark.parametrize("options", [{}, {"compress": "lz4"}], ids=str)
def test_every_kind_of_packed_field_reads_by_ranges(server, tmp_path, monkeypatch, options):
    monkeypatch.setattr(packed_arrays, "_FETCHED_WHOLE", 0)
    monkeypatch.setattr(rr.Source, "is_on_disk", False)
    data = everything().select("bfloat16", "", "text", "grid", "words", "ragged", "image")
    rr.convert(data, tmp_path, "packed", **options)
    assert_identical(rr.open(server.upload(contents(tmp_path))), data)


def test_rlds_without_an_index_is_read_through_once(server, tmp_path):
    rr.convert(small := DATA.subset([0]), tmp_path / "data", "rlds")
    files = {
        name: data for name, data in contents(tmp_path / "data").items() if "index" not in name
    }
    url = server.upload(files)
    rr.open(url)
    server.reset()
    assert_same(rr.open(url).select("image").take([5, 90]), small.select("image").take([5, 90]))
    assert not server.downloads


@pytest.mark.parametrize("store", ["packed-jpeg", "rlds"])
def test_a_damaged_remote_image_is_an_error(server, tmp_path, store):
    format, options = STORES[store]
    rr.convert(DATA.subset([0, 1]), tmp_path / "data", format, **options)
    image = DATA.episodes[1].encoded("image")[50]
    spoilt = image[:2000] + bytes(np.frombuffer(image[2000:2001], "u1") ^ 1) + image[2001:]
    files = {
        name: data.replace(image, spoilt) for name, data in contents(tmp_path / "data").items()
    }
    data = rr.open(url := server.upload(files))
    assert_same(data[149]["image"], DATA[149]["image"])
    with pytest.raises(rr.DataError, match=f"{url}.*corrupt.*CRC"):
        data[150]


@pytest.mark.slow
def test_a_zarr_chunk_that_is_uploaded_after_opening_is_refused(server, tmp_path):
    write_store(tmp_path)
    files = contents(tmp_path)
    data = rr.open(server.upload(files))
    assert data[1]["action"] == 2
    time.sleep(1.1)  # S3 dates its files to the second.
    for chunk in (1, 2):
        server.put(f"data/action/{chunk}", files["data/action/0"])
    # Opening looks up only the first chunk and the last. Those between are known by their dates.
    with pytest.raises(rr.DataError, match="action/1: changed after it was opened"):
        data[9]
    with pytest.raises(rr.FetchError, match="action/2 has changed on the server"):
        data[17]
