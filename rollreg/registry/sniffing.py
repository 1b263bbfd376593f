"""Telling a source's format from its files."""

from collections.abc import Mapping
from itertools import islice

from rollreg.errors import FormatError
from rollreg.format import Format
from rollreg.sources.locating import locate
from rollreg.sources.source import Source
from rollreg.support.names import abridged

_NEIGHBOURS_TRIED = 20


def _fitting(
    source: Source, formats: Mapping[str, Format], errors: dict[str, Exception]
) -> list[str]:
    fits = []
    for name, format in formats.items():
        try:
            if format.sniff and format.open and format.sniff(source):
                fits.append(name)
        except Exception as error:  # One plugin's fault must not hide the other formats.
            errors[name] = error
    return [name for name in fits if not formats[name].generic] or fits


def _layers(source: Source) -> list[Source]:
    """The source and, if it is a zip, the single folders or file that its content is wrapped in."""
    layers = [source]
    if source.suffix.lower() == ".zip":
        while len(children := list(islice(layers[-1].iterdir(), 2))) == 1:
            layers.append(locate(children[0]))
    return layers


def unwrap(source: Source, format: Format) -> Source:
    """Where a named format's files start: at the source, or within a zip's wrapping folder."""
    layers = _layers(source)
    if len(layers) == 1:
        return source
    fitting = (layer for layer in layers if _fitting(layer, {format.name: format}, {}))
    return next(fitting, layers[1] if layers[1].is_dir() else source)


def sniff(source: Source, formats: Mapping[str, Format]) -> tuple[Source, str]:
    """Where the data starts, and the name of the one format that fits it."""
    errors: dict[str, Exception] = {}
    for layer in _layers(source):
        names = _fitting(layer, formats, errors)
        if len(names) == 1:
            return layer, names[0]
        if names:
            raise FormatError(
                f"{source} fits several formats: {', '.join(names)}. "
                "Choose one with format=, or --format on the command line"
            )
    tried = [
        f"  {name}: {format.layout or format.summary}"
        + (f" (failed: {errors[name]})" if name in errors else "")
        for name, format in formats.items()
        if format.sniff and format.open
    ]
    heading = f"no format fits {source}.{_hint(source, formats)} These were tried:"
    raise FormatError("\n".join([heading, *tried]))


def _hint(source: Source, formats: Mapping[str, Format]) -> str:
    """Point to data one level down or up, which is the commonest slip."""
    if source.is_remote:
        return ""
    neighbours = [*sorted(islice(source.iterdir(), _NEIGHBOURS_TRIED)), source.parent]
    found = [f"{n} ({names[0]})" for n in neighbours if (names := _fitting(n, formats, {}))]
    return f" Did you mean {abridged(found, 3)}?" if found else ""
