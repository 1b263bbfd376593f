"""What one file or store holds, as a reader lists it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any

from rollreg.columns.base import Column
from rollreg.errors import DataError
from rollreg.roles.guessing import usual_role
from rollreg.sources.blame import is_data_fault
from rollreg.sources.source import Source
from rollreg.support.progress import progress_bar

EPISODE_WORD = (
    "episode|eps?|trajectory|trajectories|traj|demonstration|demo|rollout|run|trial|sequence|seq"
    "|path|game|clip"
)
"""A regular expression for what people call an episode."""

role_of_name = lru_cache(maxsize=4096)(usual_role)


@dataclass(frozen=True)
class Tree:
    """The named arrays of one file, store or group, for `rollreg.from_trees`.

    Attributes:
        id: Its name, from which the ids of its episodes are made.
        file: What errors name.
        arrays: Each array that has rows, by its path, such as `episode_3/obs/image`.
        values: Its attributes and single values, by their paths.
        unread: The reason for each array that the reader cannot give as a column.
        damaged: The error for each path that could not be listed. The whole tree's path is "".
        steps: Its length, if the format says that it is one episode.
        entry: That episode's entry in a sidecar's `episodes`, if it has one of its own.
    """

    id: str
    file: Source
    arrays: Mapping[str, Column] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    unread: Mapping[str, str] = field(default_factory=dict)
    damaged: Mapping[str, DataError] = field(default_factory=dict)
    steps: int | None = None
    entry: Mapping[str, Any] | None = None

    @staticmethod
    def listed(id: str, file: Source, list_tree: Callable[..., Tree], *arguments: Any) -> Tree:
        """Return `list_tree(id, file, *arguments)`, or a damaged tree if the data is at fault."""
        try:
            return list_tree(id, file, *arguments)
        except DataError as error:
            return damaged_tree(id, file, error)

    @staticmethod
    def of_files(
        source: Source,
        list_tree: Callable[[str, Source], Tree],
        *,
        pattern: str | None,
        find: Callable[[Source], Sequence[Source]],
        expected: str,
    ) -> list[Tree]:
        """Return the `listed` tree of a file, or of each chosen file below a folder.

        Args:
            source: The file or folder. Ids are the paths from there, without the suffix.
            list_tree: `list_tree(id, file)` returns a file's tree.
            pattern: The user's choice of files, as for `Source.glob`.
            find: `find(source)` lists the folder's files, if there is no pattern.
            expected: What `find` looks for, such as `"*.pkl"`, for the error.

        Raises:
            DataError: There is no such file.
        """
        if source.is_file():
            files = [source]
        else:
            found = source.glob(str(pattern)) if pattern else find(source)
            files = [file for file in found if not pattern or file.is_file()]
        if not files:
            raise DataError(f"expected files like {pattern or expected}", source)
        trees = []
        with progress_bar("Listing files", len(files)) as advance:
            for file in files:
                path = file.name if file == source else file.relative_to(source)
                trees.append(Tree.listed(path.removesuffix(file.suffix), file, list_tree))
                advance(1)
        return trees

    @property
    def error(self) -> DataError | None:
        """The first error in `damaged`, or None if it is sound."""
        return next(iter(self.damaged.values()), None)


def damaged_tree(id: str, file: Source, error: DataError) -> Tree:
    """Return the tree that could not be listed, or raise the error if it is not the data's."""
    if not is_data_fault(error):
        raise error
    # A copy has no traceback, which would keep the file open.
    return Tree(id, file, damaged={"": DataError.of(*error.faults)})


def words_of(path: str) -> list[str]:
    """Return the words in a path, in lower case and without digits."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", path)]


def count_steps(arrays: Mapping[str, Column]) -> int:
    """Return the number of actions or rewards, or else the commonest length of the arrays.

    Of equally common lengths the longest wins, since tables such as a camera's matrix are short.
    It yields to a length that is one less: the longer arrays then include a final observation.
    """
    for role in ("action", "reward"):
        if own := Counter(len(a) for name, a in arrays.items() if role_of_name(name) == role):
            return max(own, key=lambda rows: (own[rows], rows))
    counts = Counter(rows for rows in map(len, arrays.values()) if rows > 1)
    longest = max(counts, key=lambda rows: (counts[rows], rows), default=None)
    if longest is None:
        return max(map(len, arrays.values()), default=0)
    return longest - 1 if counts[longest - 1] else longest
