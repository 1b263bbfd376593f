"""Detecting a source's format from its files."""

import errno
import math
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

from rollreg.errors import DataError, FormatError, MachineError, MissingExtraError
from rollreg.formats.format import Format
from rollreg.sources.blame import blaming, machine_failure
from rollreg.sources.lfs import LfsPointerError
from rollreg.sources.locating import locate
from rollreg.sources.source import Source, thorough
from rollreg.support.names import abridged

_NEIGHBOURS_TRIED = 50
_Errors = dict[str, BaseException]


def _fitting(
    source: Source, formats: Mapping[str, Format], errors: _Errors, *, complete: bool = False
) -> list[str]:
    """Return the fitting formats of the highest priority. Failed sniffs go into `errors`.

    A quick look sees only the first entries of a large folder. With `complete`, one that finds
    nothing is followed by a look at all of them.
    """
    looks = [source, thorough(source)] if complete else [source]
    for priority in sorted({format.priority for format in formats.values()}, reverse=True):
        peers = [name for name, format in formats.items() if format.priority == priority]
        for look in looks:
            if fits := [name for name in peers if _fits(look, name, formats[name], errors)]:
                return fits
    return []


def _fits(source: Source, name: str, format: Format, errors: _Errors) -> bool:
    try:
        return bool(format.sniff and format.open and format.sniff(source))
    except (Exception, SystemExit) as error:
        # Without an answer from this format, a wrong one might be chosen. But a folder that is
        # closed to the user, such as lost+found, may lie in a sound dataset.
        if machine_failure(error) and not _is_permission_error(error):
            with blaming(source, f"cannot be read as {name}"):
                raise
        errors[name] = error  # One plugin's fault must not hide the others.
        return False


def _is_permission_error(error: BaseException) -> bool:
    """Return whether an error comes from a local file or folder that the user may not read."""
    return getattr(machine_failure(error), "errno", None) in (errno.EACCES, errno.EPERM)


def _layers(source: Source) -> list[Source]:
    """Return the source and, if it is a zip, each lone folder or file that wraps its content."""
    layers = [source]
    if source.suffix.lower() == ".zip":
        while len(children := list(islice(layers[-1].iterdir(), 2))) == 1:
            layers.append(locate(children[0]))
    return layers


def unwrap(source: Source, format: Format) -> Source:
    """Return where a format's files start: at the source, or within a zip's wrapping folder."""
    layers = _layers(source)
    if len(layers) == 1:
        return source
    formats = {format.name: format}
    fitting = (layer for layer in layers if _fitting(layer, formats, {}, complete=True))
    return next(fitting, layers[1] if layers[1].is_dir() else source)


def sniff(source: Source, formats: Mapping[str, Format]) -> tuple[Source, str]:
    """Return where the data starts, and the name of the one format that fits it."""
    errors: _Errors = {}
    layers = _layers(source)
    for layer in layers:
        names = _fitting(layer, formats, errors, complete=True)
        if len(names) == 1:
            return layer, names[0]
        if names:
            raise FormatError(
                f"{source} fits several formats: {', '.join(names)}. Choose one with format=, or "
                f"--format on the command line.{_nearby(layer, formats)}"
            )
    for name, error in errors.items():
        if _is_permission_error(error) or isinstance(error, LfsPointerError):
            with blaming(source, f"cannot be read as {name}"):
                raise error
    if layers[-1].is_file():
        layers[-1].reader().close()  # Raises if the file is a Git LFS pointer.
    if lacking := [name for name in errors if isinstance(errors[name], MissingExtraError)]:
        raise MissingExtraError(f"{source} may be {' or '.join(lacking)}, but {errors[lacking[0]]}")
    tried = [
        f"  {name}: {format.layout or format.summary}"
        + (f" (failed: {type(errors[name]).__name__}: {errors[name]})" if name in errors else "")
        for name, format in formats.items()
        if format.sniff and format.open
    ]
    hint = _nearby(layers[-1], formats) or _content(layers[-1])
    heading = f"no format fits {source}.{hint} These were tried:"
    advice = "Name one with format= or --format to see what it lacks, or see `rollreg new-plugin`."
    raise FormatError("\n".join([heading, *tried, advice]))


def misplaced(source: Source, format: Format) -> str:
    """Return a sentence that points to the data, if the format was named for a folder near it."""
    formats = {format.name: format}
    return "" if source.is_remote or _fitting_names(source, formats) else _nearby(source, formats)


def _fitting_names(source: Source, formats: Mapping[str, Format]) -> list[str]:
    """Return the formats that fit, for a hint. A place that cannot be read has none to give."""
    with suppress(MachineError):
        return _fitting(source, formats, {})
    return []


def _nearby(source: Source, formats: Mapping[str, Format]) -> str:
    """Return a sentence that points to data one level down or up, which is a common mistake."""
    if source.is_remote:  # Each look would be a request.
        return ""
    found: list[tuple[Source, str]] = []
    with suppress(DataError, MachineError):  # A folder that cannot be listed has no hint to give.
        below = sorted(islice(source.iterdir(), _NEIGHBOURS_TRIED))
        found = [(place, names[0]) for place in below if (names := _fitting_names(place, formats))]
    best = max((formats[name].priority for _, name in found), default=-math.inf)
    for name in _fitting_names(source.parent, formats):
        if formats[name].priority > best and _includes(formats[name], source):
            found = [(source.parent, name)]
            break
    hints = [f"{place} ({name})" for place, name in found]
    return f" Did you mean {abridged(hints, 3)}?" if hints else ""


def _includes(format: Format, source: Source) -> bool:
    """Return whether the source is a part of the dataset above it, and not only its neighbour."""
    with suppress(Exception):
        splits = format.splits(source.parent) if format.splits else []
        in_folders = bool(splits) and (source.parent / splits[0]).is_dir()
        return source.is_file() or not in_folders or source.name in splits
    return False


def _content(source: Source) -> str:
    """Return a sentence that lists the first few things in a folder."""
    if not source.is_dir():
        return ""
    names = sorted(child.name for child in islice(source.iterdir(), 7))
    return f" It holds {', '.join(names[:6] + ['and more'] * len(names[6:])) or 'nothing'}."
