"""The `atari-sequences` format."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

import rollreg as rr
from rollreg.codecs import NpzMember, list_npz
from rollreg.columns import NpzEpisodes
from rollreg.support import natural_key, progress_bar

ROOT = "data_atari_seq"
LAYOUT = f"{ROOT}/<env>/ with files like train_0.npz and val_0.npz, each of obs and actions"
_FIELDS = {"obs": (4, "u"), "actions": (1, "iu")}  # Dimensions, and kinds of dtype.
_NAME = re.compile(r"(train|val)_.*\.npz")


def _files(folder: rr.Source) -> Iterator[tuple[str, rr.Source]]:
    return ((m[1], file) for file in folder.iterdir() if (m := _NAME.fullmatch(file.name)))


def _is_game(folder: rr.Source) -> bool:
    return folder.has_entry(lambda file: _NAME.fullmatch(file.name))


def _games(source: rr.Source) -> list[rr.Source]:
    """The games' folders, given the root, the folder of them all, or one of them."""
    if source.name == ROOT or (source / ROOT).is_dir():
        top = source if source.name == ROOT else source / ROOT
        return [game for game in top.glob("*") if _is_game(game)]
    return [source] if _is_game(source) else []


def _game(source: rr.Source, env: str | None) -> rr.Source:
    games = _games(source)
    chosen = [game for game in games if env in (None, game.name)]
    if len(chosen) > 1:
        names = ", ".join(game.name for game in games)
        raise rr.UsageError(
            f"{source} has several games: {names}. Choose one with env=NAME, or -o env=NAME "
            "on the command line"
        )
    if not chosen:
        others = f" It has {', '.join(game.name for game in games)}." if games else ""
        raise rr.DataError(
            f"found no sequences of {env or 'any game'}.{others} Expected {LAYOUT}", source
        )
    return chosen[0]


def is_sequences(source: rr.Source) -> bool:
    """Whether it has such files. Away from their usual folder, one is opened to be sure."""
    games = _games(source)
    if not games or games[0].parent.name == ROOT:
        return bool(games)
    return any(
        not isinstance(_members(file), rr.DataError) for _, file in islice(_files(games[0]), 3)
    )


def list_splits(source: rr.Source, *, env: str | None = None) -> list[str]:
    """Those of train and val that have files."""
    return sorted({split for split, _ in _files(_game(source, env))})


def open_sequences(source: rr.Source, *, split: str, env: str | None = None) -> rr.Dataset:
    """Open one split. Each file is an episode.

    Args:
        source: A game's folder, or one above it.
        split: "train" or "val".
        env: The game, if there are several.
    """
    files = sorted((f for s, f in _files(_game(source, env)) if s == split), key=natural_key)
    members = []
    with progress_bar(
        "Listing sequences", len(files), None if len(files) > 2000 else False
    ) as advance:
        for file in files:
            members.append(_members(file))
            advance(1)
    group = NpzEpisodes(files, members, uniform=True)
    return rr.Dataset(group.columns(), group.lengths, ids=[file.stem for file in files])


def _members(source: rr.Source) -> Mapping[str, NpzMember] | rr.DataError:
    try:
        with source.reader() as file:
            members = list_npz(file, _FIELDS)
    except rr.DataError as error:
        return error
    for name, (dimensions, kinds) in _FIELDS.items():
        header = members[name].header if name in members else None
        if not header or len(header.shape) != dimensions or header.dtype.kind not in kinds:
            found = f"{header.dtype} {header.shape}" if header else "no such array"
            problem = f"expected obs uint8 (T, H, W, C) and actions int64 (T,), found {found}"
            return rr.DataError(problem, source, field=name)
    return {name: members[name] for name in _FIELDS}


def stray_files(source: rr.Source, *, env: str | None = None) -> Iterator[rr.Fault]:
    """The npz files that belong to neither split."""
    for file in _game(source, env).glob("*.npz"):
        if not _NAME.fullmatch(file.name):
            yield rr.Fault(
                str(file), None, None, "stray: its name starts with neither train_ nor val_"
            )
