"""The `minari` format."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import rollreg as rr
from rollreg.codecs import read_json
from rollreg.support import whole_number
from rollreg_hdf5.episodes import Content, Piece, grouped_dataset
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.listing import BYTES, Group, Stored

DATA, METADATA = "main_data.hdf5", "metadata.json"
LAYOUT = f"data/{DATA}, beside its {METADATA}"
_PREFIX = "episode_"
_SPACES = {"observations": "observation_space", "actions": "action_space"}


def _data_file(source: rr.Source) -> rr.Source:
    if source.is_file():
        return source
    return source / DATA if (source / DATA).exists() else source / "data" / DATA


def is_minari(source: rr.Source) -> bool:
    """Whether it is a dataset's folder, its `data` folder, or the HDF5 file in that."""
    return (file := _data_file(source)).name == DATA and file.is_file()


def open_minari(source: rr.Source) -> rr.Dataset:
    """Open a dataset. What has a row more than there are steps also appears as `next_<name>`."""
    file = Hdf5File(_data_file(source))
    about = file.source.parent / METADATA
    meta = read_json(about) if about.exists() else {}
    if not isinstance(meta, dict) or meta.get("data_format", "hdf5") != "hdf5":
        raise rr.DataError("expected the metadata of a dataset whose data_format is hdf5", about)
    root = file.listing()
    meta = root.values | meta  # Older versions kept it in attributes.
    groups = dict(root.numbered(_PREFIX))
    if not groups or meta.get("total_episodes", len(groups)) != len(groups):
        expected = meta.get("total_episodes") or "some"
        problem = f"expected {expected} groups like {_PREFIX}0, found {len(groups)}"
        raise rr.DataError(problem, file.source)
    images = _image_shapes(meta, about)
    episodes: dict[str, Content | rr.DataError] = {}
    for name, group in groups.items():
        try:
            episodes[name] = _content(group, images, file.source)
        except rr.DataError as error:
            episodes[name] = rr.DataError.of(*error.faults)
    return grouped_dataset(file, episodes, meta)


def _image_shapes(meta: Mapping[str, Any], file: rr.Source) -> dict[str, tuple[int, ...]]:
    """The shape of each array whose space could be a picture."""

    def walk(space: Any, path: str) -> Iterator[tuple[str, tuple[int, ...]]]:
        if space["type"] == "Dict":
            for name, inner in space["subspaces"].items():
                yield from walk(inner, f"{path}/{name}")
        elif space["type"] == "Tuple":
            for number, inner in enumerate(space["subspaces"]):
                yield from walk(inner, f"{path}/_index_{number}")
        elif space["type"] == "Box" and space["dtype"] == "uint8" and len(space["shape"]) in (2, 3):
            yield path, tuple(whole_number("a dimension", n) for n in space["shape"])

    try:
        spaces = {path: json.loads(meta[key]) for path, key in _SPACES.items() if key in meta}
        return {name: shape for path, space in spaces.items() for name, shape in walk(space, path)}
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise rr.DataError(f"expected the description of a space ({error!r})", file) from error


def _content(group: Group, images: Mapping[str, tuple[int, ...]], file: rr.Source) -> Content:
    values, arrays = group.flat(file)
    if "rewards" not in arrays:
        raise rr.DataError("expected an array of rewards", file, field="rewards")
    steps, pieces = arrays["rewards"].shape[0], {}
    for name, array in arrays.items():
        piece, top = _piece(array, images.get(name)), name.partition("/")[0]
        if top == "observations" and piece.steps != steps + 1:
            problem = f"expected {steps + 1} rows for {steps} steps, found {piece.steps}"
            raise rr.DataError(problem, file, field=name)
        if top in ("observations", "infos") and piece.steps == steps + 1:
            pieces[name] = piece._replace(steps=steps)
            pieces[f"next_{name}"] = piece._replace(steps=steps, first=1)
        else:
            pieces[name] = piece
    return Content(steps, pieces, values)


def _piece(array: Stored, image: tuple[int, ...] | None) -> Piece:
    """JPEG files are rows of any length, or if they happen to be equally long, a plain table."""
    encoded = (array.dtype, len(array.shape)) in ((BYTES, 1), ("|u1", 2))
    if image and encoded:
        return Piece(array, rr.Spec(image, "u1", "image"), array.shape[0], encoded=True)
    return Piece(array, array.spec, array.shape[0])
