"""One field's storage, and fields that share their files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from rollreg.columns.context import ONE_THREAD
from rollreg.columns.decoded.provenance import Provenance
from rollreg.columns.sinks import Block, Buffer
from rollreg.columns.stored import StoredReads
from rollreg.errors import FaultList
from rollreg.kernels.arguments import indices
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec
from rollreg.support.digest import digest
from rollreg.transforms.base import Transform

__all__ = ["Access", "Block", "Column", "ColumnGroup"]

Access: TypeAlias = Literal["direct", "step", "episode"]
"""What reading one row costs: a copy, decoding that step, or decoding its whole episode."""

_HASHED_AT_ONCE = 1 << 24


class Column(ABC):
    """The stored steps of one field, as rows that are numbered from 0 through all episodes.

    A subclass sets `spec` and defines `__len__` and `blocks`. It is read from several threads at
    once, and should pickle as a path, not as its data.

    Attributes:
        spec: The shape, dtype and kind of one step.
        access: What reading one row costs. Set it to "step" or "episode" if rows are decoded:
            a read then asks for each row only once, the loader reads ahead on threads, and
            shuffled reads keep the rows in the decoded cache. See `decoded_with`.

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
    provenance: Provenance | None = None  # Its dataset sets this, for the decoded cache.

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of rows."""

    @abstractmethod
    def blocks(self, rows: Rows) -> Iterator[Block]:
        """Yield blocks that together hold each of `rows` once.

        If the method has a parameter `context`, it is also given the `ReadContext` of the read.

        Args:
            rows: At least one row. They are in range, but may repeat and come in any order.

        Raises:
            DataError: The stored data is damaged. The error should name the file.
        """

    def decoded_with(self, row: int) -> range | None:
        """Return the rows that are decoded together with this one, such as those of its chunk.

        A shuffled read that needs the row asks for them all, and keeps them in the decoded cache.
        Columns whose `access` is "direct" are never asked.

        Returns:
            Consecutive rows that include `row`: by default only that. None keeps the row out of
            the cache, which is right where decoding it is as quick as reading it from there.
        """
        return range(row, row + 1)

    def compact(self) -> tuple[Column, Transform] | None:
        """Return a smaller form of the same rows, for the decoded cache to keep, if there is one.

        Returns:
            A column, such as of a video's own planes, and the transform that turns its steps into
            exactly those of this one.
        """
        return None

    def decoder_version(self) -> str:
        """Return the version of any library whose upgrade could change the decoded values.

        Cached rows are only used under the version that decoded them. The plugin's own version,
        and those of the libraries behind `rollreg.codecs`, count already.
        """
        return ""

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

    def verify_checksums(self, rows: Rows) -> None:  # noqa: B027
        """Verify the checksums of these rows that reading does not. A conversion calls this.

        Raises:
            DataError: One does not match.
        """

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
        wanted, reads = indices(rows, len(self)), StoredReads(ONE_THREAD)
        buffer = Buffer(self.spec, len(wanted))
        if len(wanted):
            reads.add(self, wanted, buffer)
            reads.run()
        return buffer.result()

    def _reader(self) -> tuple[Column | ColumnGroup, str | None]:
        """Return the object whose `blocks` is to be called, and for a group the field's name."""
        return self, None


class ComputedColumn(Column):
    """A column whose values a user's function computes. They are cached only while it exists."""

    def __init__(self) -> None:
        self.provenance = Provenance("a derived field")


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

    def decoded_with(self, field: str, row: int) -> range | None:
        """Return the rows of the field that are decoded together with this one."""
        return range(row, row + 1)

    def decoder_version(self, field: str) -> str:
        """Return the version of any library whose upgrade could change the field's values."""
        return ""

    def files(self, field: str, rows: Rows) -> Iterable[Source]:
        """Return the files that hold these rows of the field."""
        return ()

    def encoded(self, field: str, rows: Rows) -> Sequence[Bytes] | None:
        """Return the rows as the PNG or JPEG files that they are stored as, or None if not so."""
        return None

    def check(self, field: str, rows: Rows, *, deep: bool) -> None:
        """Raise a `DataError` with what is wrong with these rows, short of reading them."""
        require_files(self.files(field, rows))

    def verify_checksums(self, field: str, rows: Rows) -> None:  # noqa: B027
        """Raise a `DataError` if a checksum that reading these rows does not verify is wrong."""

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


class GroupMember(Column):
    """The column for one field of a `ColumnGroup`."""

    def __init__(self, group: ColumnGroup, field: str) -> None:
        self.group, self.field = group, field
        self.spec, self.access = group.specs[field], group.access(field)

    def __len__(self) -> int:
        return len(self.group)

    def blocks(self, rows: Rows) -> Iterator[Block]:
        return (block for _, block in self.group.blocks({self.field: rows}))

    def decoded_with(self, row: int) -> range | None:
        return self.group.decoded_with(self.field, row)

    def decoder_version(self) -> str:
        return self.group.decoder_version(self.field)

    def files(self, rows: Rows) -> Iterable[Source]:
        return self.group.files(self.field, rows)

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        return self.group.encoded(self.field, rows)

    def check(self, rows: Rows, *, deep: bool) -> None:
        self.group.check(self.field, rows, deep=deep)

    def verify_checksums(self, rows: Rows) -> None:
        self.group.verify_checksums(self.field, rows)

    def fingerprint(self, rows: Rows) -> object:
        return self.field, self.group.fingerprint(self.field, rows)

    def _reader(self) -> tuple[Column | ColumnGroup, str | None]:
        return (self.group, self.field) if type(self).blocks is GroupMember.blocks else (self, None)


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
