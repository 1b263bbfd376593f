import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings

import rollreg as rr
from rollreg.codecs import gunzipped, npy_header
from rollreg.columns import GzippedNpyColumn
from tests.damage import (
    bit_flips,
    identical,
    is_refused,
    mutations,
    npy_bytes,
    refusal_under_a_memory_cap,
    rewrite,
)

ARRAY = np.arange(60, dtype=np.int16).reshape(10, 2, 3)
GZIPPED = gzip.compress(npy_bytes(ARRAY), mtime=0)


@pytest.fixture
def fresh(tmp_path):
    """Saves each version under a new name, since a clock may not tell two quick writes apart."""
    names = map("{}.gz".format, range(10**6))
    return lambda data: rewrite(tmp_path / next(names), data)


def read(path, last=None):
    column = GzippedNpyColumn(rr.locate(path), last=last)
    return {"x": column.read(np.arange(len(column)))}


@pytest.mark.parametrize("last", [None, 1, 4, 10, 11])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("dtype", "version"), [("<i2", (1, 0)), (">i2", (2, 0)), ("<i2", (3, 0))])
def test_every_way_to_store_an_array(fresh, last, order, dtype, version):
    path = fresh(gzip.compress(npy_bytes(ARRAY.astype(dtype, order), version)))
    assert identical(read(path, last), {"x": ARRAY[-(last or 10) :]})


def test_different_tails_of_one_large_file(fresh):
    array = np.random.default_rng(0).integers(4, size=(900, 84, 84), dtype=np.uint8)
    path = fresh(gzip.compress(npy_bytes(array), 1))
    for last in (1, 451, 450, None, 700):
        assert identical(read(path, last), {"x": array[-(last or 900) :]})


@pytest.mark.parametrize("cut", [5, 128, 200])
def test_several_members_and_padding(fresh, cut):
    data = npy_bytes(ARRAY)
    path = fresh(gzip.compress(data[:cut]) + gzip.compress(data[cut:]) + bytes(700))
    assert identical(read(path), {"x": ARRAY})
    assert gunzipped(rr.locate(path)).read_bytes() == data


def test_a_header_with_a_file_name(fresh):
    with gzip.GzipFile("n" * 2000, "wb", fileobj=(stream := io.BytesIO())) as file:
        np.save(file, ARRAY)
    assert identical(read(fresh(stream.getvalue())), {"x": ARRAY})


@pytest.mark.slow
@pytest.mark.parametrize("last", [None, 3])
def test_one_flipped_bit_never_passes_for_data(fresh, last):
    expected = {"x": ARRAY[-(last or 10) :]}
    refused = [
        is_refused(lambda path=path: read(path, last), expected, path)
        for path in map(fresh, bit_flips(GZIPPED, every=3))
    ]
    assert np.mean(refused) > 0.9


def test_a_truncated_file_is_refused_and_not_cached(fresh, cache):
    for size in range(len(GZIPPED)):
        with pytest.raises(rr.DataError, match=r"\d\.gz"):
            read(fresh(GZIPPED[:size]))
        with pytest.raises(rr.DataError, match=r"\d\.gz"):
            gunzipped(rr.locate(fresh(GZIPPED[:size])))
    assert {file.name for file in cache.glob("*/*")} <= {"lock", "about.json"}


@pytest.mark.slow
@settings(max_examples=300)
@given(mutations(GZIPPED))
def test_any_damage_gives_the_right_data_or_an_error(fresh, data):
    path = fresh(data)
    is_refused(lambda: read(path), {"x": ARRAY}, path)


def test_a_sound_gzip_of_a_truncated_array_is_refused(fresh):
    with pytest.raises(rr.DataError, match="needs 120 bytes, but 119"):
        read(fresh(gzip.compress(npy_bytes(ARRAY)[:-1])))


@pytest.mark.slow
class TestLimits:
    READ = "rr.columns.GzippedNpyColumn(path).read([0])"

    def test_a_shape_beyond_the_file(self, fresh):
        path = fresh(gzip.compress(npy_header((1 << 20, 1 << 20), ARRAY.dtype)))
        assert "cannot hold" in refusal_under_a_memory_cap(self.READ, path)

    def test_a_file_that_inflates_past_its_shape(self, fresh, cache):
        path = fresh(GZIPPED + gzip.compress(bytes(10**7)) * 500)
        assert "inflates past" in refusal_under_a_memory_cap(self.READ, path)
        assert sum(file.stat().st_size for file in cache.rglob("*")) < 10**5
