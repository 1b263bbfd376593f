"""What rollreg raises, warns of and reports."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

# What the system says of a path or an offset that damaged data gave. Its other codes are about
# the machine.
_DATA_ERRNOS = {
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EINVAL, errno.EOVERFLOW),
}
# FFmpeg also uses these for streams that it cannot make sense of.
_FFMPEG_DATA_ERRNOS = {errno.EPERM, errno.EIO, errno.ENOSYS, errno.ERANGE, errno.EDOM}
MISSING_STATUSES = (404, 410)


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with stored data, and where it is.

    `rollreg.check` returns these, and a `DataError` holds them. `str(fault)` is one line for a
    person to read.

    Attributes:
        file: The path or URL of the file, if it is known.
        episode: The id of the episode, if the fault belongs to one.
        field: The name of the field, if the fault belongs to one.
        message: What is wrong.
    """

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
    """The base of every error that rollreg raises on purpose. Catch it to catch them all."""


class DataError(RollregError):
    """Stored data is missing, damaged or not what its format requires.

    It is the only error for which `on_error="skip"` leaves an episode out. So a plugin raises it
    for what a file holds, and never for a failure of the machine or the network.

    Args:
        message: What is wrong, without the file's name.
        file: The file, as a `Source`, a path or text. The message starts with it.
        episode: The id of the episode that is affected.
        field: The name of the field that is affected.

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
        """Return one error that reports all these faults, and shows the first."""
        error = cls(first.message)
        error.faults = [first, *others]
        return error

    @property
    def file(self) -> str | None:
        """The path or URL that the first fault names, or None if it names none."""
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
    """A file or folder does not exist, or the server says so (HTTP status 404 or 410)."""


class ChangedFileError(DataError):
    """A file was rewritten or replaced after it was opened. Open the dataset again."""


class MachineError(RollregError, OSError):
    """The machine failed to read a file that may be sound, so no episode is skipped for it.

    The causes are too many open files, too little memory, a lack of permission and I/O errors.
    `errno` has the system's code.
    """

    @classmethod
    def of(cls, file: object, failure: BaseException) -> MachineError:
        """Return the error for a failure that came up while `file` was being read."""
        code = getattr(failure, "errno", None)
        cause = getattr(failure, "strerror", None) or f"{type(failure).__name__}: {failure}"
        advice = ". Raise the limit with `ulimit -n`" if code == errno.EMFILE else ""
        return cls(code, f"{file}: cannot be read: {cause}{advice}")

    def __str__(self) -> str:
        return str(self.args[-1])


class PluginError(RollregError):
    """A plugin's code has a bug. The message shows its traceback."""


class FetchError(RollregError):
    """A server cannot be reached, refuses, or breaks off.

    It is not a `DataError`, since the data may be sound: no episode is skipped for it.
    """


class FormatError(RollregError):
    """No format fits a source, several do, or the one that was named does not work."""


class OutputError(RollregError):
    """Output cannot be written as asked. What was there before is untouched."""


class UsageError(RollregError, ValueError):
    """An argument or option is wrong, whatever the data holds."""


class UnknownNameError(UsageError, KeyError):
    """No field, format, split or option has this name."""

    __str__ = Exception.__str__  # KeyError would put the whole message in quotes.


class WrongTypeError(UsageError, TypeError):
    """An argument is of a kind that the call does not take."""


class OutOfRangeError(UsageError, IndexError):
    """A number points beyond the samples, episodes or rows that there are."""


class MissingExtraError(RollregError, ImportError):
    """An optional dependency is not installed. The message gives the command that installs it."""


class RollregWarning(UserWarning):
    """The category of rollreg's warnings: something is allowed, but is probably not wanted."""


class FaultList(list[Fault]):
    """A list that collects faults, so that the first does not hide the others.

    >>> faults = FaultList()
    >>> for name in ("a", "b"):
    ...     with faults.catch(episode=name):
    ...         raise DataError("is empty", f"{name}.npz")
    >>> print(faults[1])
    b.npz: is empty (episode 'b')
    """

    @contextmanager
    def catch(self, *, episode: str | None = None, field: str | None = None) -> Iterator[None]:
        """Record a `DataError` from the `with` block, which then ends, instead of raising it.

        Other errors pass, and so does a failure of the machine that was dressed as a `DataError`.

        Args:
            episode: The id to give to the faults that name no episode.
            field: The name to give to the faults that name no field.
        """
        try:
            yield
        except DataError as error:
            if failure := machine_failure(error):
                raise MachineError.of(error.file or "the data", failure) from error
            error.locate(episode=episode, field=field)
            self.extend(error.faults)

    def raise_if_any(self) -> None:
        """Raise one `DataError` that holds every recorded fault, unless there is none."""
        if self:
            raise DataError.of(*self)


def add_note(error: BaseException, note: str) -> None:
    """Attach a note, as `error.add_note` does from Python 3.11. The command line prints notes."""
    vars(error).setdefault("__notes__", []).append(note)


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error, then the one that it was raised from or while handling, and so on."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)


def http_status(error: BaseException) -> int | None:
    """Return the HTTP status that an error carries, whichever client raised it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        places = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    elif type(error).__module__.startswith("gcsfs"):
        places = [getattr(error, "code", None)]
    else:  # requests and httpx, then aiohttp and urllib
        places = [getattr(response, "status_code", None), getattr(error, "status", None)]
    return next((code for code in places if isinstance(code, int) and 300 <= code < 600), None)


def machine_failure(error: BaseException) -> BaseException | None:
    """Return the failure of the machine or the network behind an error, or None if there is none.

    Libraries wrap such failures in errors of their own, so the error's causes count too.
    """
    for cause in causes(error):
        if isinstance(cause, MissingFileError) or http_status(cause) in MISSING_STATUSES:
            return None
        if http_status(cause) or _is_machine_failure(cause):
            return cause
    return None


def _is_machine_failure(error: BaseException) -> bool:
    if isinstance(error, FetchError | MachineError | OutputError | MemoryError):
        return True
    if not isinstance(error, OSError):
        return isinstance(error, RuntimeError) and "can't start new thread" in str(error)
    if error.errno is None:  # Parsers raise a bare OSError for bad content.
        return isinstance(error, TimeoutError | ConnectionError | PermissionError)
    if type(error).__module__ == "av.error" and error.errno in _FFMPEG_DATA_ERRNOS:
        return False
    return error.errno not in _DATA_ERRNOS
