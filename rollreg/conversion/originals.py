"""Digests of episodes from before they were stored with loss.

Video cannot tell a rerun from an episode that merely looks alike. So the receipt of a dataset that
can be appended to lists a digest for each episode, which is empty if that writing lost nothing.
"""

from collections.abc import Iterable, Sequence

from rollreg.conversion.user_values import UserValues
from rollreg.dataset.dataset import Dataset
from rollreg.formats.writer import Plan
from rollreg.steps.episodes import Episode
from rollreg.support.digest import digest

RENUMBERED = ("counter", "time")
_FROM_VIDEO = "video:"  # Marks the digest of frames that may have lost detail before this writing.


def identifying_fields(data: Dataset, plan: Plan) -> list[str]:
    """Return the written fields but for counters and clocks, in the order of their new names."""
    names = plan.fields or {name: name for name in data.specs}
    fields = (name for name in names if data.roles.get(name) not in RENUMBERED)
    return sorted(fields, key=names.__getitem__)


def original_digests(data: Dataset, values: UserValues) -> list[str]:
    """Return a digest of each episode's task and hashed fields, or empty text if there are none."""
    if not values.specs:
        return [""] * len(data.episodes)
    pairs = zip(data.episodes, values.checksums(), strict=True)
    return [_mark(e, values.specs) + digest(e.instruction, checksum) for e, checksum in pairs]


def _mark(episode: Episode, fields: Iterable[str]) -> str:
    return "" if all(episode.video_frames(name) is None for name in fields) else _FROM_VIDEO


class Originals:
    """What a dataset's receipt says about some episodes that are to be appended.

    Args:
        digests: The receipt's.
        count: The number of episodes in the dataset.
        new: The episodes to append.
        plan: The writer's plan for them.

    Attributes:
        unlisted: How many more episodes the dataset has than the receipt. Other programs add some,
            and it is negative after a deletion.
    """

    def __init__(self, digests: Sequence[str], count: int, new: Dataset, plan: Plan) -> None:
        self.unlisted, self._digests = count - len(digests), set(digests) - {""}
        self._by_position = () if self.unlisted else digests
        self._new, self._fields = new, identifying_fields(new, plan)

    def has_digest(self, stored: int) -> bool:
        """Return whether a stored episode's original is known. It is not if it came from video."""
        own = self._by_position[stored] if self._by_position else ""
        return bool(own) and not own.startswith(_FROM_VIDEO)

    def lists(self, position: int) -> bool:
        """Return whether a new episode has been written to the dataset before, with loss."""
        if not self._digests:
            return False
        episode = self._new.subset([position])
        return original_digests(episode, UserValues(episode, self._fields))[0] in self._digests
