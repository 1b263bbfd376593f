import io

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rollreg as rr
from rollreg.codecs import array_bytes, map_npy, npy_header, read_npy_header
from rollreg.columns import NpyColumn
from tests.damage import mutations, npy_bytes, refusal_under_a_memory_cap, rewrite

ARRAY = np.arange(24, dtype=np.float32).reshape(4, 3, 2)


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data


@settings(max_examples=150)
@given(
    arrays.arrays(
        arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    st.sampled_from("CF"),
    st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_it_reads_what_numpy_writes(tmp_path, array, order, version):
    path = rewrite(tmp_path / "a.npy", npy_bytes(array.copy(order), version))
    found, header = map_npy(rr.locate(path)), read_npy_header(rr.locate(path))
    assert (found.dtype, found.shape) == (header.dtype, header.shape) == (array.dtype, array.shape)
    assert found.tobytes() == array.tobytes()
    assert not found.flags.writeable


@pytest.mark.parametrize("array", [ARRAY, ARRAY.T, ARRAY[::2], ARRAY[:0], ARRAY > 5])
def test_numpy_reads_what_it_writes(array):
    data = npy_header(array.shape, array.dtype) + array_bytes(array)
    np.testing.assert_array_equal(np.load(io.BytesIO(data)), array, strict=True)


def test_bfloat16_is_read_only_when_it_is_named(tmp_path):
    halves = ARRAY.astype(ml_dtypes.bfloat16)
    path = rewrite(tmp_path / "a.npy", npy_header(halves.shape, halves.dtype) + halves.tobytes())
    assert (NpyColumn(rr.locate(path), bfloat16=True).read(range(4)) == ARRAY).all()
    with pytest.raises(rr.DataError, match="V2"):
        NpyColumn(rr.locate(path))


@pytest.mark.parametrize("read", [map_npy, read_npy_header])
def test_a_file_of_any_other_length_is_refused(tmp_path, read):
    data = npy_bytes(ARRAY)
    for wrong in [*(data[:size] for size in range(len(data))), data + b"\0"]:
        with pytest.raises(rr.DataError, match=r"a\.npy"):
            read(rr.locate(rewrite(tmp_path / "a.npy", wrong)))


@pytest.mark.parametrize(
    ("descr", "shape"),
    [
        ("'<f4'", "(-1, -6)"),
        ("'<f4'", "(6.0,)"),
        ("'<f4'", "6"),
        ("'<f4'", f"(0, {2**63})"),
        ("'<f4'", f"({2**62 + 6},)"),
        ("'<f4'", "(6," + "1," * 70 + ")"),
        ("'<f4'", "(" * 2000 + ")" * 2000),
        ("'|O'", "(3,)"),
        ("[('a', '|O')]", "(3,)"),
        ("('<f4', (2,))", "(3,)"),
        ("'nonsense'", "(6,)"),
        ("float", "(3,)"),
    ],
    ids=lambda text: text[:20],
)
def test_an_impossible_header_is_refused(tmp_path, descr, shape):
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n"
    path = rewrite(tmp_path / "a.npy", with_header(text, bytes(24)))
    with pytest.raises(rr.DataError, match=r"a\.npy"):
        NpyColumn(rr.locate(path)).read([0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (npy_header((1 << 20, 1 << 20), ARRAY.dtype) + bytes(8), "needs 4398046511104 bytes"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff{}", "claims to be 4294967295 bytes"),
    ],
    ids=["shape", "header"],
)
def test_a_claim_beyond_the_file_is_not_allocated(tmp_path, data, cause):
    path = rewrite(tmp_path / "a.npy", data)
    assert cause in refusal_under_a_memory_cap("rr.columns.NpyColumn(path)", path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
@settings(max_examples=400)
@given(mutations(npy_bytes(ARRAY)))
def test_a_damaged_file_is_refused_or_read_as_numpy_reads_it(tmp_path, data):
    path = rewrite(tmp_path / "a.npy", data)
    try:
        found = map_npy(rr.locate(path))
    except rr.DataError:
        return
    expected = np.load(path)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def test_a_file_that_shrinks_after_it_was_opened_is_refused(tmp_path):
    column = NpyColumn(rr.locate(path := rewrite(tmp_path / "a.npy", npy_bytes(ARRAY))))
    rewrite(path, npy_bytes(ARRAY[:1]))
    with pytest.raises(rr.DataError, match="changed"):
        column.read([3, 0])
