"""The `dqn-replay` format: finding a game's runs and checkpoints, and opening those chosen."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import rollreg as rr
from rollreg.columns import Spans
from rollreg.support import unknown_name, whole_number
from rollreg_atari.checkpoint import FILE_NAME, Checkpoint, stored_columns

LOGS, ALL = "replay_logs", "all"
LAYOUT = (
    "files like $store$_observation_ckpt.50.gz, for action, reward and terminal too, here or in "
    f"<run>/{LOGS}/"
)
_ROLES = {
    "observation": "camera",
    "action": "action:target",
    "reward": "reward",
    "terminal": "terminal",
}
_ATTRIBUTE = re.compile(r"\$store\$_(.+)_ckpt\.([0-9]+)\.gz")


def _has_checkpoint(folder: rr.Source) -> bool:
    return folder.has_entry(lambda file: FILE_NAME.fullmatch(file.name))


def _is_run(folder: rr.Source) -> bool:
    return _has_checkpoint(folder / LOGS)


def is_replay(source: rr.Source) -> bool:
    """Return whether a folder holds checkpoints, or is a run or a game as they are published."""
    if _has_checkpoint(source) or _is_run(source):
        return True
    return _is_run(source / "1") or source.has_only_folders(lambda run: (run / LOGS).is_dir())


def _checkpoint_numbers(folder: rr.Source) -> list[int]:
    matches = (FILE_NAME.fullmatch(file.name) for file in folder.iterdir())
    return sorted({int(match[1]) for match in matches if match})


def list_runs(source: rr.Source) -> dict[str, rr.Source]:
    """Return the folder of each run's checkpoints, by the run's name, in natural order."""
    if _checkpoint_numbers(source):
        folders = [source]
    else:
        folders = source.glob(LOGS) or source.glob(f"*/{LOGS}")
    if not folders:
        raise rr.DataError(f"expected {LAYOUT}", source)
    return {(folder.parent if folder.name == LOGS else folder).name: folder for folder in folders}


def open_replay(
    source: rr.Source,
    *,
    checkpoint: int | Sequence[int] | str | None = None,
    raw_rows: int | None = None,
    run: int | str | Sequence[int | str] | None = None,
) -> rr.Dataset:
    """Open the episodes of one or more checkpoints, oldest first.

    Each checkpoint is inflated into the cache, which takes 7 GB for a million frames. With several
    checkpoints, an episode's id is `<run>/<checkpoint>/<position>`, and its metadata names both.

    Args:
        source: A folder of checkpoints, a run's folder above its `replay_logs`, or a game's
            folder above its runs.
        checkpoint: A number, a list of numbers, or "all". By default, the highest of each run,
            and the others are listed in `unread`.
        raw_rows: Give so many rows from the end of each checkpoint's files as one episode, with
            their padding and any stale rows.
        run: The name of a run's folder, or a list of names. By default, every run.
    """
    last = None if raw_rows is None else whole_number("raw_rows", raw_rows, 1)
    folders = list_runs(source)
    names = _chosen("run", ALL if run is None else run, list(folders))
    numbers = {name: _chosen_checkpoints(folders[name], checkpoint) for name in names}
    several = sum(map(len, numbers.values())) > 1
    parts: list[rr.Dataset] = []
    for name in names:
        older = _checkpoint_numbers(folders[name])[:-1] if checkpoint is None else []
        reason = 'by default only the highest is opened: choose with checkpoint=, such as "all"'
        prefix = f"run {name} " if len(names) > 1 else ""
        unread = {f"{prefix}checkpoint {number}": reason for number in older}
        parts += _open_run(folders[name], numbers[name], last, name if several else None, unread)
    return rr.concat(parts) if several else parts[0]


def _chosen(what: str, choice: object, known: list[str]) -> list[str]:
    """Return the known names that an option chooses: one, several in a list or with commas, all."""
    items = choice.split(",") if isinstance(choice, str) else choice
    names = [str(item).strip() for item in items] if isinstance(items, Iterable) else [str(items)]
    if names == [ALL]:
        return known
    for name in names or [str(choice)]:
        if name not in known:
            raise unknown_name(what, name, known)
    return [name for name in known if name in names]


def _chosen_checkpoints(folder: rr.Source, choice: object) -> list[int]:
    numbers = _checkpoint_numbers(folder)
    if not numbers:
        raise rr.DataError(f"expected {LAYOUT}", folder)
    if choice is None:
        return numbers[-1:]
    if not isinstance(choice, Iterable):
        choice = whole_number("checkpoint", choice)
    return list(map(int, _chosen("checkpoint", choice, list(map(str, numbers)))))


def _open_run(
    folder: rr.Source,
    numbers: list[int],
    last: int | None,
    run: str | None,
    unread_checkpoints: Mapping[str, str],
) -> Iterator[rr.Dataset]:
    """Yield a dataset for each checkpoint. With `run`, ids and metadata name both."""
    matches = (_ATTRIBUTE.fullmatch(file.name) for file in folder.iterdir())
    others = sorted({m[1] for m in matches if m and int(m[2]) in numbers} - _ROLES.keys())
    earlier = None
    for number in numbers:
        columns: dict[str, rr.Column]
        if last is not None:
            columns = dict(stored_columns(folder, number, last))
            lengths, metas = [len(columns["terminal"])], [dict[str, object]()]
        else:
            ring = Checkpoint(folder, number)
            episodes = ring.episodes(first_row=ring.rows_shared_with(earlier) if earlier else 0)
            starts, lengths = [e.start for e in episodes], [e.length for e in episodes]
            columns = {name: Spans(rows, starts, lengths) for name, rows in ring.columns.items()}
            metas, earlier = [episode.meta for episode in episodes], ring
        ids = None
        if run is not None:
            ids = [f"{run}/{number}/{position}" for position in range(len(lengths))]
            metas = [meta | {"run": run, "checkpoint": number} for meta in metas]
        yield rr.Dataset(
            columns,
            lengths,
            ids=ids,
            episode_meta=metas,
            meta={"checkpoint": number},
            roles=_ROLES,
            unread=dict.fromkeys(others, "it is not one of DQN Replay's four attributes"),
            unread_episodes=unread_checkpoints,
        )
