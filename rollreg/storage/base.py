"""One field's storage, and fields that share their files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from rollreg.errors import FaultList
from rollreg.kernels.arguments import indices
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec
from rollreg.storage.plan import ReadPlan
from rollreg.storage.sinks import Block, Buffer, Sink
from rollreg.support.digest import digest

__all__ = ["Access", "Block", "Column", "ColumnGroup"]

Access: TypeAlias = Literal["direct", "step", "episode"]
"""What reading one row costs: a copy, decoding that step, or decoding its whole episode."""

_HASHED_AT_ONCE = 1 << 24


class Column(ABC):
    """One field's steps, numbered from 0 through all episodes.

    A subclass sets `spec` and defines `__len__` and `blocks`. It is read from several threads at
    once, and should pickle as a path, not as its data.
    """

    spec: Spec
    access: Access = "direct"

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows."""

    @abstractmethod
    def blocks(self, rows: Rows) -> Iterator[Block]:
        """Yield blocks that together hold each of `rows` once.

        The rows are in range and not empty, but may repeat and come in any order.
        """

    def files(self, rows: Rows) -> Iterable[Source]:
        """The files that hold these rows. Without them, a conversion has to hash the data."""
        return ()

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        """The rows as the PNG or JPEG files that they are stored as, or None if they are not."""
        return None

    def check(self, rows: Rows, *, deep: bool) -> None:
        """Raise a `DataError` with what is wrong with these rows, short of reading them.

        With `deep`, also verify the checksums that reading them would not.
        """
        require_files(self.files(rows))

    def read(self, rows: ArrayLike) -> Array:
        """Return these rows as a new array (rows, ...)."""
        wanted, plan = indices(rows, len(self)), ReadPlan()
        self._route(plan, wanted, buffer := Buffer(self.spec, len(wanted)))
        plan.run()
        return buffer.result()

    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink) -> None:
        """Arrange for the rows to reach `sink` when the plan runs."""
        plan.add(self, rows, sink)

    def _identity(self, rows: Rows) -> object:
        """A value that, along with the stamps of `files`, changes whenever these rows do."""
        if next(iter(self.files(rows[:1])), None) is not None:
            return type(self), rows
        step = 1 if self.spec.varies else max(1, _HASHED_AT_ONCE // max(self.spec.nbytes, 1))
        return [digest(self.read(rows[at : at + step])) for at in range(0, len(rows), step)]

    def _row_cost(self) -> int:
        """About how many bytes are handled to read one row."""
        return self.spec.nbytes


class ColumnGroup(ABC):
    """Fields that share files, and so are read together: one open and one parse for them all.

    A subclass sets `specs` and defines `__len__` and `blocks`. The other methods mean what they
    do on a `Column`.
    """

    specs: Mapping[str, Spec]

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows."""

    @abstractmethod
    def blocks(self, wanted: Mapping[str, Rows]) -> Iterator[tuple[str, Block]]:
        """Yield (field, block), in any order, for the rows that are wanted of each field."""

    def access(self, field: str) -> Access:
        """What reading one row of the field costs."""
        return "step"

    def files(self, field: str, rows: Rows) -> Iterable[Source]:
        """The files that hold these rows."""
        return ()

    def encoded(self, field: str, rows: Rows) -> Sequence[Bytes] | None:
        """The rows as PNG or JPEG files, if they are stored so."""
        return None

    def check(self, field: str, rows: Rows, *, deep: bool) -> None:
        """Raise a `DataError` with what is wrong with these rows, short of reading them."""
        require_files(self.files(field, rows))

    def columns(self) -> dict[str, Column]:
        """A column for each field, to make a `Dataset` of."""
        return {field: _Member(self, field) for field in self.specs}

    def _identity(self, field: str, rows: Rows) -> object:
        """As on a `Column`. None leaves it to the column."""
        return None


class _Member(Column):
    def __init__(self, group: ColumnGroup, field: str) -> None:
        self._group, self._field = group, field
        self.spec, self.access = group.specs[field], group.access(field)

    def __len__(self) -> int:
        return len(self._group)

    def blocks(self, rows: Rows) -> Iterator[Block]:
        return (block for _, block in self._group.blocks({self._field: rows}))

    def files(self, rows: Rows) -> Iterable[Source]:
        return self._group.files(self._field, rows)

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        return self._group.encoded(self._field, rows)

    def check(self, rows: Rows, *, deep: bool) -> None:
        self._group.check(self._field, rows, deep=deep)

    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink) -> None:
        plan.add_shared(self._group, self._field, rows, sink)

    def _identity(self, rows: Rows) -> object:
        return self._field, self._group._identity(self._field, rows) or super()._identity(rows)


def require_files(files: Iterable[Source]) -> None:
    """Raise a `DataError` that lists those of the files that do not exist."""
    faults = FaultList()
    for file in files:
        with faults.catch():
            _ = file.size
    faults.raise_if_any()
