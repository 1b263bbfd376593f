import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings

import rollreg as rr
from rollreg.codecs import npy_header, read_pickled_npy
from tests.damage import mutations, npy_bytes, refusal_under_a_memory_cap, rewrite

HEADER = npy_header((), np.dtype(object))
NOTES = {
    "language": {"ann": ["lift", "pousse à gauche"], "emb": np.ones((2, 1, 3), np.float32)},
    "info": {"indx": [(np.int64(3), np.int64(40))], "episodes": []},
    "arrays": [
        np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3)),
        np.array(["a", "bcd"]),
        np.array([{"x": np.arange(2)}, None]),
        np.empty((0, 2)),
    ],
    "scalars": (np.str_("task"), np.str_(""), np.float32(0.5), np.True_, None, b"raw", 2**70),
}


def read(tmp_path, data):
    return read_pickled_npy(rr.locate(rewrite(tmp_path / "notes.npy", data)))


@pytest.mark.parametrize("protocol", [3, 4])
@pytest.mark.parametrize("package", [b"numpy._core", b"numpy.core"])
def test_it_reads_what_any_numpy_saves(tmp_path, protocol, package):
    data = pickle.dumps(np.array(NOTES), protocol)
    if protocol == 3:  # Later protocols count the name's length.
        data = data.replace(b"numpy._core", package)
    found = read(tmp_path, HEADER + data)
    np.testing.assert_array_equal(found["arrays"].pop(0), NOTES["arrays"][0])
    assert repr(found) == repr(NOTES | {"arrays": NOTES["arrays"][1:]})


def test_code_is_not_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(rr.DataError, match=r"notes\.npy.*mkdir, which is not allowed"):
        read(tmp_path, npy_bytes({"x": Maker()}))
    assert not (tmp_path / "made").exists()


def test_a_plain_array_is_refused(tmp_path):
    with pytest.raises(rr.DataError, match="expected pickled objects, found int64"):
        read(tmp_path, npy_bytes(np.arange(3)))


def test_a_value_that_holds_itself_is_refused(tmp_path):
    loop = {}
    loop["again"] = loop
    with pytest.raises(rr.DataError, match=r"notes\.npy"):
        read(tmp_path, npy_bytes(loop))


def test_a_value_that_is_shared_many_times_is_read_once(tmp_path):
    tree = [1]
    for _ in range(80):
        tree = [tree, tree]
    left, right = read(tmp_path, npy_bytes({"tree": tree}))["tree"]
    assert left is right


class Vast:
    def __init__(self, dtype, items):
        self.state = (1, (1 << 31,), np.dtype(dtype), False, items)

    def __reduce__(self):
        return *np.empty(0).__reduce__()[:2], self.state


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(Vast("f8", b""), 3),
        pickle.dumps(Vast(object, []), 3),
        b"\x80\4" + pickle.BINBYTES8 + (1 << 33).to_bytes(8, "little") + b".",
        b"\x80\4N" + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f.",
    ],
    ids=["numbers", "objects", "bytes", "memo"],
)
def test_a_claim_beyond_the_file_is_not_allocated(tmp_path, data):
    path = rewrite(tmp_path / "notes.npy", HEADER + data)
    message = refusal_under_a_memory_cap("rr.codecs.read_pickled_npy(path)", path)
    # Running out of memory would be reported too, but with no cause, or as such.
    assert message.partition("corrupt pickle:")[2].strip()
    assert "allocate" not in message


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
@settings(max_examples=300)
@given(mutations(npy_bytes(NOTES)))
def test_damage_raises_nothing_but_a_data_error(tmp_path, data):
    try:
        outcome = repr(read(tmp_path, data))
    except rr.DataError as error:
        outcome = error.file
    assert "rollreg.codecs" not in outcome
