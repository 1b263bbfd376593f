"""What rollreg raises, warns of and reports."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with stored data, and where it is."""

    file: str | None
    episode: str | None
    field: str | None
    message: str

    def __str__(self) -> str:
        named = (("episode", self.episode), ("field", self.field))
        place = ", ".join(f"{label} {value!r}" for label, value in named if value is not None)
        text = f"{self.file}: {self.message}" if self.file else self.message
        return f"{text} ({place})" if place else text


class RollregError(Exception):
    """The base of every error that rollreg raises on purpose."""


class DataError(RollregError):
    """Stored data is missing, damaged or not what its format requires.

    Attributes:
        faults: All that was found wrong. The message shows the first.
    """

    def __init__(
        self,
        message: str,
        file: object = None,
        *,
        episode: str | None = None,
        field: str | None = None,
    ) -> None:
        super().__init__(message)
        self.faults = [Fault(None if file is None else str(file), episode, field, message)]

    @classmethod
    def of(cls, first: Fault, *others: Fault) -> DataError:
        """Make the error that reports these faults."""
        error = cls(first.message)
        error.faults = [first, *others]
        return error

    @property
    def file(self) -> str | None:
        """The file of the first fault."""
        return self.faults[0].file

    def locate(self, *, episode: str | None = None, field: str | None = None) -> None:
        """Fill in the episode and field of the faults that do not name them yet."""
        self.faults = [
            replace(fault, episode=fault.episode or episode, field=fault.field or field)
            for fault in self.faults
        ]

    def __str__(self) -> str:
        more = len(self.faults) - 1
        return str(self.faults[0]) + (f"; `rollreg check` lists {more} more" if more else "")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).of, tuple(self.faults)


class MissingFileError(DataError, FileNotFoundError):
    """A file or folder does not exist."""


class FetchError(RollregError):
    """A server cannot be reached, refuses, or breaks off.

    It is not a `DataError`, since the data may be sound: no episode is skipped for it.
    """


class FormatError(RollregError):
    """No single working format fits a source or a name."""


class OutputError(RollregError):
    """Output cannot be written as asked. What was there before is untouched."""


class UsageError(RollregError, ValueError):
    """An argument or option is wrong, whatever the data holds."""


class UnknownNameError(UsageError, KeyError):
    """No field, format, split or option has this name."""

    __str__ = Exception.__str__  # KeyError would put the whole message in quotes.


class MissingExtraError(RollregError, ImportError):
    """An optional dependency is not installed."""


class RollregWarning(UserWarning):
    """Something that is allowed, but probably not what was wanted."""


class FaultList(list[Fault]):
    """Collects the faults of several steps, so that the first does not hide the others."""

    @contextmanager
    def catch(self, *, episode: str | None = None, field: str | None = None) -> Iterator[None]:
        """Record a `DataError` from the block instead of raising it."""
        try:
            yield
        except DataError as error:
            error.locate(episode=episode, field=field)
            self.extend(error.faults)

    def raise_if_any(self) -> None:
        """Raise one `DataError` that holds every recorded fault."""
        if self:
            raise DataError.of(*self)
