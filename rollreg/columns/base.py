"""One field's storage, and fields that share their files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from rollreg.columns.context import ReadContext
from rollreg.columns.plan import ReadPlan, StoredField
from rollreg.columns.sinks import Block, Buffer, Sink
from rollreg.errors import FaultList
from rollreg.kernels.arguments import indices
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec
from rollreg.support.digest import digest
from rollreg.support.randomness import Keys

__all__ = ["Access", "Block", "Column", "ColumnGroup"]

Access: TypeAlias = Literal["direct", "step", "episode"]
"""What reading one row costs: a copy, decoding that step, or decoding its whole episode."""

_HASHED_AT_ONCE = 1 << 24
_ONE_THREAD = ReadContext(cpus=1)


class Column(ABC):
    """The stored steps of one field, as rows that are numbered from 0 through all episodes.

    A subclass sets `spec` and defines `__len__` and `blocks`. It is read from several threads at
    once, and should pickle as a path, not as its data.

    Attributes:
        spec: The shape, dtype and kind of one step.
        access: What reading one row costs. Set it to "step" or "episode" if rows are decoded:
            a read then asks for each row only once, and the loader reads ahead on threads.

    Example:
        >>> class Squares(rr.Column):
        ...     spec = rr.Spec((), "int64")
        ...
        ...     def __len__(self):
        ...         return 5
        ...
        ...     def blocks(self, rows):
        ...         positions = np.arange(len(rows))
        ...         yield rr.columns.Block(rows**2, positions, positions)
        >>> Squares().read([4, 1]).tolist()
        [16, 1]
    """

    spec: Spec
    access: Access = "direct"

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of rows."""

    @abstractmethod
    def blocks(self, rows: Rows) -> Iterator[Block]:
        """Yield blocks that together hold each of `rows` once.

        Args:
            rows: At least one row. They are in range, but may repeat and come in any order.

        Raises:
            DataError: The stored data is damaged. The error should name the file.
        """

    def files(self, rows: Rows) -> Iterable[Source]:
        """Return the files that hold these rows. Without any, a conversion hashes the values."""
        return ()

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        """Return the rows as the PNG or JPEG files that they are stored as, or None if not so.

        A writer can then keep those bytes, without decoding and encoding them again.
        """
        return None

    def check(self, rows: Rows, *, deep: bool) -> None:
        """Look for faults in these rows, short of reading them. By default, for missing files.

        Args:
            rows: The rows of one episode.
            deep: Also verify the checksums that reading the rows would not.

        Raises:
            DataError: With every fault that was found.
        """
        require_files(self.files(rows))

    def fingerprint(self, rows: Rows) -> object:
        """Return plain data that changes whenever the values of these rows do.

        A conversion compares it before it resumes. It watches the column's `files` too, so this
        only has to cover the rest. If a parameter of your column changes its values, add it:
        `return super().fingerprint(rows), self.scale`.

        Returns:
            By default the class and the rows if the column has files, and else a hash of the
            values.
        """
        if _has_any(self.files(rows[:1])):
            return type(self), rows
        return _hash_of_values(self, rows)

    def read(self, rows: ArrayLike) -> Array:
        """Return these rows as a new array (rows, ...).

        Raises:
            IndexError: A row is out of range.
            DataError: The stored data is damaged, or the rows differ in shape.
        """
        wanted, plan = indices(rows, len(self)), ReadPlan(_ONE_THREAD)
        plan.request(self, wanted, buffer := Buffer(self.spec, len(wanted)))
        plan.run()
        return buffer.result()

    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None:
        """Tell the plan where these rows come from. See `ReadPlan.request`."""
        field = StoredField(self, "", self.spec, self.access != "direct", self._blocks_in_context)
        plan.request_stored(field, rows, sink)

    def _blocks_in_context(
        self, wanted: Mapping[str, Rows], context: ReadContext
    ) -> Iterator[tuple[str, Block]]:
        return (("", block) for block in self.blocks(wanted[""]))


class ComputedColumn(Column):
    """A column of the core that needs the context of a read, for instance to use its cache."""

    @abstractmethod
    def computed_blocks(self, rows: Rows, context: ReadContext) -> Iterator[Block]:
        """Do what `blocks` does, in the given context."""

    def blocks(self, rows: Rows) -> Iterator[Block]:
        return self.computed_blocks(rows, _ONE_THREAD)

    def _blocks_in_context(
        self, wanted: Mapping[str, Rows], context: ReadContext
    ) -> Iterator[tuple[str, Block]]:
        return (("", block) for block in self.computed_blocks(wanted[""], context))


class ColumnGroup(ABC):
    """Fields that share files, and so are read together: one open and one parse for them all.

    A subclass sets `specs` and defines `__len__` and `blocks`. Pass its `columns()` to `Dataset`.
    Each other method does for one field what the method of the same name does on a `Column`.

    Attributes:
        specs: The shape, dtype and kind of one step of each field.
    """

    specs: Mapping[str, Spec]

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of rows, which is the same for every field."""

    @abstractmethod
    def blocks(self, wanted: Mapping[str, Rows]) -> Iterator[tuple[str, Block]]:
        """Yield (field, block), in any order, for the rows that are wanted of each field."""

    def access(self, field: str) -> Access:
        """Return what reading one row of the field costs. By default, decoding that step."""
        return "step"

    def files(self, field: str, rows: Rows) -> Iterable[Source]:
        """Return the files that hold these rows of the field."""
        return ()

    def encoded(self, field: str, rows: Rows) -> Sequence[Bytes] | None:
        """Return the rows as the PNG or JPEG files that they are stored as, or None if not so."""
        return None

    def check(self, field: str, rows: Rows, *, deep: bool) -> None:
        """Raise a `DataError` with what is wrong with these rows, short of reading them."""
        require_files(self.files(field, rows))

    def fingerprint(self, field: str, rows: Rows) -> object:
        """Return plain data that changes whenever the values of these rows of the field do.

        Override it to add the parameters that change the values, as for `Column.fingerprint`.
        """
        if _has_any(self.files(field, rows[:1])):
            return type(self), rows
        return _hash_of_values(GroupMember(self, field), rows)

    def columns(self) -> dict[str, Column]:
        """Return a column for each field, to make a `Dataset` of."""
        return {field: GroupMember(self, field) for field in self.specs}

    def _blocks_in_context(
        self, wanted: Mapping[str, Rows], context: ReadContext
    ) -> Iterator[tuple[str, Block]]:
        return self.blocks(wanted)


class GroupMember(Column):
    """The column for one field of a `ColumnGroup`."""

    def __init__(self, group: ColumnGroup, field: str) -> None:
        self.group, self.field = group, field
        self.spec, self.access = group.specs[field], group.access(field)

    def __len__(self) -> int:
        return len(self.group)

    def blocks(self, rows: Rows) -> Iterator[Block]:
        return (block for _, block in self.group.blocks({self.field: rows}))

    def files(self, rows: Rows) -> Iterable[Source]:
        return self.group.files(self.field, rows)

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        return self.group.encoded(self.field, rows)

    def check(self, rows: Rows, *, deep: bool) -> None:
        self.group.check(self.field, rows, deep=deep)

    def fingerprint(self, rows: Rows) -> object:
        return self.field, self.group.fingerprint(self.field, rows)

    def _route(self, plan: ReadPlan, rows: Rows, sink: Sink, keys: Keys | None) -> None:
        group, decodes = self.group, self.access != "direct"
        field = StoredField(group, self.field, self.spec, decodes, group._blocks_in_context)
        plan.request_stored(field, rows, sink)


def require_files(files: Iterable[Source]) -> None:
    """Raise a `DataError` that lists those of the files that do not exist."""
    faults = FaultList()
    for file in files:
        with faults.catch():
            _ = file.size
    faults.raise_if_any()


def _has_any(files: Iterable[Source]) -> bool:
    return next(iter(files), None) is not None


def _hash_of_values(column: Column, rows: Rows) -> list[str]:
    step = 1 if column.spec.varies else max(1, _HASHED_AT_ONCE // max(column.spec.nbytes, 1))
    return [digest(column.read(rows[at : at + step])) for at in range(0, len(rows), step)]
