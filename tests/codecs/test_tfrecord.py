import gzip
import struct

import pytest
from hypothesis import given

import rollreg as rr
from rollreg import codecs
from tests.damage import bit_flips, mutations, refusal_under_a_memory_cap, rewrite

PAYLOADS = [b"first", b"", bytes(range(256)), b"last"]


def framed(payloads):
    return b"".join(piece for p in payloads for piece in codecs.frame_record([p[:2], p[2:]]))


def read_all(path):
    with rr.locate(path).reader() as file:
        return [bytes(codecs.read_record(file, at)) for at in codecs.record_offsets(file)]


def test_it_agrees_with_tensorflow(tmp_path):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path := tmp_path / "theirs")) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    assert path.read_bytes() == framed(PAYLOADS)
    assert read_all(path) == PAYLOADS
    with rr.locate(path).reader() as file:
        assert [file.read(*span) for span in codecs.walk_records(file)] == [
            framed([p]) for p in PAYLOADS
        ]


def test_more_pieces_than_one_call_takes_are_written_in_order(tmp_path):
    pieces = [b"%d," % number for number in range(3000)]
    with (tmp_path / "out").open("wb") as file:
        file.write(b"<")
        codecs.write_pieces(file, pieces)
        file.write(b">")
    assert (tmp_path / "out").read_bytes() == b"<" + b"".join(pieces) + b">"


def test_every_flipped_bit_is_refused(tmp_path):
    for data in bit_flips(framed([b"first", b"", b"last"])):
        with pytest.raises(rr.DataError, match=r"records: corrupt.*CRC"):
            read_all(rewrite(tmp_path / "records", data))


def test_the_records_before_a_cut_are_found(tmp_path):
    with rr.locate(rewrite(tmp_path / "records", framed(PAYLOADS)[:100])).reader() as file:
        offsets = codecs.walk_records(file)
        assert [next(offsets), next(offsets)] == [(0, 21), (21, 16)]
        with pytest.raises(rr.DataError, match="truncated"):
            next(offsets)


@pytest.mark.slow
def test_a_length_with_a_right_checksum_allocates_nothing(tmp_path):
    class Huge(bytes):
        def __len__(self):
            return 1 << 40

    head = codecs.frame_record([Huge()])[0]
    assert struct.unpack_from("<Q", head) == (1 << 40,)
    path = rewrite(tmp_path / "records", head + bytes(100))
    statement = "rr.codecs.read_record(path.reader(), 0)"
    assert "truncated or corrupt" in refusal_under_a_memory_cap(statement, path)


@given(mutations(framed(PAYLOADS)))
def test_damage_gives_whole_records_or_an_error(tmp_path, data):
    try:
        found = read_all(rewrite(tmp_path / "records", data))
    except rr.DataError:
        return
    assert framed(found) == data
    assert set(found) <= set(PAYLOADS)


def test_a_gzipped_file_is_named_as_such(tmp_path):
    with pytest.raises(rr.DataError, match="records: is gzipped"):
        read_all(rewrite(tmp_path / "records", gzip.compress(framed(PAYLOADS))))


def test_a_length_that_looks_like_gzip_is_not_taken_for_it(tmp_path):
    path = rewrite(tmp_path / "records", framed([bytes(0x088B1F)]))
    assert path.read_bytes()[:3] == gzip.compress(b"")[:3]
    with rr.locate(path).reader() as file:
        assert not codecs.is_gzipped(file)
