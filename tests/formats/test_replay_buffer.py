"""Zarr stores that zarr wrote read as zarr reads them, and what rollreg writes opens in zarr."""

import json
import random
import sys
import time

import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pytest
import zarr

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg.testing import assert_same
from rollreg_zarr import blosc, column, runs
from tests.damage import refusal_under_a_memory_cap, rewrite
from tests.helpers import cli, episodes, flip_bit, truncate

ENDS = [4, 4, 15, 23]
FRAMES = np.random.default_rng(0).integers(4, size=(23, 16, 20, 3), dtype=np.uint8)
LAYOUTS = {
    "blosc": {},
    "small blocks": {"compressors": numcodecs.Blosc("zstd", shuffle=2, blocksize=700)},
    "incompressible": {"compressors": numcodecs.Blosc(clevel=0)},
    "raw": {"compressors": None},
    "gzip": {"compressors": numcodecs.GZip()},
    "fortran": {"order": "F"},
    "filtered": {"filters": numcodecs.Delta("u1")},
    "cut in every axis": {"chunks": (5, 7, 20, 2)},
    "nested keys": {"separator": "/"},
    "big-endian": {"dtype": ">f4"},
}
HAS_ZARR_3 = not zarr.__version__.startswith("2.")
if HAS_ZARR_3:
    LAYOUTS["version 3"] = {"zarr_format": 3, "compressors": "auto"}
    LAYOUTS["sharded"] = LAYOUTS["version 3"] | {"shards": (10, 16, 20, 3)}


def add_array(root, name, values, separator=None, **layout):
    """Store an array through zarr 2 or 3. `layout` has the options of zarr 3's `create_array`."""
    layout = {"shape": values.shape, "dtype": values.dtype} | layout
    if HAS_ZARR_3:
        keys = {"chunk_key_encoding": {"name": "v2", "separator": separator}} if separator else {}
        array = root.create_array(name, **layout, **keys)
    else:
        layout["compressor"] = layout.pop("compressors", "default")
        layout["filters"] = [layout["filters"]] if "filters" in layout else None
        array = root.create(name, dimension_separator=separator, **layout)
    array[...] = values


def write_store(path, frames=FRAMES, ends=ENDS, zarr_format=2, **layout):
    root = zarr.open_group(path, mode="w", **({"zarr_format": zarr_format} if HAS_ZARR_3 else {}))
    usual = {"chunks": (5, *frames.shape[1:]), "compressors": numcodecs.Blosc()}
    add_array(root, "data/img", frames, **usual | layout)
    add_array(root, "data/action", np.arange(1.0, len(frames) + 1), chunks=(8,))
    add_array(root, "meta/episode_ends", np.array(ends))
    return root


def edit_metadata(folder, **changes):
    file = folder / ".zarray"
    rewrite(file, json.dumps(json.loads(file.read_text()) | changes).encode())


@pytest.fixture(params=["small", "large"])
def either_size(request, monkeypatch):
    """Small arrays are kept whole and large ones are not, which are two ways to read."""
    if request.param == "large":
        monkeypatch.setattr(column, "_KEPT_WHOLE", 0)
        monkeypatch.setattr(runs, "_DECODED_ACROSS", 0)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=list(LAYOUTS))
def test_every_layout_of_chunks(tmp_path, either_size, layout):
    write_store(tmp_path, **layout)
    data, rows = rr.open(tmp_path), [22, 0, 4, 2, 9, 9, 5, 20]
    assert (list(map(len, data.episodes)), data.specs["img"].kind) == ([4, 0, 11, 8], "image")
    assert np.array_equal(data.take(rows)["img"], FRAMES[rows])
    assert np.array_equal(data[:]["img"], FRAMES)
    assert rr.check(tmp_path, deep=True) == []


@pytest.mark.parametrize("codec", ["lz4", "zstd", "zlib", "blosclz"])
@pytest.mark.parametrize("shuffle", [0, 1, 2])
def test_any_range_of_a_blosc_chunk(codec, shuffle):
    values = np.random.default_rng(0).integers(9, size=150_001).astype("f4")
    chunk = memoryview(numcodecs.Blosc(codec, 1, shuffle, blocksize=4096).encode(values))
    header, size = blosc.read_header(chunk, len(chunk), values.nbytes, "x"), values.nbytes
    assert size > 2 * header.block_size
    starts = [0, 1, header.block_size - 1, header.block_size, size - header.block_size, size - 1]
    for start in starts:
        for stop in (start + 1, min(start + header.block_size + 1, size), size):
            assert blosc.decode_range(chunk, header, start, stop) == values.tobytes()[start:stop]


def test_a_few_rows_decode_only_their_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(column, "_KEPT_WHOLE", 0)
    frames = np.random.default_rng(0).integers(4, size=(64, 128, 128, 3), dtype=np.uint8)
    write_store(tmp_path, frames, [64], chunks=frames.shape)
    data, sizes, decompress = rr.open(tmp_path).select("img"), [], numcodecs.blosc.decompress

    def counting(chunk):
        sizes.append(len(decoded := decompress(chunk)))
        return decoded

    monkeypatch.setattr(numcodecs.blosc, "decompress", counting)
    assert np.array_equal(data.take([50, 3, 4])["img"], frames[[50, 3, 4]])
    assert 0 < sum(sizes) < frames.nbytes / 4


@pytest.mark.parametrize("block_bytes", [1, 100 << 10, 1 << 30])
@pytest.mark.parametrize("gap", [0, 2, 1000])
def test_scattered_rows_read_each_file_once(tmp_path, monkeypatch, block_bytes, gap):
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(203, 4, 6, 3), dtype=np.uint8)
    write_store(tmp_path, frames, [203], chunks=(9, 4, 6, 3))
    monkeypatch.setattr(column, "_KEPT_WHOLE", 0)
    monkeypatch.setattr(runs, "_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(runs, "_DECODED_ACROSS", gap * frames[0].nbytes)
    data, opened, read_header = rr.open(tmp_path).select("img"), [], blosc.read_header

    def counting(*arguments):
        opened.append(arguments[-1].name)
        return read_header(*arguments)

    monkeypatch.setattr(blosc, "read_header", counting)
    for count in 1, 2, 30, 400:
        rows = rng.integers(len(frames), size=count)
        opened.clear()
        assert np.array_equal(data.take(rows)["img"], frames[rows])
        assert opened == [f"{band}.0.0.0" for band in np.unique(rows // 9)]


def test_a_chunk_that_is_wrongly_marked_as_uncompressed(tmp_path, either_size):
    write_store(tmp_path, np.ones_like(FRAMES))
    chunk = bytearray((file := tmp_path / "data/img/1.0.0.0").read_bytes())
    chunk[2] |= 0x02
    rewrite(file, chunk)
    with pytest.raises(rr.DataError, match=r"1\.0\.0\.0: corrupt.*fewer bytes"):
        rr.open(tmp_path).take([0, 6, 8, 20])


def test_umis_jpeg_xl_frames(tmp_path, either_size, monkeypatch):
    imagecodecs.numcodecs.register_codecs(["imagecodecs_jpegxl"], verbose=False)
    write_store(tmp_path, chunks=(1, 16, 20, 3), compressors=None)
    for number, frame in enumerate(FRAMES):
        (tmp_path / f"data/img/{number}.0.0.0").write_bytes(imagecodecs.jpegxl_encode(frame))
    edit_metadata(tmp_path / "data/img", compressor={"id": "imagecodecs_jpegxl", "numthreads": 1})
    assert np.array_equal(rr.open(tmp_path)[:]["img"], FRAMES)
    monkeypatch.setitem(sys.modules, "imagecodecs.numcodecs", None)
    with pytest.raises(rr.MissingExtraError, match=r"rollreg\[umi\]"):
        rr.open(tmp_path)


def test_groups_text_and_metadata(tmp_path):
    root = write_store(tmp_path)
    root.attrs["fps"] = 10
    add_array(root, "data/obs/state", np.ones((23, 2)))
    add_array(root, "data/task", np.full(23, "pousse é", object), dtype=str)
    add_array(root, "meta/success", np.array([True, False, True, True]))
    add_array(root, "meta/seed", np.array(7))
    data = rr.open(tmp_path)
    assert (data[22]["task"], data[22]["obs/state"].tolist()) == ("pousse é", [1, 1])
    assert dict(data.meta) == {"fps": 10, "seed": 7}
    assert [e.meta["success"] for e in data.episodes] == [True, False, True, True]


@pytest.mark.parametrize("layout", ["blosc", "cut in every axis"])
def test_a_missing_chunk_is_a_fault_unless_it_is_meant(tmp_path, either_size, layout):
    root = write_store(tmp_path, **LAYOUTS[layout])
    (file := tmp_path / "data/img/2.0.0.0").unlink()
    assert [(f.file, f.episode, f.field) for f in rr.check(tmp_path)] == [(str(file), "2", "img")]
    data = rr.open(tmp_path)
    with pytest.raises(rr.DataError, match=r'2\.0\.0\.0: missing.*missing_chunks="fill"'):
        data.episodes[2].read()
    assert np.array_equal(data.episodes[3]["img"], FRAMES[15:])
    assert np.array_equal(rr.open(tmp_path, missing_chunks="fill")[:]["img"], root["data/img"][:])
    assert rr.check(tmp_path, missing_chunks="fill") == []


@pytest.mark.parametrize("layout", ["blosc", "raw", "gzip", "fortran"])
def test_a_truncated_chunk_is_named(tmp_path, either_size, layout):
    write_store(tmp_path, **LAYOUTS[layout])
    truncate(file := tmp_path / "data/img/4.0.0.0", 0.9)
    assert [(f.file, f.episode) for f in rr.check(tmp_path, deep=True)] == [(str(file), "3")]


def test_arrays_with_too_few_or_too_many_rows(tmp_path):
    write_store(tmp_path)
    edit_metadata(tmp_path / "data/action", shape=[20])
    assert [(fault.episode, fault.field) for fault in rr.check(tmp_path)] == [("3", "action")]
    with pytest.raises(rr.DataError, match="has 20 rows, but meta/episode_ends counts 23"):
        rr.open(tmp_path)[21]
    write_store(tmp_path, ends=[4, 15])
    assert [fault.field for fault in rr.check(tmp_path)] == ["action", "img"]
    assert "only the first 15" in rr.open(tmp_path).unread["unfinished"]


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_frames_with_their_channels_first_are_a_camera(tmp_path, dtype):
    write_store(tmp_path, FRAMES.transpose(0, 3, 1, 2).astype(dtype))
    assert rr.open(tmp_path).specs["img"] == rr.Spec((3, 16, 20), dtype, "image", True)


@pytest.mark.parametrize(("layout", "rows"), [("gzip", range(5, 10)), ("blosc", None)])
def test_only_slow_codecs_are_decoded_a_chunk_at_a_time(tmp_path, layout, rows):
    write_store(tmp_path, **LAYOUTS[layout])
    assert rr.open(tmp_path).view.columns["img"].decoded_with(7) == rows


@pytest.mark.parametrize("layout", ["blosc", "gzip", "raw"])
@pytest.mark.parametrize("side", [4000, 9000])
@pytest.mark.parametrize("chunks_too", [False, True])
def test_a_header_that_claims_huge_frames_is_refused(tmp_path, layout, side, chunks_too):
    write_store(tmp_path, **LAYOUTS[layout])
    changes = {"chunks": [1, side, side, 3]} if chunks_too else {}
    edit_metadata(tmp_path / "data/img", shape=[23, side, side, 3], **changes)
    with pytest.raises(rr.DataError, match="data/img/"):
        rr.open(tmp_path)


@pytest.mark.parametrize("name", ["data/state/0.0", "data/instruction/0", "meta/episode_ends/0"])
def test_a_flipped_bit_in_what_was_written_is_found(tmp_path, either_size, name):
    rr.convert(rr.from_episodes(toy_episodes(2)), tmp_path, "replay-buffer")
    flip_bit(tmp_path / name, (tmp_path / name).stat().st_size - 2)
    with pytest.raises(rr.DataError, match=f"{name}: corrupt: the chunk fails its CRC"):
        rr.open(tmp_path)[:]


def test_a_chunk_that_zarr_rewrote_is_read(tmp_path):
    rr.convert(
        rr.from_episodes([{"action": np.random.default_rng(0).random(99)}]),
        tmp_path,
        "replay-buffer",
    )
    zarr.open_group(tmp_path, mode="r+")["data/action"][:] = 7
    assert rr.open(tmp_path)[:]["action"].tolist() == [7] * 99


def test_an_array_that_lost_its_hidden_file_is_not_dropped(tmp_path):
    write_store(tmp_path)
    (tmp_path / "data/img/.zarray").unlink()
    with pytest.raises(rr.DataError, match=r"img/\.zarray: missing"):
        rr.open(tmp_path)


def test_nothing_is_unpickled(tmp_path):
    write_store(tmp_path)
    edit_metadata(tmp_path / "data/action", filters=[{"id": "pickle"}])
    with pytest.raises(rr.DataError, match="pickled"):
        rr.open(tmp_path)


@pytest.mark.parametrize("ends", [[5, 3], [-1, 23], [4, 1 << 62], [4.5, 23], [np.nan]], ids=str)
def test_impossible_episode_ends(tmp_path, ends):
    write_store(tmp_path, ends=ends)
    with pytest.raises(rr.DataError, match="episode_ends: episode"):
        rr.open(tmp_path)


@pytest.mark.parametrize(
    ("array", "changes"),
    [
        ("meta/episode_ends", {"shape": [1 << 40]}),
        ("data/img", {"shape": [23, 1 << 20, 1 << 20, 3]}),
        ("data/img", {"chunks": [1 << 40, 16, 20, 3]}),
        ("data/img", {"chunks": [0, 16, 20, 3]}),
    ],
    ids=str,
)
def test_a_huge_shape_is_refused_on_opening(tmp_path, array, changes):
    write_store(tmp_path)
    edit_metadata(tmp_path / array, **changes)
    with pytest.raises(rr.DataError, match=rf"{array}/\.zarray"):
        rr.open(tmp_path)


def test_a_chunk_that_claims_two_gigabytes_is_refused_under_a_cap(tmp_path):
    write_store(tmp_path)
    chunk = (file := tmp_path / "data/img/0.0.0.0").read_bytes()
    rewrite(file, chunk[:4] + (2_000_000_000).to_bytes(4, "little") + chunk[8:])
    statement = "rr.open(path).episodes[0].read(['img'])"
    assert "decodes to 2000000000 bytes" in refusal_under_a_memory_cap(statement, tmp_path)


@pytest.mark.parametrize("name", ["data/img/.zarray", "data/img/1.0.0.0", "meta/episode_ends/0"])
def test_damaged_bytes_give_values_or_a_data_error(tmp_path, either_size, name):
    write_store(tmp_path, **LAYOUTS["small blocks"])
    sound, rng, faults = (tmp_path / name).read_bytes(), random.Random(0), rr.FaultList()
    for _ in range(40):
        damaged = bytearray(sound)
        damaged[rng.randrange(min(len(sound), 300))] = rng.choice(b"\0\x7f\xff-19")
        rewrite(tmp_path / name, damaged)
        with faults.catch():
            rr.open(tmp_path).take([6, 9, 20])
    assert faults
    assert all(str(tmp_path) in fault.file for fault in faults)


@pytest.mark.parametrize("change", ["values", "episodes"])
def test_a_store_that_changes_after_opening_is_noticed(tmp_path, change):
    root = write_store(tmp_path)
    data = rr.open(tmp_path)
    if change == "values":
        root["data/action"][:] = -1
    else:
        root["meta/episode_ends"].resize(3)
    with pytest.raises(rr.DataError, match="changed after it was opened"):
        data[0]


@pytest.mark.parametrize("layout", ["blosc", "gzip", "cut in every axis", "nested keys"])
@pytest.mark.parametrize("change", ["rewritten", "deleted"])
def test_old_and_new_chunks_are_never_mixed(tmp_path, layout, change):
    root = write_store(tmp_path, **LAYOUTS[layout])
    data = rr.open(tmp_path, missing_chunks="fill")
    assert_same(data[6]["img"], FRAMES[6])
    time.sleep(0.02)  # Files are dated by a clock that ticks every few milliseconds.
    if change == "rewritten":
        root["data/img"][10:15] = 9
    else:
        for file in (tmp_path / "data/img").glob("2/*/*/*" if layout == "nested keys" else "2.*"):
            file.unlink()
    with pytest.raises(rr.DataError, match=r"img.*: changed after it was opened"):
        data[12]
    assert_same(data[16]["img"], FRAMES[16])
    assert rr.open(tmp_path, missing_chunks="fill")[12]["img"].max() == 9 * (change == "rewritten")


@pytest.mark.parametrize("seconds", [5, 300])
def test_a_new_store_reads_where_the_file_servers_clock_is_ahead(tmp_path, monkeypatch, seconds):
    write_store(tmp_path)
    now = time.time_ns
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: now() - seconds * 10**9)
        data = rr.open(tmp_path)
        assert_same(data[6]["img"], FRAMES[6])
    assert_same(data[12]["img"], FRAMES[12])


@pytest.mark.parametrize(("name", "compress"), [("a.zarr", "lz4"), ("a.zarr.zip", "zstd")])
def test_zarr_reads_what_is_written(tmp_path, monkeypatch, name, compress):
    monkeypatch.setattr("rollreg_zarr.writer._CHUNK_BYTES", 50_000)
    arrays = [episode | {"obs/done": episode["reward"] > -0.1} for episode in toy_episodes()]
    metas = [{"seed": np.int32(number)} for number in range(6)]
    data = rr.from_episodes(arrays, ids=list("abcdef"), episode_meta=metas, meta={"fps": 7.5})
    report = rr.convert(data, tmp_path / name, "replay-buffer", compress=compress, verify=True)
    assert report.notes == [
        "'obs/done' is written as 'obs.done': choose another name with --rename"
    ]

    store = zarr.storage.ZipStore(tmp_path / name) if name.endswith("zip") else tmp_path / name
    root = zarr.open_group(store, mode="r")
    assert root["meta/episode_ends"][:].tolist() == [12, 25, 39, 51, 64, 78]
    assert root["data/image"].nchunks == 12
    for field, values in data[:].items():
        assert root["data"][field.replace("/", ".")][:].tolist() == values.tolist()
    copy = rr.open(tmp_path / name)
    assert_same(
        [(e.id, dict(e.meta)) for e in copy.episodes], list(zip("abcdef", metas, strict=True))
    )
    assert dict(copy.meta) == {"fps": 7.5}


@pytest.mark.parametrize("name", ["a.zarr", "a.zip"])
def test_splits_become_a_store_each(tmp_path, name):
    splits = {s: rr.from_episodes([{"action": np.arange(n)}]) for s, n in [("a", 3), ("b", 2)]}
    rr.convert(splits, tmp_path / name, "replay-buffer", verify=True)
    assert [len(rr.open(tmp_path / name, split=s)) for s in rr.splits(tmp_path / name)] == [3, 2]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ([{"x": np.ones((1, 2))}, {"x": np.ones((1, 3))}], "differs between episodes"),
        ([{"x": np.ones(1, "bfloat16")}], "--map x=cast"),
        ([{"x": np.ones((1, 0))}], "no values"),
        ([{"a/b": [1], "a.b": [1]}], "would both be"),
        ([{".zarray": [1]}], "cannot name an array"),
    ],
)
def test_what_it_cannot_hold_is_refused_first(tmp_path, arrays, cause):
    with pytest.raises(rr.OutputError, match=cause):
        rr.convert(rr.from_episodes(arrays), tmp_path / "out", "replay-buffer")
    assert not list(tmp_path.iterdir())


def test_push_t(real_data):
    path = real_data / "pusht.zarr.zip"
    data, root = rr.open(path), zarr.open_group(zarr.storage.ZipStore(path), mode="r")
    assert (len(data.episodes), len(data)) == (206, 25_650)
    assert np.array_equal(data.select("state")[:]["state"], root["data/state"][:])
    rows = [25_649, 160, 161, 12_000]
    assert np.array_equal(data.take(rows)["img"], [root["data/img"][row] for row in rows])


def test_push_t_to_lerobot_and_back(real_data, tmp_path):
    source = real_data / "pusht.zarr.zip"
    there, back = tmp_path / "lerobot", tmp_path / "back.zarr"
    cli("convert", source, there, "--to=lerobot", "-wfps=10", "--episodes=0:2", "--verify")
    cli("convert", there, back, "--to=replay-buffer", "--verify")
    original = rr.open(source).subset([0, 1])
    assert_same(episodes(rr.open(back).select(*original.specs)), episodes(original))
    assert zarr.open_group(back, mode="r")["meta/episode_ends"][:].tolist() == [161, 279]


def test_format_3_under_zarr_2_blames_the_library(tmp_path, monkeypatch):
    write_store(tmp_path)
    (tmp_path / "data/img/.zarray").unlink()
    (tmp_path / "data/img/zarr.json").write_text('{"zarr_format": 3, "node_type": "array"}')
    monkeypatch.setattr(zarr, "__version__", "2.18.3")
    with pytest.raises(rr.MissingExtraError, match=r"format 3, which zarr 2\.18\.3 cannot read"):
        rr.open(tmp_path, "replay-buffer")
