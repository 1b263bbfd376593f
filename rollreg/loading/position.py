"""Where a loader is in its epochs, in terms that carry over to another batch size or job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from rollreg.errors import UsageError
from rollreg.support.values import checked_seed, whole_number


@dataclass(frozen=True)
class Position:
    """The next batch of a loader. Only resuming under another layout sets the last four.

    The ranks take turns in an epoch's order, so what they have seen is always its beginning.

    Attributes:
        epoch: The epoch.
        batch: The number of the batch.
        offset: Where batch 0 is taken to start in the epoch's order.
        shift: With `steps`, how much later than usual each epoch starts in the series of passes.
        dealt_pass: With a shuffle buffer, a pass that began under another number of ranks.
        dealt_ranks: That number, for which its groups stay dealt, or 0 if there is no such pass.
    """

    epoch: int = 0
    batch: int = 0
    offset: int = 0
    shift: int = 0
    dealt_pass: int = 0
    dealt_ranks: int = 0

    def as_state(self) -> dict[str, int]:
        """Return the numbers for a saved state."""
        return {name: n for name, n in asdict(self).items() if n or name in ("epoch", "batch")}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Position:
        """Return the position in a saved state, or raise a `UsageError` if it is damaged."""
        signed = {name: state.get(name, 0) for name in ("offset", "shift")}
        for name, number in signed.items():
            if type(number) is not int:
                raise UsageError(f"{name} must be a whole number, not {number!r}")
        dealt = {n: whole_number(n, state.get(n, 0)) for n in ("dealt_pass", "dealt_ranks")}
        epoch = checked_seed("epoch", state.get("epoch"))
        return cls(epoch, whole_number("batch", state.get("batch")), **signed, **dealt)


class Layout(NamedTuple):
    """How the samples of an epoch are divided into batches and among ranks.

    Attributes:
        total: The samples in one pass over the dataset.
        batch_size: The samples in every batch but perhaps the last.
        ranks: The number of ranks.
        steps: The batches that each rank gets in an epoch, or None if an epoch is one pass.
        drop_last: Whether a short last batch is left out.
    """

    total: int
    batch_size: int
    ranks: int
    steps: int | None
    drop_last: bool

    def own_samples(self, offset: int = 0) -> int:
        """Return how many samples each rank gets from an offset on, before any `drop_last`."""
        return self.steps * self.batch_size if self.steps else (self.total - offset) // self.ranks

    def batches(self, offset: int = 0) -> int:
        """Return how many batches each rank gets from an offset on."""
        full, rest = divmod(self.own_samples(offset), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def start_of(self, position: Position) -> int:
        """Return where a position's epoch starts in the endless series of passes."""
        per_epoch = self.own_samples() * self.ranks if self.steps else self.total
        return position.epoch * per_epoch + position.shift

    def at_epoch(self, position: Position, epoch: int) -> Position:
        """Return the start of an epoch, for a loader that is at `position`."""
        shift = position.shift + position.offset if self.steps else 0
        return replace(position, epoch=epoch, batch=0, offset=0, shift=shift)

    def require_holds(self, position: Position) -> None:
        """Raise a `UsageError` unless the position is within an epoch."""
        if position.batch > (count := self.batches(position.offset)):
            raise UsageError(
                f"this loader state is at batch {position.batch}, but there are {count}"
            )
        if self._seen(position) < 0 or (position.shift and not self.steps):
            raise UsageError("this loader state is at no place in an epoch")

    def carried_over(self, position: Position, old: Layout, *, has_groups: bool) -> Position:
        """Return the position at which this layout goes on with what `old` had not yet given."""
        if self == old:
            return position
        seen, start = old._seen(position), old.start_of(position)
        number, within = divmod(start + seen, max(self.total, 1))
        if has_groups and within and not (position.dealt_ranks and position.dealt_pass == number):
            position = replace(position, dealt_pass=number, dealt_ranks=old.ranks)
        if not self.steps:
            is_done = position.batch == old.batches(position.offset)
            return replace(position, batch=0, offset=self.total if is_done else seen)
        offset = seen - position.batch * self.batch_size * self.ranks
        return replace(
            position, offset=offset, shift=start - self.start_of(Position(position.epoch))
        )

    def _seen(self, position: Position) -> int:
        own = min(position.batch * self.batch_size, self.own_samples(position.offset))
        return position.offset + own * self.ranks
