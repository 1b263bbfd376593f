import numpy as np
import pytest
from hypothesis import given, settings

import rollreg as rr
from rollreg import codecs
from rollreg.testing import assert_same
from tests.damage import mutations

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "bfloat16"]


def serialised(array):
    return codecs.tensor_prefix(array.shape, array.dtype) + array.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (2, 200)])
def test_it_agrees_with_tensorflow(dtype, shape):
    import tensorflow as tf

    array = np.random.default_rng(0).uniform(0, 100, shape).astype(dtype)
    theirs = tf.io.serialize_tensor(array).numpy()
    assert serialised(array) == theirs
    assert_same(codecs.parse_tensor(theirs, "file"), array)


def test_a_dtype_that_tensorflow_lacks_is_refused():
    with pytest.raises(rr.UsageError, match="datetime"):
        codecs.tensor_prefix((2,), np.dtype("M8[s]"))


@pytest.mark.parametrize("shape", [(1 << 40, 1 << 40), (-1,), (5,)])
def test_a_shape_that_the_bytes_do_not_fill_is_refused(shape):
    from rollreg.codecs import wire

    sizes = [b"".join(wire.delimited(2, [b"\x08" + wire.varint(n)])) for n in shape]
    data = b"".join([b"\x08\x04", *wire.delimited(2, sizes), *wire.delimited(4, [b"abcd"])])
    with pytest.raises(rr.DataError, match="shard: expected a serialised numeric tensor"):
        codecs.parse_tensor(data, "shard")


@settings(max_examples=400)
@given(mutations(serialised(np.arange(6, dtype="i2").reshape(2, 3))))
def test_damage_gives_stored_bytes_or_an_error(data):
    try:
        found = codecs.parse_tensor(data, "file")
    except rr.DataError:
        return
    assert found.tobytes() in data
