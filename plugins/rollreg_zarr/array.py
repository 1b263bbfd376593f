"""One Zarr array, whose files are read through a `Source` and decoded by zarr."""

import json
import math
import time
from functools import cached_property
from importlib.metadata import version
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, FileVersion, array_bytes, blaming, read_json
from rollreg.support import require
from rollreg_zarr import blosc
from rollreg_zarr.checksums import Checksums

MAX_BAND_BYTES = 1 << 31  # Blosc's own limit for a chunk.
MAX_BAND_FILES = 1 << 16
MAX_ROW_BYTES, MAX_ROWS = 128 << 20, 1 << 32
# Above these, a header is checked against the chunks on opening.
_UNCHECKED_ROW_BYTES, _UNCHECKED_ROWS = 16 << 20, 100_000
_WORTH_MAPPING = 1 << 18  # A smaller file is read in less time than it is mapped.
_UNDECODABLE = "corrupt: the chunk cannot be decoded"


def metadata_file(folder: rr.Source) -> rr.Source | None:
    """Return the file that describes the array in a folder, or None if it holds no array."""
    if (version_2 := folder / ".zarray").is_file():
        return version_2
    if (version_3 := folder / "zarr.json").is_file():
        node = read_json(version_3)
        return None if isinstance(node, dict) and node.get("node_type") == "group" else version_3
    return None


class _Chunk(NamedTuple):
    """Holds the rows of a band, as Blosc stores them or, if there is no `header`, as they are."""

    file: rr.Source
    data: memoryview
    header: blosc.BloscHeader | None

    def read(self, start: int, stop: int) -> memoryview:
        """Return the bytes `start:stop` of the decoded rows."""
        if self.header is None:
            return self.data[start:stop]
        try:
            decoded = blosc.decode_range(self.data, self.header, start, stop)
            if len(decoded) != stop - start:
                raise ValueError("it holds fewer bytes than its header says")
        except Exception:
            with blaming(self.file, _UNDECODABLE):  # Entering this for each run would be slow.
                raise
        return decoded


class ZarrArray:
    """Reads an array a band at a time. A band is all the chunks that hold the same rows.

    Args:
        file: The array's `.zarray` or `zarr.json`.
        fill_missing: Whether a chunk without a file holds the fill value, or else is a fault.

    Attributes:
        version: The metadata file, as it was when it was read.
        fill_missing: As given.
        shape: The shape of the whole array.
        dtype: The dtype of what is read. Text is `object`.
        band_rows: The number of rows in a band.
        row_bytes: The size of a decoded row.

    Raises:
        DataError: The metadata is damaged, or a band is past the limits.
        MissingExtraError: zarr is not installed, or imagecodecs for an array that needs it.
    """

    def __init__(self, file: rr.Source, fill_missing: bool) -> None:
        self.version, self.fill_missing = FileVersion(file), fill_missing
        self._opened_ns = time.time_ns()
        self._folder, self._metadata = file.parent, read_json(file)
        self._is_version_2 = file.name == ".zarray"
        with blaming(file, "expected the metadata of a Zarr array"):
            array = self._zarr
            self.shape: tuple[int, ...] = array.shape
            self._stored_dtype: np.dtype[Any] = array.dtype
            is_sharded = bool(getattr(array, "shards", None))  # zarr 2 knows no shards.
            chunk_shape = array.shards if is_sharded else array.chunks
            compressors = [] if is_sharded else self._compressors()
            self._grid = [-(-n // c) for n, c in zip(self.shape, chunk_shape, strict=True)][1:]
        is_text = self._stored_dtype.kind in "OTUS"
        self.dtype = np.dtype(object) if is_text else self._stored_dtype
        self.band_rows: int = chunk_shape[0] if self.shape else 1
        self.row_bytes = math.prod(self.shape[1:]) * self._stored_dtype.itemsize
        chunk_bytes = math.prod(chunk_shape) * self._stored_dtype.itemsize
        if min(chunk_shape, default=1) < 1 or math.prod(self._grid) > MAX_BAND_FILES:
            problem = f"chunks of {chunk_shape} must cut a row into 1 to {MAX_BAND_FILES:,} pieces"
            raise rr.DataError(problem, file)
        if max(chunk_bytes, self.band_rows * self.row_bytes) > MAX_BAND_BYTES:
            problem = f"chunks of {chunk_shape} in an array of {self.shape} pass the limit of 2 GiB"
            raise rr.DataError(problem, file)
        if self.row_bytes > MAX_ROW_BYTES or max(self.shape[:1], default=0) > MAX_ROWS:
            limits = f"128 MiB for a row, or of {MAX_ROWS:,} rows"
            raise rr.DataError(f"the shape {self.shape} passes the limit of {limits}", file)

        self._checksums = Checksums(self._folder)
        codecs = [type(codec).__name__ for codec in compressors]
        self._is_blosc = codecs[-1:] in (["Blosc"], ["BloscCodec"])
        self._last_chunk_size = _WORTH_MAPPING  # As a guess at the size of the next.
        self._compressor = compressors[0] if compressors else None
        unfiltered = self._is_version_2 and not array.filters
        self._chunk_bytes = chunk_bytes if unfiltered else None
        # A call of zarr costs a millisecond, which the usual layout can do without: one file for
        # each band, which decompresses to the rows' bytes.
        whole_rows = bool(self.shape) and chunk_shape[1:] == self.shape[1:]
        self._is_plain = unfiltered and whole_rows and array.order == "C" and not is_text
        last_band = max(self.shape[0] - 1, 0) // self.band_rows if self.shape else 0
        ends = [file for band in {0, last_band} for file in self.band_files(band)[-1:]]
        versions = [self.version, *map(FileVersion, ends)]
        self._trusts_dates = not any(version.is_from_the_future() for version in versions)
        if self.row_bytes > _UNCHECKED_ROW_BYTES and self.shape[0]:
            self._require_band_fits(0)

    @property
    def is_readable(self) -> bool:
        """Say whether it holds numbers or text."""
        return self.dtype.kind in "biufcO"

    @property
    def decodes_quickly(self) -> bool:
        """Say whether any rows decode about as quickly as they are copied."""
        name = getattr(self._compressor, "cname", "lz4")
        return self.decodes_parts and name in ("lz4", "lz4hc", "blosclz")

    @property
    def decoder_version(self) -> str:
        """The version of imagecodecs, whose codecs can be lossy, if the array needs it."""
        return version("imagecodecs") if "imagecodecs_" in str(self._metadata) else ""

    def require_stored_rows(self) -> None:
        """Raise a `DataError` if the header claims very many rows, but their last is absent."""
        if self.shape[0] > _UNCHECKED_ROWS:
            self.check_band((self.shape[0] - 1) // self.band_rows)

    def _require_band_fits(self, band: int) -> None:
        """Raise a `DataError` if a band's files do not hold what the header says that they do."""
        self.check_band(band)
        if not self._is_blosc or self._chunk_bytes is None:
            self.decode(band)

    @property
    def decodes_parts(self) -> bool:
        """Say whether `decode_runs` costs only the rows asked for, and not their whole band."""
        return self._is_plain and (self._is_blosc or self._compressor is None)

    def band_files(self, band: int) -> list[rr.Source]:
        """Return the files of a band, whether they exist or not."""
        return [self._folder / key for key in self._keys(band)]

    def check_band(self, band: int) -> None:
        """Raise a `DataError` if a file of the band is missing or cut short, without decoding."""
        for file in filter(self._is_stored, self.band_files(band)):
            with file.reader() as chunk:
                self._check_size(
                    chunk.read(0, min(chunk.size, blosc.HEADER_SIZE)), chunk.size, file
                )

    def read(self) -> rr.Array:
        """Return the whole array. Check its size first."""
        if not self.shape:
            return self._decode_with_zarr(0)
        bands = range(-(-self.shape[0] // self.band_rows))
        return np.concatenate(
            [np.empty((0, *self.shape[1:]), self.dtype), *map(self.decode, bands)]
        )

    def decode(self, band: int) -> rr.Array:
        """Return the rows of a band."""
        if not self._is_plain:
            return self._decode_with_zarr(band)
        first = band * self.band_rows
        return self.decode_runs([range(first, min(first + self.band_rows, self.shape[0]))])

    def decode_runs(self, runs: list[range]) -> rr.Array:
        """Return runs of rows, end to end, of an array with one plain file for each band.

        Each run lies within one band.
        """
        # Opening all the files first is faster than opening and decoding by turns.
        bands = dict.fromkeys(run.start // self.band_rows for run in runs)
        chunks = {band: self._open_band(band) for band in bands}

        def bytes_of(run: range) -> memoryview:
            band, first = divmod(run.start, self.band_rows)
            return chunks[band].read(first * self.row_bytes, (first + len(run)) * self.row_bytes)

        count = sum(map(len, runs))
        if len(runs) == 1:
            data = bytes_of(runs[0])
        else:
            data, at = np.empty(count * self.row_bytes, np.uint8).data, 0
            for piece in map(bytes_of, runs):
                data[at : at + len(piece)] = piece
                at += len(piece)
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])

    def _open_band(self, band: int) -> _Chunk:
        """Read the one file of a plain array's band, and decode it unless it is Blosc's."""
        chunk = self._plain_chunk(file := self._folder / self._key((band, *[0] * len(self._grid))))
        if chunk is None:
            return _Chunk(file, array_bytes(self._decode_with_zarr(band)), None)
        header = self._check_size(chunk, len(chunk), file)
        self._checksums.verify(chunk, file)
        if header:
            return _Chunk(file, chunk, header)
        with blaming(file, _UNDECODABLE):
            # An image codec gives an array that has lost the chunk's axes of length 1.
            decoded = self._compressor.decode(chunk) if self._compressor else chunk
            whole = array_bytes(np.asarray(memoryview(decoded)))
            if len(whole) != self._chunk_bytes:
                raise ValueError(f"it holds {len(whole)} bytes, not {self._chunk_bytes}")
        return _Chunk(file, whole, None)

    def _plain_chunk(self, file: rr.Source) -> memoryview | None:
        """Return a chunk's bytes, or None if it has no file and holds the fill value."""
        try:
            if self._last_chunk_size < _WORTH_MAPPING:
                chunk = memoryview(file.read_bytes())
            else:
                chunk = file.map()
        except rr.DataError:
            if self._is_stored(file):
                raise
            return None
        self._require_unchanged(file)
        self._last_chunk_size = len(chunk)
        return chunk

    def _decode_with_zarr(self, band: int) -> rr.Array:
        """Hand the band's bytes to zarr in a store in memory, so that zarr itself reads no file."""
        chunks, files = {}, self.band_files(band)
        for key, file in zip(self._keys(band), files, strict=True):
            if self._is_stored(file):
                data = file.read_bytes()
                self._require_unchanged(file)
                self._check_size(data, len(data), file)
                self._checksums.verify(data, file)
                chunks[key] = data
        place = files[0] if len(files) == 1 else self._folder
        first = band * self.band_rows
        selection = slice(first, first + self.band_rows) if self.shape else ...
        with blaming(place, "corrupt: a chunk cannot be decoded"):
            values = np.asarray(self._open(chunks)[selection])
            if values.dtype.kind == "S":
                values = np.char.decode(values, "utf-8")
            return values.astype(self.dtype, copy=False)

    def _keys(self, band: int) -> list[str]:
        """Return the paths of a band's chunks within the array's folder."""
        first = [band] if self.shape else []
        return [self._key((*first, *rest)) for rest in product(*map(range, self._grid))]

    def _key(self, position: tuple[int, ...]) -> str:
        """Return the path of the chunk at a position in the grid."""
        if not self._is_version_2:
            return str(self._zarr.metadata.encode_chunk_key(position))
        separator: str = self._metadata.get("dimension_separator") or "."
        return separator.join(map(str, position)) or "0"

    def _compressors(self) -> list[Any]:
        if not self._is_version_2:
            return list(self._zarr.compressors)
        config = self._metadata["compressor"]
        return [require("numcodecs", "zarr").get_codec(dict(config))] if config else []

    def _is_stored(self, file: rr.Source) -> bool:
        """Say whether a chunk has a file, and raise a `DataError` if it has to and does not."""
        if file.exists():
            return True
        if not self.fill_missing:
            raise rr.DataError(
                "missing: the store lacks this chunk, as after a partial download. If its writer "
                'left out chunks that hold only the fill value, pass missing_chunks="fill"',
                file,
            )
        if not file.is_remote:  # Deleting a local chunk changes the folder that it was in.
            folder = file.parent
            while not folder.exists():
                folder = folder.parent
            self._require_unchanged(folder)
        return False

    def _require_unchanged(self, path: rr.Source) -> None:
        """Refuse a chunk that is newer than the open array, since earlier reads gave the old."""
        if self._trusts_dates:
            FileVersion(path).require_older_than(self._opened_ns)

    def _check_size(self, start: Bytes, size: int, file: rr.Source) -> blosc.BloscHeader | None:
        """Check a chunk's length as far as its codec allows, and return its header if Blosc's."""
        if self._is_blosc:
            return blosc.read_header(start, size, self._chunk_bytes, file)
        expected = None if self._compressor else self._chunk_bytes
        if not size or expected not in (None, size):
            raise rr.DataError(f"truncated or corrupt: the chunk has {size} bytes", file)
        return None

    @cached_property
    def _zarr(self) -> Any:
        """Return zarr's array without any chunk. It is made again in each process."""
        installed = require("zarr", "zarr").__version__
        if installed.startswith("2.") and not self._is_version_2:
            raise rr.MissingExtraError(
                f"{self._folder}: is in Zarr's format 3, which zarr {installed} cannot read. "
                'Install a newer one, under Python 3.11 or later: `pip install "zarr>=3"`'
            )
        for codec in [self._metadata.get("compressor"), *(self._metadata.get("filters") or ())]:
            name = codec["id"] if codec else ""
            if name == "pickle":
                raise rr.DataError("holds pickled Python objects", self.version.file)
            if name.startswith("imagecodecs_"):
                require("imagecodecs.numcodecs", "umi").register_codecs([name], verbose=False)
        try:
            return self._open({})
        except TypeError as error:  # zarr passes the metadata's entries on as keyword arguments.
            raise ValueError(error) from error

    def _open(self, chunks: dict[str, bytes]) -> Any:
        """Return zarr's array over a store in memory that holds only these chunks."""
        import zarr

        store: dict[str, Any] = {self.version.file.name: json.dumps(self._metadata).encode()}
        store |= chunks
        if hasattr(zarr, "api"):  # zarr 3 takes buffers of its own.
            from zarr.core.buffer.cpu import Buffer

            store = {key: Buffer.from_bytes(data) for key, data in store.items()}
        return zarr.open_array(store, mode="r")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_zarr"}
