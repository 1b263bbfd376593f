"""Files of statistics or settings, which lie among the numbered files of episodes."""

from collections import Counter
from collections.abc import Sequence

from rollreg.formats.trees.tree import Tree


def without_strays(trees: Sequence[Tree]) -> tuple[list[Tree], dict[str, str]]:
    """Return the trees that hold episodes, and the reason for each file that does not.

    Such a file has no number in its name while most have, and lacks most of the usual arrays.
    """
    numbered = [tree for tree in trees if any(map(str.isdigit, tree.id))]
    if len(numbered) <= len(trees) / 2 or len(numbered) == len(trees):
        return list(trees), {}
    counts = Counter(name for tree in numbered for name in tree.arrays)
    usual = {name for name, count in counts.items() if count > len(numbered) / 2}

    def is_stray(tree: Tree) -> bool:
        is_unlike = len(usual & tree.arrays.keys()) <= len(usual) / 2
        return is_unlike and not tree.damaged and not any(map(str.isdigit, tree.id))

    reason = "is neither named like the episodes, nor has their arrays"
    strays = {tree.file.name: reason for tree in trees if usual and is_stray(tree)}
    return [tree for tree in trees if not (usual and is_stray(tree))], strays
