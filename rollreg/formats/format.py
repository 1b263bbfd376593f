"""What a plugin hands to the registry."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from rollreg.dataset.dataset import Dataset
from rollreg.errors import Fault, UsageError
from rollreg.formats.writer import Writer
from rollreg.sources.locating import Location
from rollreg.sources.source import Source
from rollreg.transforms.base import Transform

API_VERSION = 1
NAME = re.compile(r"\w[\w.+-]*")


def _require_name(name: object) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise UsageError(f"a name has only letters, digits and _.+-, not {name!r}")


@dataclass(frozen=True)
class Format:
    """Describe a way of storing episodes, for `rollreg.register` or the hook `rollreg_formats`.

    Only the first three attributes are required. The format's options are the keyword parameters
    of `open` and `writer`.

    Attributes:
        name: What users call it.
        summary: One line about it.
        api: The version of the plugin interface that it was written for: 1.
        sniff: `sniff(source)` says quickly whether a file or folder is in this format.
        open: `open(source, **options)` returns the dataset.
        writer: `writer(**options)` returns a `Writer`.
        sample: `sample(folder)` writes a small example into an empty folder. It returns the path
            to open, if that is not the folder.
        splits: `splits(source)` lists the source's splits. If there are any, `open` gets one as
            `split=`. It is passed those options that it has parameters for.
        check: `check(source, **options)` lists the faults that reading would not meet, such as
            stray files. It too is passed what it has parameters for, which may include `deep`.
        layout: What `sniff` looks for, in words, for `rollreg info` and for errors.
        priority: Of the formats that fit a source, the one with the highest is chosen, and lower
            ones are not asked. A format that fits many kinds of files has a negative one.
        generic: True is short for `priority=-1`.
    """

    name: str
    summary: str
    api: int
    _: KW_ONLY
    sniff: Callable[[Source], bool] | None = None
    open: Callable[..., Dataset] | None = None
    writer: Callable[..., Writer] | None = None
    sample: Callable[[Path], Path | None] | None = None
    splits: Callable[..., Sequence[str]] | None = None
    check: Callable[..., Iterable[Fault]] | None = None
    layout: str = ""
    priority: int = 0
    generic: bool = False

    def __post_init__(self) -> None:
        _require_name(self.name)
        if not isinstance(self.priority, int):
            raise UsageError(f"the priority of the format {self.name!r} must be a whole number")
        if self.generic and not self.priority:
            object.__setattr__(self, "priority", -1)
        for role in ("sniff", "open", "writer", "sample", "splits", "check"):
            if (function := getattr(self, role)) is not None and not callable(function):
                raise UsageError(f"{role} of the format {self.name!r} must be a function")


@dataclass(frozen=True)
class NamedTransform:
    """Give a transform a name, which `rollreg.transform` and `convert --map` look up.

    Pass it to `rollreg.register`, or return it from the hook `rollreg_transforms`.

    Attributes:
        name: What users call it, by custom in lower case with hyphens.
        make: `make(**options)` returns the `Transform`. A class will do. Its keyword parameters
            are the options that users can give.
        summary: One line about it, for `rollreg transforms`.
    """

    name: str
    make: Callable[..., Transform]
    summary: str

    def __post_init__(self) -> None:
        _require_name(self.name)
        if not callable(self.make):
            raise UsageError(f"make of the transform {self.name!r} must be a class or a function")


@dataclass(frozen=True)
class NamedDataset:
    """Give a source a name, with its format and options, for the hook `rollreg_datasets`.

    Attributes:
        name: What `rollreg.open` takes.
        source: A path or URL.
        format: The format's name, or None to tell it from the files.
        options: The reader's options. Those given when opening override them.
        origin: Who defined it. The registry fills this in.
    """

    name: str
    source: Location
    format: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    origin: str = ""

    def __post_init__(self) -> None:
        _require_name(self.name)
        if not isinstance(self.source, str | os.PathLike) or not isinstance(self.options, Mapping):
            raise UsageError(f"{self.name!r} needs a path or a URL, and its options as a dict")
