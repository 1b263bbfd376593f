"""Reading scattered rows of a large array, as runs of neighbouring rows within a band."""

from collections.abc import Iterator

import numpy as np

import rollreg as rr
from rollreg.columns import Block, Ranges, group_by
from rollreg_zarr.array import ZarrArray

_DECODED_ACROSS = 128 << 10  # A gap between wanted rows that is about one of Blosc's blocks.
# Handing a block on takes as long as decoding a short run, so such runs share a block of this size.
_BLOCK_BYTES = 2 << 20
_LEAST_RUN_BYTES = 32 << 10  # A shorter run counts as this, which bounds the files of a block.


def decode_in_runs(array: ZarrArray, rows: rr.Rows) -> Iterator[Block]:
    """Yield blocks for these rows, reading each band's file once and decoding only around them."""
    if not len(rows):
        return
    positions = rows.argsort()
    ordered = rows[positions]
    bounds = _bounds_of_runs(array, ordered)
    starts, stops = ordered[bounds[:-1]], ordered[bounds[1:] - 1] + 1
    # Where each run, and then each wanted row, lies when the runs are laid end to end.
    offsets = Ranges(stops - starts).bounds
    take = ordered + (offsets[:-1] - starts).repeat(np.diff(bounds))
    for _, runs in group_by(_blocks_of_runs(array, starts, stops)):
        data = array.decode_runs(list(map(range, starts[runs].tolist(), stops[runs].tolist())))
        share = slice(bounds[runs[0]], bounds[runs[-1] + 1])
        yield Block(data, take[share] - offsets[runs[0]], positions[share])


def _bounds_of_runs(array: ZarrArray, ordered: rr.Rows) -> rr.Rows:
    """Return the position in the sorted rows at which each run starts, and then their number."""
    is_far = (np.diff(ordered) - 1) * array.row_bytes > _DECODED_ACROSS
    is_new_band = np.diff(ordered // array.band_rows) != 0
    return np.concatenate([[0], np.flatnonzero(is_far | is_new_band) + 1, [len(ordered)]])


def _blocks_of_runs(array: ZarrArray, starts: rr.Rows, stops: rr.Rows) -> rr.Rows:
    """Return a rising number for the block of each run. The runs of one band are in one block."""
    bands = starts // array.band_rows
    sizes = Ranges(np.maximum((stops - starts) * array.row_bytes, _LEAST_RUN_BYTES))
    return sizes.bounds[bands.searchsorted(bands, "right")] // _BLOCK_BYTES
