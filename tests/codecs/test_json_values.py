import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rollreg as rr
from rollreg.codecs import from_json, read_json, to_json

PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
VALUES = st.recursive(
    PLAIN | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers() | st.just("$type"), inner)
    ),
    max_leaves=6,
)


def restored(value):
    return from_json(json.loads(json.dumps(to_json(value), allow_nan=False)))


@given(VALUES)
def test_values_come_back_with_their_types(value):
    assert repr(restored(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        np.float32(0.1),
        np.float64("nan"),
        np.uint64(2**64 - 1),
        np.True_,
        np.str_(""),
        np.array([1.5], ml_dtypes.bfloat16),
        np.array([["a", None], [(1, 2), 3.0]], object),
        np.arange(6).reshape(2, 3).T,
        {(1, "a"): "\ud800"},
    ],
    ids=ascii,
)
def test_numpy_values_and_odd_keys(value):
    assert repr(restored(value)) == repr(value)


@pytest.mark.parametrize("value", [{1, 2}, object(), [1j], np.zeros(1, "i4,f4")], ids=type)
def test_anything_else_is_refused(value):
    with pytest.raises(rr.UsageError, match="cannot be stored"):
        to_json(value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_in_any_unicode(tmp_path, encoding):
    (tmp_path / "info.json").write_text('{"task": "é"}\r\n', encoding)
    assert read_json(rr.locate(tmp_path / "info.json")) == {"task": "é"}


@pytest.mark.parametrize("data", [b"", b'{"a": 1', b'"\xff"', b"[" * 100_000], ids=len)
def test_a_damaged_file_is_named(tmp_path, data):
    (tmp_path / "info.json").write_bytes(data)
    with pytest.raises(rr.DataError, match=r"info\.json: expected JSON"):
        read_json(rr.locate(tmp_path / "info.json"))
