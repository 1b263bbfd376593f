import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg import codecs
from tests.damage import mutations

LISTS = {"strings": "bytes_list", "floats": "float_list", "ints": "int64_list"}
FEATURES = {
    "image": [b"\xff" * 200, b"", b"x"],
    "state": np.array([0.5, -2, np.inf], np.float32),
    "count": np.array([0, 127, 128, -1, 2**63 - 1, -(2**63)]),
}
RECORD = b"".join(codecs.encode_example(FEATURES))

features = st.dictionaries(
    st.text(max_size=4) | st.just("k" * 200),
    st.lists(st.binary(max_size=4) | st.sampled_from([127, 128, 16383, 16384]).map(bytes))
    | st.lists(st.floats(width=32, allow_nan=False)).map(lambda v: np.array(v, np.float32))
    | st.lists(st.integers(-(2**63), 2**63 - 1)).map(lambda v: np.array(v, np.int64)),
    max_size=4,
)


@pytest.fixture(scope="module")
def message():
    import tensorflow as tf

    return tf.train.Example


def method(values):
    return (
        "strings" if isinstance(values, list) else {"f": "floats", "i": "ints"}[values.dtype.kind]
    )


@pytest.mark.slow
@given(features)
def test_it_agrees_with_protobuf_both_ways(message, given):
    theirs = message.FromString(b"".join(codecs.encode_example(given)))
    ours = codecs.parse_example(theirs.SerializeToString(), "file")
    assert ours.keys() == set(theirs.features.feature) == given.keys()
    for key, values in given.items():
        assert list(getattr(theirs.features.feature[key], LISTS[method(values)]).value) == list(
            values
        )
        assert list(getattr(ours[key], method(values))()) == list(values)


def delimited(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def example_of(feature, key_first=True):
    parts = [delimited(1, b"key"), delimited(2, feature)]
    return delimited(1, delimited(1, b"".join(parts if key_first else parts[::-1])))


@pytest.mark.parametrize("key_first", [True, False])
def test_lists_that_are_not_packed(key_first):
    ints = example_of(delimited(3, b"\x08\x01\x08\x80\x01" + delimited(1, b"\x05")), key_first)
    assert codecs.parse_example(ints, "file")["key"].ints().tolist() == [1, 128, 5]
    floats = example_of(delimited(2, b"\x0d\0\0\x80\x3f\x0d\0\0\0\x40"), key_first)
    assert codecs.parse_example(floats, "file")["key"].floats().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("feature", "read", "problem"),
    [
        (delimited(2, b""), "ints", "expected int64_list, found float_list"),
        (delimited(2, delimited(1, b"ab") * 2), "floats", "cut short"),
        (delimited(3, delimited(1, b"\x80") + delimited(1, b"\x01")), "ints", "does not end"),
        (delimited(3, delimited(1, b"\x80" * 10 + b"\x01")), "ints", "does not end"),
        (delimited(1, b"\x0a\xff\xff\xff\xff\xff\x7f"), "strings", "longer than its message"),
    ],
)
def test_a_bad_list_names_the_file_and_the_key(feature, read, problem):
    with pytest.raises(rr.DataError, match=f"shard: .*{problem}.*field 'key'"):
        getattr(codecs.parse_example(example_of(feature), "shard")["key"], read)()


@settings(max_examples=500)
@given(mutations(RECORD))
def test_damage_gives_what_protobuf_reads_or_an_error(message, data):
    try:
        ours = codecs.parse_example(data, "file")
        found = {k: list(getattr(ours[k], method(FEATURES[k]))()) for k in ours.keys() & FEATURES}
        theirs = message.FromString(data).features.feature
    except (rr.DataError, DecodeError):  # rollreg does not look into keys that nobody asks for.
        return
    for key, values in found.items():
        np.testing.assert_equal(
            values, list(getattr(theirs[key], LISTS[method(FEATURES[key])]).value)
        )
