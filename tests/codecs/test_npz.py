"""Each way of reading an npz gives the right arrays, or an error that names the file."""

import io
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.codecs import npy_header, scan_npz
from rollreg.columns import StepFiles
from rollreg.sources.zip.lookalikes import Lookalikes
from tests.damage import (
    METHODS,
    bit_flips,
    identical,
    is_refused,
    mutations,
    npy_bytes,
    npz_bytes,
    refusal_under_a_memory_cap,
    rewrite,
    with_declared_size,
    zip_bytes,
)

ARRAYS = {"obs": np.arange(24, dtype=np.float32).reshape(4, 6), "act": np.arange(4)}
BYTE = np.dtype(np.uint8)


def as_an_episode(path):
    return rr.open(path.parent, "npz").episodes[0].read()


def as_a_step(path):
    specs = {name: rr.Spec(array.shape, array.dtype) for name, array in ARRAYS.items()}
    files = StepFiles(rr.locate(path.parent), "%d.npz", specs, 1)
    return rr.Dataset(files.columns())[0]


def as_a_later_step(path):
    """After a sound file with other values, whose directory it is compared with."""
    np.savez_compressed(path.parent / "1.npz", **{k: a[::-1] * 3 for k, a in ARRAYS.items()})
    specs = {name: rr.Spec(array.shape, array.dtype) for name, array in ARRAYS.items()}
    steps = rr.Dataset(StepFiles(rr.locate(path.parent), "%d.npz", specs, 2).columns())
    assert steps[1]["act"].tolist() == [9, 6, 3, 0]
    return steps[0]


each_reader = pytest.mark.parametrize("read", [as_an_episode, as_a_step, as_a_later_step])
each_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "0.npz"


@each_reader
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_it_reads_what_numpy_writes(path, read, save):
    save(path, **ARRAYS)
    assert identical(read(path), ARRAYS)


@each_reader
@each_method
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("zip64", [False, True])
def test_every_way_to_store_an_array(path, read, method, version, zip64):
    for order, endian in ["C<", "C>", "F<", "F>"]:
        stored = {k: a.astype(a.dtype.newbyteorder(endian), order) for k, a in ARRAYS.items()}
        rewrite(path, npz_bytes(stored, method, version=version, zip64=zip64))
        assert identical(read(path), ARRAYS)


@each_reader
@each_method
def test_an_archive_that_was_written_to_a_pipe(path, read, method):
    class Pipe(io.BytesIO):
        def seek(self, *place):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w", METHODS[method]) as archive:
        for name, array in ARRAYS.items():
            archive.writestr(f"{name}.npy", npy_bytes(array))
    assert identical(read(rewrite(path, pipe.getvalue())), ARRAYS)


@each_reader
def test_other_members_and_a_comment_are_ignored(path, read):
    members = {"__MACOSX/._obs.npy": b"litter", "._act.npy": b"litter", "notes.txt": b"text"}
    members |= {f"{name}.npy": npy_bytes(array) for name, array in ARRAYS.items()}
    assert identical(read(rewrite(path, zip_bytes(members, comment=b"c" * 0xFFFF))), ARRAYS)


@each_method
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
@pytest.mark.parametrize("shape", [(700, 1001), (3, 300_001)])
def test_any_rows_of_a_member_of_many_blocks(path, method, order, dtype, shape):
    array = (np.arange(np.prod(shape)) % 4099).astype(np.float32).reshape(shape)
    rewrite(path, npz_bytes({"x": array.astype(dtype, order)}, method))
    dataset, rng = rr.open(path.parent, "npz"), np.random.default_rng(0)
    for rows in ([0], [-1, 0, -1], rng.integers(len(array), size=9), np.arange(len(array))):
        assert identical(dataset.take(rows), {"x": array[rows]})


@pytest.mark.slow
@each_reader
@each_method
@pytest.mark.parametrize("zip64", [False, True])
def test_one_flipped_bit_never_passes_for_data(path, read, method, zip64):
    data = npz_bytes(ARRAYS, method, zip64=zip64)
    refused = [
        is_refused(lambda: read(path), ARRAYS, rewrite(path, flipped))
        for flipped in bit_flips(data, every=7 if zip64 else 3)
    ]
    assert np.mean(refused) > 0.4


@each_method
@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_flipped_bit_in_a_large_member_is_found_by_any_read(path, method, share):
    array = np.random.default_rng(0).integers(16, size=(600, 5000), dtype=np.uint8)
    data = bytearray(npz_bytes({"x": array}, method))
    data[int(len(data) * share)] ^= 4
    dataset = rr.open(rewrite(path, data).parent, "npz")
    for rows in ([int(600 * share)], [int(600 * share)], np.arange(600)):
        with pytest.raises(rr.DataError, match=r"0\.npz"):
            dataset.take(rows)


@pytest.mark.slow
@each_reader
@each_method
def test_a_truncated_archive_never_passes_for_data(path, read, method):
    data = npz_bytes(ARRAYS, method)
    refused = [
        is_refused(lambda: read(path), ARRAYS, rewrite(path, data[:size]))
        for size in range(len(data))
    ]
    assert all(refused[: data.index(b"PK\1\2")])


@each_reader
@settings(max_examples=400)
@given(
    data=st.one_of(
        mutations(npz_bytes(ARRAYS, method, zip64=zip64))
        for method in METHODS
        for zip64 in (False, True)
    )
)
def test_any_damage_gives_the_right_data_or_an_error(path, read, data):
    is_refused(lambda: read(path), ARRAYS, rewrite(path, data))


@pytest.mark.parametrize("read", [as_a_step, as_a_later_step])
def test_pickled_objects_are_refused(path, read):
    np.savez(path, obs=np.array([{}, {}, {}, {}]), act=ARRAYS["act"])
    with pytest.raises(rr.DataError, match=r"0\.npz"):
        read(path)


def test_an_episodes_pickled_member_is_unread_and_stops_a_conversion(path):
    np.savez(path, obs=np.array([{}, {}, {}, {}]), act=ARRAYS["act"])
    data = rr.open(path.parent, "npz")
    assert (list(data.specs), data.unread) == (["act"], {"obs": "is pickled"})
    with pytest.raises(rr.OutputError, match="obs"):
        rr.convert(data, path.parent.with_name("out"), "packed")


@each_reader
def test_an_unknown_compression_is_named(path, read):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("obs.npy", npy_bytes(ARRAYS["obs"]))
    with pytest.raises(rr.DataError, match="compression method 12"):
        read(path)


def test_single_values_are_told_from_arrays(path):
    np.savez(path, steps=np.arange(3), success=True, task="stack", score=0.5)
    members, single = scan_npz(rr.locate(path))
    assert list(members) == ["steps"]
    assert single == {"success": True, "task": "stack", "score": 0.5}


class TestLimits:
    READ = "rr.open(path.parent, 'npz').episodes[0].read()"

    @each_method
    def test_a_shape_beyond_the_member(self, path, method):
        rewrite(path, zip_bytes({"x.npy": npy_header((4, 1 << 30), BYTE) + bytes(8)}, method))
        assert "needs 4294967296 bytes" in refusal_under_a_memory_cap(self.READ, path)

    @each_method
    def test_a_member_beyond_the_archive(self, path, method):
        header = npy_header((3, 1 << 30), BYTE)
        archive = zip_bytes({"x.npy": header + bytes(8)}, method)
        rewrite(path, with_declared_size(archive, len(header) + (3 << 30)))
        assert "claims 3221225600 bytes" in refusal_under_a_memory_cap(self.READ, path)

    @pytest.mark.parametrize(
        "statement",
        [
            READ,
            "rr.columns.StepFiles(path.parent, '%d.npz', {'x': rr.Spec([8], 'u1')}, 1)"
            ".columns()['x'].read([0])",
        ],
        ids=["episode", "step"],
    )
    def test_a_member_that_inflates_past_its_size(self, path, bomb, statement):
        assert "inflates past" in refusal_under_a_memory_cap(statement, rewrite(path, bomb))

    @pytest.fixture(scope="class")
    @classmethod
    def bomb(cls):
        """300 MB that claim to be an array of 8 bytes."""
        header, stream = npy_header((8,), BYTE), io.BytesIO()
        with (
            zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("x.npy", "w") as member,
        ):
            member.writelines([header, *[bytes(10**6)] * 300])
        return with_declared_size(stream.getvalue(), len(header) + 8)


class TestLookalikes:
    """Only the first of a run of archives with one layout is parsed."""

    @pytest.fixture
    def read(self, path):
        np.savez_compressed(path, **{name: array * 0 for name, array in ARRAYS.items()})
        with rr.locate(path).reader() as file:
            layout = Lookalikes.of(file, ["act.npy"])

        def read(**arrays):
            np.savez_compressed(path, **arrays)
            data = np.fromfile(path, "u1")
            (((start, stop, _),),), (is_alike,) = layout.locate(data[None, -layout.tail_size :])
            return [zlib.decompress(data[start:stop], -15)] if is_alike else None

        return read

    def test_other_values_are_read(self, read):
        assert read(**ARRAYS) == [npy_bytes(ARRAYS["act"])]

    def test_another_order_name_or_size_is_left_to_the_parser(self, read):
        assert read(act=ARRAYS["act"], obs=ARRAYS["obs"]) is None
        assert read(obs=ARRAYS["obs"], acc=ARRAYS["act"]) is None
        assert read(obs=ARRAYS["obs"], act=np.arange(5)) is None

    def test_every_flipped_bit_gives_the_right_arrays_or_an_error(self, path):
        np.savez_compressed(path, **ARRAYS)
        sound, refused = path.read_bytes(), 0
        for bit in range(8 * len(sound)):
            damaged = int.from_bytes(sound, "big") ^ 1 << bit
            rewrite(path, damaged.to_bytes(len(sound), "big"))
            try:
                assert identical(as_a_later_step(path), ARRAYS)
            except rr.DataError as error:
                refused += 1
                assert str(path) in str(error)  # noqa: PT017
        assert refused > len(sound)
