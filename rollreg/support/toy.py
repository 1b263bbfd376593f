"""Synthetic robot episodes, from which formats make their samples."""

import numpy as np

from rollreg.spec import Array

_BLOCKS = {
    "red": ((214, 69, 65), (0.2, 0.25)),
    "green": ((62, 160, 96), (0.8, 0.3)),
    "blue": ((66, 110, 214), (0.5, 0.8)),
}
_TABLE, _HAND = (226, 219, 205), (45, 45, 52)


def toy_episodes(
    count: int = 6, *, steps: int = 12, size: int = 48, seed: int = 0
) -> list[dict[str, Array]]:
    """Make episodes in which a hand, seen from above, moves to the block that is asked for.

    Args:
        count: The number of episodes.
        steps: The length of the shortest. Some have up to two steps more.
        size: The height and width of the pictures.
        seed: For where the hand starts.

    Returns:
        For each episode: `image` uint8 (steps, size, size, 3), `depth` float32 (steps, size, size),
        `state` and `action` float32 (steps, 2), `reward` float32 (steps,), and `instruction`.
    """
    rng = np.random.default_rng(seed)
    episodes = []
    for number in range(count):
        length, name = steps + number % 3, list(_BLOCKS)[number % len(_BLOCKS)]
        goal, start = np.array(_BLOCKS[name][1]), rng.uniform(0.1, 0.9, 2)
        path = goal + (start - goal) * (0.05 ** (np.arange(length + 1) / length))[:, None]
        image, depth = _draw(path[:-1], size)
        episodes.append(
            {
                "image": image,
                "depth": depth,
                "state": path[:-1].astype(np.float32),
                "action": np.diff(path, axis=0).astype(np.float32),
                "reward": -np.linalg.norm(path[1:] - goal, axis=1).astype(np.float32),
                "instruction": np.full(length, f"reach the {name} block", object),
            }
        )
    return episodes


def _draw(hands: Array, size: int) -> tuple[Array, Array]:
    y, x = (np.mgrid[:size, :size] + 0.5) / size
    image = np.full((len(hands), size, size, 3), _TABLE, np.uint8)
    depth = np.broadcast_to(1 - 0.2 * y, image.shape[:3]).astype(np.float32)
    for colour, (left, top) in _BLOCKS.values():
        block = np.maximum(abs(x - left), abs(y - top)) < 0.09
        image[:, block], depth[:, block] = colour, 0.7
    hand = np.hypot(x - hands[:, :1, None], y - hands[:, 1:, None]) < 0.07
    image[hand], depth[hand] = _HAND, 0.4
    return image, depth
