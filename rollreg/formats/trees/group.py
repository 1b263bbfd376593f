"""The columns of a dataset whose trees each have their own arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rollreg.columns.base import Access, Block, Column
from rollreg.columns.episode_group import EpisodeGroup
from rollreg.columns.ranges import Ranges
from rollreg.columns.survey import Survey
from rollreg.errors import DataError
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Rows

_BY_COST: tuple[Access, ...] = ("direct", "step", "episode")


class Piece(NamedTuple):
    """The rows of an array that are one tree's steps of a field."""

    array: Column
    steps: int
    first_row: int = 0


class TreeGroup(EpisodeGroup):
    """Reads each field from the array that each tree has for it.

    A tree counts as one episode here, even if the dataset cuts it into several.

    Args:
        found: The fields' specs, and the trees' lengths and faults.
        pieces: The fields of each tree.
    """

    def __init__(self, found: Survey, pieces: Sequence[Mapping[str, Piece]]) -> None:
        super().__init__(found)
        self._pieces, self._faulty = pieces, found.faults
        self._trees = Ranges([0 if isinstance(n, DataError) else n for n in found.lengths])

    def access(self, field: str) -> Access:
        kinds = {own[field].array.access for own in self._pieces if field in own}
        return max(kinds, key=_BY_COST.index)

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, Rows]
    ) -> Iterator[tuple[str, Block]]:
        for field, steps in wanted.items():
            array, _, first_row = self._pieces[episode][field]
            try:
                for block in array.blocks(steps + first_row):
                    yield field, block
            except DataError as error:
                error.locate(field=field)
                raise

    def episode_decoded_with(self, episode: int, field: str, step: int) -> range | None:
        piece = self._pieces[episode].get(field)
        if piece is None or (episode, field) in self._faulty or piece.array.access == "direct":
            return None
        rows = piece.array.decoded_with(step + piece.first_row)
        return rows and range(rows.start - piece.first_row, rows.stop - piece.first_row)

    def decoder_version(self, field: str) -> str:
        versions = {own[field].array.decoder_version() for own in self._pieces if field in own}
        return " ".join(sorted(versions))

    def files(self, field: str, rows: Rows) -> Iterable[Source]:
        for piece, own in self._pieces_with(field, rows):
            yield from piece.array.files(own)

    def episode_encoded(self, episode: int, field: str, steps: Rows) -> Sequence[Bytes] | None:
        array, _, first_row = self._pieces[episode][field]
        return array.encoded(steps + first_row)

    def check(self, field: str, rows: Rows, *, deep: bool) -> None:
        super().check(field, rows, deep=deep)
        for piece, own in self._pieces_with(field, rows):
            piece.array.check(own, deep=deep)

    def fingerprint(self, field: str, rows: Rows) -> object:
        own = [piece.array.fingerprint(inner) for piece, inner in self._pieces_with(field, rows)]
        episodes = np.unique(self._trees.locate(rows)[0]).tolist()
        return own, [self._faulty.get((episode, field)) for episode in episodes]

    def _pieces_with(self, field: str, rows: Rows) -> Iterator[tuple[Piece, Rows]]:
        """Yield each piece that has some of the rows, with those of them that its array has."""
        for episode, steps, _ in self._trees.partition(rows):
            if piece := self._pieces[episode].get(field):
                yield piece, steps[steps < piece.steps] + piece.first_row
