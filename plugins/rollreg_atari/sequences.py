"""The `atari-sequences` format: ncps's short sequences of stacked frames, an npz file for each."""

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
_FILE_NAME = re.compile(r"(train|val)_.*\.npz")
_STRAY = "its name starts with neither train_ nor val_"
_FILES_SNIFFED, _FILES_WORTH_A_PROGRESS_BAR = 3, 2000


def _files(folder: rr.Source) -> Iterator[tuple[str, rr.Source]]:
    """Yield the split and the file of each sequence in a game's folder, in no set order."""
    return ((m[1], file) for file in folder.iterdir() if (m := _FILE_NAME.fullmatch(file.name)))


def _folder_of_games(source: rr.Source) -> rr.Source | None:
    return source if source.name == ROOT else source / ROOT if (source / ROOT).is_dir() else None


def _games(source: rr.Source) -> list[rr.Source]:
    """List the games' folders, given the root, the folder of them all, or one of them."""
    top = _folder_of_games(source)
    return [folder for folder in (top.glob("*") if top else [source]) if any(_files(folder))]


def _game(source: rr.Source, env: str | None) -> rr.Source:
    """Return the folder of the game `env`, or of the only game."""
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
    """Return whether it has sequences. Outside their usual folder, a file is opened to confirm."""
    if _folder_of_games(source) or source.parent.name == ROOT:
        return bool(_games(source))
    return source.has_entry(lambda file: _FILE_NAME.fullmatch(file.name)) and any(
        not isinstance(_members(file), rr.DataError)
        for _, file in islice(_files(source), _FILES_SNIFFED)
    )


def list_splits(source: rr.Source, *, env: str | None = None) -> list[str]:
    """List those of "train" and "val" that the game has files for."""
    return sorted({split for split, _ in _files(_game(source, env))})


def list_files(source: rr.Source, split: str, env: str | None = None) -> list[rr.Source]:
    """List the files of a game's split, in natural order."""
    files = (file for owner, file in _files(_game(source, env)) if owner == split)
    return sorted(files, key=natural_key)


def open_sequences(source: rr.Source, *, split: str, env: str | None = None) -> rr.Dataset:
    """Open one split. Each file is an episode.

    Args:
        source: A game's folder, or one above it.
        split: "train" or "val".
        env: The game, if there are several.
    """
    strays = {file.name: _STRAY for file in _strays(_game(source, env))}
    return open_files(list_files(source, split, env), strays)


def open_files(files: list[rr.Source], unread_files: Mapping[str, str] | None = None) -> rr.Dataset:
    """Open these files as episodes. One that is damaged raises when it is read."""
    members, shown = [], None if len(files) > _FILES_WORTH_A_PROGRESS_BAR else False
    with progress_bar("Listing sequences", len(files), shown) as advance:
        for file in files:
            members.append(_members(file))
            advance(1)
    others = {name for own in members if not isinstance(own, rr.DataError) for name in own}
    fields = [
        own if isinstance(own, rr.DataError) else {name: own[name] for name in _FIELDS}
        for own in members
    ]
    group = NpzEpisodes(files, fields, uniform=True)
    return rr.Dataset(
        group.columns(),
        group.lengths,
        ids=[file.stem for file in files],
        roles={"obs": "camera", "actions": "action:target"},
        has_terminals=False,
        unread=dict.fromkeys(sorted(others - _FIELDS.keys()), "it is neither obs nor actions"),
        unread_episodes=unread_files,
    )


def _members(source: rr.Source) -> Mapping[str, NpzMember] | rr.DataError:
    """Return the headers of a file's arrays, or the error that says what is wrong with it."""
    try:
        with source.reader() as file:
            members = list_npz(file)
    except rr.DataError as error:
        return error
    for name, (dimensions, kinds) in _FIELDS.items():
        header = members[name].header if name in members else None
        if not header or len(header.shape) != dimensions or header.dtype.kind not in kinds:
            found = f"{header.dtype} {header.shape}" if header else "no such array"
            problem = f"expected obs uint8 (T, H, W, C) and actions int64 (T,), found {found}"
            return rr.DataError(problem, source, field=name)
    return members


def stray_files(source: rr.Source, *, env: str | None = None) -> Iterator[rr.Fault]:
    """Yield a fault for each npz file that belongs to neither split."""
    for file in _strays(_game(source, env)):
        yield rr.Fault(str(file), None, None, f"stray: {_STRAY}")


def _strays(game: rr.Source) -> list[rr.Source]:
    files = (file for file in game.iterdir() if file.suffix == ".npz" and file.name[0] != ".")
    return sorted(file for file in files if not _FILE_NAME.fullmatch(file.name))
