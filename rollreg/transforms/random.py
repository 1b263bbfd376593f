"""What the columns still call, until they pass keys to `Transform.apply` themselves."""

from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys
from rollreg.transforms.base import Transform

RandomTransform = Transform


def key_count(transform: Transform) -> int:
    """Return how many keys a transform needs for each step."""
    return transform.key_count


def apply_with_keys(
    transform: Transform, data: Array, take: Rows, out: Array, put: Rows, keys: Keys
) -> None:
    """Run a random transform."""
    transform.apply(data, take, out, put, keys)
