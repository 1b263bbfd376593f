"""Episodes that are each a group of arrays."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, decode_images, image_shape
from rollreg.columns import Access, Block, EpisodeGroup, Layout, survey
from rollreg.support import abridged
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.listing import TEXT, Stored


class Piece(NamedTuple):
    """One field of one episode: `steps` rows of an array, from row `first`.

    With `encoded`, each row is the bytes of an image file.
    """

    array: Stored
    spec: rr.Spec
    steps: int
    first: int = 0
    encoded: bool = False

    @property
    def is_readable(self) -> bool:
        """Whether it is numbers, text or images."""
        return self.array.is_numeric or self.array.dtype == TEXT or self.encoded


class Content(NamedTuple):
    """What an episode's group holds."""

    steps: int
    pieces: dict[str, Piece]
    meta: dict[str, Any]


def unread_arrays(names: Iterable[str], file: rr.Source) -> dict[str, Any]:
    """Warn of arrays that are not fields, and return the dataset's metadata that lists them."""
    if not (unread := sorted(names)):
        return {}
    problem = f"{file}: left out {abridged(unread)}: expected numbers or text for every step"
    warnings.warn(problem, rr.RollregWarning, stacklevel=2)
    return {"unread_arrays": unread}


def grouped_dataset(
    file: Hdf5File, episodes: Mapping[str, Content | rr.DataError], meta: Mapping[str, Any]
) -> rr.Dataset:
    """The dataset of these episodes, by id. A bad one raises when it is read."""
    unread = _irregular([found for found in episodes.values() if isinstance(found, Content)])
    group = _Groups(file, list(episodes.values()), unread)
    return rr.Dataset(
        group.columns(),
        group.lengths,
        ids=episodes,
        episode_meta=[e.meta if isinstance(e, Content) else {} for e in episodes.values()],
        meta={**meta, **unread_arrays(unread, file.source)},
    )


def _irregular(episodes: Sequence[Content]) -> set[str]:
    """The arrays that no episode has a row of for each step; of the infos, that any lacks."""
    fitting: dict[str, int] = {}
    for steps, pieces, _ in episodes:
        for name, piece in pieces.items():
            fitting[name] = fitting.get(name, 0) + (piece.is_readable and piece.steps == steps)
    return {
        name
        for name, count in fitting.items()
        if count < (len(episodes) if name.startswith(("infos/", "next_infos/")) else 1)
        and name.partition("/")[0] != "actions"
    }


class _Groups(EpisodeGroup):
    def __init__(
        self, file: Hdf5File, episodes: Sequence[Content | rr.DataError], unread: set[str]
    ) -> None:
        self._file = file
        self._pieces = [
            {n: p for n, p in e.pieces.items() if p.is_readable and n not in unread}
            if isinstance(e, Content)
            else {}
            for e in episodes
        ]
        layouts = [
            Layout(file.source, {name: (piece.steps, piece.spec) for name, piece in own.items()})
            if isinstance(episode, Content)
            else episode
            for episode, own in zip(episodes, self._pieces, strict=True)
        ]
        steps = [e.steps if isinstance(e, Content) else 0 for e in episodes]
        super().__init__(survey(layouts, lengths=steps))
        self.lengths = [e.steps if isinstance(e, Content) else e for e in episodes]

    def access(self, field: str) -> Access:
        pieces = (own[field] for own in self._pieces if field in own)
        direct = all(self._file.is_mapped(p.array) and not p.encoded for p in pieces)
        return "direct" if direct else "step"

    def episode_files(self, episode: int, field: str) -> Iterable[rr.Source]:
        return [self._file.source]

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        for field, steps in wanted.items():
            piece = self._pieces[episode][field]
            try:
                if piece.encoded:
                    distinct, take = np.unique(steps, return_inverse=True)
                    data = self._decode(piece, distinct)
                else:
                    data, take = self._file.rows(piece.array, steps + piece.first)
            except rr.DataError as error:
                error.locate(field=field)
                raise
            yield field, Block(data, take, np.arange(len(steps)))

    def episode_encoded(self, episode: int, field: str, steps: rr.Rows) -> Sequence[Bytes] | None:
        piece = self._pieces[episode][field]
        if not piece.encoded:
            return None
        images = self._images(piece, steps)
        fit = all(image_shape(data, self._file.source) == piece.spec.shape for data in images)
        return images if fit else None

    def _images(self, piece: Piece, steps: rr.Rows) -> list[Bytes]:
        data, take = self._file.rows(piece.array, steps + piece.first)
        return [data[row].tobytes() for row in take]

    def _decode(self, piece: Piece, steps: rr.Rows) -> rr.Array:
        shape = piece.spec.fixed_shape
        pixels = decode_images(self._images(piece, steps), (*shape, 1)[:3], "u1", self._file.source)
        return pixels.reshape(len(steps), *shape)
