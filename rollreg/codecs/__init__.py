"""Parsers and writers for the kinds of file that formats are built from.

Each gives right data, or a `DataError` that names the file.
"""

from rollreg.codecs.example import Feature, encode_example, parse_example
from rollreg.codecs.gzipped import gunzipped, is_gzipped
from rollreg.codecs.json_values import from_json, interpreting, read_json, require_version, to_json
from rollreg.codecs.npy import NpyHeader, array_bytes, map_npy, npy_header, read_npy_header
from rollreg.codecs.npz import NpzMember, list_npz, scan_npz
from rollreg.codecs.pickles import read_pickled_npy
from rollreg.codecs.tables import TableRow, read_table
from rollreg.codecs.tensors import parse_tensor, tensor_prefix
from rollreg.codecs.tfrecord import (
    frame_record,
    read_record,
    record_offsets,
    record_payload,
    walk_records,
    write_pieces,
)
from rollreg.media.images import decode_image, decode_images, encode_png, image_format, image_shape
from rollreg.sources.cache import cached_file
from rollreg.sources.files import Bytes, RangeReader

__all__ = [
    "Bytes",
    "Feature",
    "NpyHeader",
    "NpzMember",
    "RangeReader",
    "TableRow",
    "array_bytes",
    "cached_file",
    "decode_image",
    "decode_images",
    "encode_example",
    "encode_png",
    "frame_record",
    "from_json",
    "gunzipped",
    "image_format",
    "image_shape",
    "interpreting",
    "is_gzipped",
    "list_npz",
    "map_npy",
    "npy_header",
    "parse_example",
    "parse_tensor",
    "read_json",
    "read_npy_header",
    "read_pickled_npy",
    "read_record",
    "read_table",
    "record_offsets",
    "record_payload",
    "require_version",
    "scan_npz",
    "tensor_prefix",
    "to_json",
    "walk_records",
    "write_pieces",
]
