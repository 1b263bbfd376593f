"""The LeRobot datasets that a view reads from, whose features, card and scores a copy keeps."""

from collections.abc import Iterator

import rollreg as rr
from rollreg_lerobot.info import INFO, TIMESTAMP, Info

_PROBED = 8  # Episodes. Asking each one of a source in another format would slow its conversion.


def original_of(episode: rr.Episode) -> rr.Source | None:
    """Return the folder of the LeRobot dataset that an episode is read from, if it is."""
    for file in _files(episode):
        if file.name == "info.json" and file == file.parent.parent / INFO:
            return file.parent.parent
    return None


def _files(episode: rr.Episode) -> Iterator[rr.Source]:
    """Yield the files of one stored field. A derived field may have none."""
    with rr.FaultList().catch():
        for field in sorted(episode, key=lambda name: name != TIMESTAMP) if len(episode) else ():
            if files := episode.files(field):
                yield from files
                return


def originals(data: rr.Dataset) -> list[Info]:
    """Return the `info.json` of each LeRobot dataset that some episodes are read from."""
    episodes = data.episodes
    probed = (episodes[len(episodes) * n // _PROBED] for n in range(_PROBED)) if episodes else ()
    if not any(roots := dict.fromkeys(map(original_of, probed))):
        return []
    if not data.origin:  # It is a concatenation.
        roots = dict.fromkeys(map(original_of, episodes))
    return [Info(root) for root in roots if root]
