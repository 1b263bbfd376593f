"""Transforms that are one prepared kernel, so that several can share a pass over the data."""

from abc import abstractmethod
from collections.abc import Sequence

from rollreg.kernels.stages import Stage, StageRunner
from rollreg.roles.vocabulary import Meaning
from rollreg.spec import Array, Rows, Spec
from rollreg.support.randomness import Keys
from rollreg.transforms.base import Transform, fresh_keys

_MOST_USUAL_CHANNELS = 4
_MOST_CHANNELS_OF_AN_IMAGE = 16


class StagedTransform(Transform):
    """A transform that can prepare its kernel for steps of a given shape and dtype."""

    def _spec(self, step: Spec, channels_first: bool) -> Spec:
        """Do what `spec` does, given where the channels are. Only transforms of images differ."""
        return self.spec(step)

    @abstractmethod
    def _stage(self, step: Spec, channels_first: bool) -> Stage:
        """Prepare the kernel for steps whose shape is known."""

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Compute `out[put[i]]` from `data[take[i]]`."""
        self._runner(data)(data, take, out, put, keys_among(others, len(take), self.key_count))

    def meaning(self, before: Meaning) -> Meaning:
        """Return what the result means, which is what the field meant before."""
        return before

    def _runner(self, data: Array) -> StageRunner:
        step = Spec(data.shape[1:], data.dtype)
        channels_first = has_channels_first(step)
        return StageRunner(step.fixed_shape, [self._stage(step, channels_first)])


def keys_among(others: Sequence[Array], steps: int, key_count: int) -> Keys | None:
    """Return the keys that `apply` was given, or fresh ones if a caller left them out."""
    if not key_count:
        return None
    return others[-1] if others else fresh_keys(steps, key_count)


def has_channels_first(step: Spec) -> bool:
    """Return whether a step of images is (..., C, H, W).

    Most formats do not record it. So a step such as (3, 96, 96) or (4, 84, 84) counts too: its last
    axis is too long to be channels, and its third last is shorter than the two that follow.
    """
    if step.channels_first or len(step.shape) < 3:
        return step.channels_first
    first, *others = step.shape[-3:]
    most = _MOST_CHANNELS_OF_AN_IMAGE if step.kind == "image" else _MOST_USUAL_CHANNELS
    if first is None or (others[-1] is not None and others[-1] <= most):
        return False
    return all(first <= most if length is None else first < length for length in others)
