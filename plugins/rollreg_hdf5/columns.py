"""The columns of episodes that each have an array for each field."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, decode_blocks, image_shape
from rollreg.columns import Access, Block, EpisodeGroup, Survey
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.listing import TEXT, StoredArray


class StoredField(NamedTuple):
    """Where one field of one episode is stored.

    Attributes:
        array: The array that holds it.
        spec: The spec of one step.
        steps: How many of the array's rows are its steps.
        first_row: The row of its first step.
        encoded: Whether each row is a JPEG or PNG file.
    """

    array: StoredArray
    spec: rr.Spec
    steps: int
    first_row: int = 0
    encoded: bool = False

    @property
    def is_readable(self) -> bool:
        """Return whether it holds numbers, text or image files."""
        return self.array.is_numeric or self.array.dtype == TEXT or self.encoded


class EpisodeArrays(EpisodeGroup):
    """The fields of episodes that lie in one HDF5 file or in many.

    Args:
        survey: The fields' specs, and the episodes' lengths and faults.
        files: Each episode's file. One that could not be listed has None.
        fields: Each episode's fields.
        swapped: The colour images whose red and blue are exchanged on reading.
    """

    def __init__(
        self,
        survey: Survey,
        files: Sequence[Hdf5File | None],
        fields: Sequence[Mapping[str, StoredField]],
        swapped: Collection[str] = (),
    ) -> None:
        super().__init__(survey)
        self._files = {episode: file for episode, file in enumerate(files) if file}
        self._stored, self._swapped = fields, frozenset(swapped)

    def access(self, field: str) -> Access:
        """Return "direct" if the field is plain bytes in local files, and else "step"."""
        is_copied = all(
            file.is_mapped(stored.array) and not stored.encoded
            for episode, file in self._files.items()
            if (stored := self._stored[episode].get(field))
        )
        return "direct" if is_copied else "step"

    def episode_files(self, episode: int, field: str) -> Iterable[rr.Source]:
        """Return the episode's HDF5 file."""
        return [self._files[episode].source]

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        """Yield (field, block) for the wanted steps of an episode, decoding image files."""
        file = self._files[episode]
        for field, steps in wanted.items():
            stored = self._stored[episode][field]
            try:
                for block in _blocks(file, stored, steps + stored.first_row):
                    yield field, _swap_red_and_blue(block) if field in self._swapped else block
            except rr.DataError as error:
                error.locate(field=field)
                raise

    def episode_encoded(self, episode: int, field: str, steps: rr.Rows) -> Sequence[Bytes] | None:
        """Return the steps' image files, if they decode to just what the field gives."""
        file, stored = self._files[episode], self._stored[episode][field]
        if not stored.encoded or field in self._swapped:
            return None
        images = file.image_files(stored.array, steps + stored.first_row)
        fit = all(image_shape(data, file.source) == stored.spec.shape for data in images)
        return images if fit else None

    def fingerprint(self, field: str, rows: rr.Rows) -> object:
        """Return the rows' fingerprint, with whether their colours are swapped."""
        return super().fingerprint(field, rows), field in self._swapped


def _blocks(file: Hdf5File, stored: StoredField, rows: rr.Rows) -> Iterator[Block]:
    if not stored.encoded:
        return file.blocks(stored.array, rows)
    return decoded_blocks(file.image_files(stored.array, rows), stored.spec, file.source)


def decoded_blocks(images: Sequence[Bytes], spec: rr.Spec, file: rr.Source) -> Iterator[Block]:
    """Decode image files into blocks of `spec`, which for grey frames may lack the channel axis."""
    shape = spec.fixed_shape
    for pixels, take, put in decode_blocks(images, (*shape, 1)[:3], spec.dtype, file):
        yield Block(pixels.reshape(len(pixels), *shape), take, put)


def _swap_red_and_blue(block: Block) -> Block:
    frames = block.data[block.take]
    frames[..., 0], frames[..., 2] = frames[..., 2], frames[..., 0].copy()
    return Block(frames, np.arange(len(frames)), block.put)
