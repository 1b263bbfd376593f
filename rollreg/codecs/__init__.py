"""Parsers and writers for the kinds of file that formats are built from.

Each gives right data, or a `DataError` that names the file. They cover:

- numpy's files and pickles: `map_npy`, `list_npz`, `read_pickle`.
- Text: `Table` for CSV, and `read_json`, with `to_json` to keep metadata without loss.
- TFRecord: `walk_records`, `parse_example`, `ExampleWriter`.
- Images and video: `decode_blocks`, `runs_to_write`, `PacketIndex`, `write_clips`.
- Bytes: `RangeReader`, `fetch_ranges`, `gunzipped`, `cached_file`, and `blaming` for errors.
"""

from rollreg.codecs.example import Feature, encode_example, parse_example
from rollreg.codecs.gzipped import gunzipped, is_gzipped
from rollreg.codecs.image_writing import (
    fits_jpeg,
    fits_png,
    jpeg_quality,
    lossy_jpeg_note,
    runs_to_write,
    stored_formats,
)
from rollreg.codecs.images import (
    BLOCK_BYTES,
    MAX_PIXELS,
    decode_blocks,
    decode_image,
    decode_images,
    encode_png,
    image_format,
    image_shape,
)
from rollreg.codecs.jpeg import encode_jpeg
from rollreg.codecs.json_values import from_json, interpreting, read_json, require_version, to_json
from rollreg.codecs.long_examples import ExampleWriter
from rollreg.codecs.npy import (
    NpyHeader,
    array_bytes,
    checked_shape,
    map_npy,
    npy_header,
    read_npy_header,
)
from rollreg.codecs.npz import NpzMember, list_npz, scan_npz
from rollreg.codecs.pickles import read_pickle, read_pickled_npy
from rollreg.codecs.tables import Table, TableRow, read_table
from rollreg.codecs.tensors import parse_tensor, tensor_prefix
from rollreg.codecs.tfrecord import (
    frame_record,
    read_record,
    record_offsets,
    record_payload,
    walk_records,
    write_pieces,
)
from rollreg.codecs.video.clips import Clip, write_clips
from rollreg.codecs.video.editing import VideoEdit
from rollreg.codecs.video.encoding import VideoCodec
from rollreg.codecs.video.mp4 import pyav, read_format
from rollreg.codecs.video.packet_index import PacketIndex
from rollreg.sources.blame import blaming, is_data_fault
from rollreg.sources.cache.entries import cached_file
from rollreg.sources.changes import FileVersion
from rollreg.sources.files import Bytes, RangeReader
from rollreg.sources.ranged import fetch_ranges

__all__ = [
    "BLOCK_BYTES",
    "MAX_PIXELS",
    "Bytes",
    "Clip",
    "ExampleWriter",
    "Feature",
    "FileVersion",
    "NpyHeader",
    "NpzMember",
    "PacketIndex",
    "RangeReader",
    "Table",
    "TableRow",
    "VideoCodec",
    "VideoEdit",
    "array_bytes",
    "blaming",
    "cached_file",
    "checked_shape",
    "decode_blocks",
    "decode_image",
    "decode_images",
    "encode_example",
    "encode_jpeg",
    "encode_png",
    "fetch_ranges",
    "fits_jpeg",
    "fits_png",
    "frame_record",
    "from_json",
    "gunzipped",
    "image_format",
    "image_shape",
    "interpreting",
    "is_data_fault",
    "is_gzipped",
    "jpeg_quality",
    "list_npz",
    "lossy_jpeg_note",
    "map_npy",
    "npy_header",
    "parse_example",
    "parse_tensor",
    "pyav",
    "read_format",
    "read_json",
    "read_npy_header",
    "read_pickle",
    "read_pickled_npy",
    "read_record",
    "read_table",
    "record_offsets",
    "record_payload",
    "require_version",
    "runs_to_write",
    "scan_npz",
    "stored_formats",
    "tensor_prefix",
    "to_json",
    "walk_records",
    "write_clips",
    "write_pieces",
]
