"""Learning a message's stamp and form from its bytes, at a fraction of the cost of decoding it."""

import struct
from collections import defaultdict, deque
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from rollreg_rosbag.members import Form, dtype_name, joint_names_path
from rollreg_rosbag.messages import HEADER, TIME, MessageType

_CDR_HEADER = 4  # Its second byte says whether the rest is little-endian.
_TEMPLATES_FOR_A_SIZE = 16


def stamp_reader(type: MessageType) -> Callable[[memoryview], int]:
    """Return a function that gives a message's stamp in nanoseconds, or 0 if it has none."""
    attribute, (_, first) = next(iter(type.attributes(type.name)), ("", (None, None)))
    if first != HEADER and not (first == TIME and attribute in ("stamp", "timestamp")):
        return lambda message: 0
    is_cdr = type.serialization == "cdr"
    has_counter = first == HEADER and type.attributes(HEADER)[0][0] == "seq"
    offset = _CDR_HEADER * is_cdr + 4 * has_counter

    def read(message: memoryview) -> int:
        order = ">II" if is_cdr and not message[1] else "<II"
        seconds, nanoseconds = struct.unpack_from(order, message, offset)
        return int(seconds * 10**9 + nanoseconds)

    return read


class FormFinder:
    """Finds the form of each of a topic's messages, and decodes only those that look new.

    Two messages of one size have the same form if they agree in the bytes that hold the lengths
    of lists and strings, and the names of joints.

    Attributes:
        forms: The number of each form that was met.
    """

    def __init__(self, type: MessageType) -> None:
        self.forms: dict[Form, int] = {}
        self._type = type
        self._templates: dict[int, deque[tuple[Any, Any, int]]] = defaultdict(
            lambda: deque(maxlen=_TEMPLATES_FOR_A_SIZE)
        )

    def __call__(self, message: memoryview) -> int:
        """Return the number of a message's form. For a damaged one, this raises any error."""
        data, templates = bytes(message), self._templates[len(message)]
        for structure_of, structure, number in templates:
            if structure_of(data) == structure:
                return number
        form = Form.of(self._type, self._type.decode(message))
        number = self.forms.setdefault(form, len(self.forms))
        structure_of = itemgetter(*_Structure(self._type, data).slices)
        templates.appendleft((structure_of, structure_of(data), number))
        return number


class _Structure:
    """Walks a sound message, and lists in `slices` the bytes that decide its form."""

    def __init__(self, type: MessageType, data: bytes) -> None:
        self._type, self._data, self._is_cdr = type, data, type.serialization == "cdr"
        self._at = _CDR_HEADER * self._is_cdr
        self._length = struct.Struct(">I" if self._is_cdr and not data[1] else "<I")
        self.slices = [slice(self._at)]
        self._walk_message(type.name, ())

    def _walk_message(self, name: str, path: tuple[str, ...]) -> None:
        for attribute, description in self._type.attributes(name):
            if self._is_cdr or not attribute.startswith("structure_needs_"):
                self._walk(description, (*path, attribute))

    def _walk(self, description: Any, path: tuple[str, ...], count: int = 1) -> None:
        kind, detail = description[0].name, description[1]
        if kind in ("ARRAY", "SEQUENCE"):
            self._walk(detail[0], path, detail[1] if kind == "ARRAY" else self._read_length())
        elif kind == "NAME":
            for _ in range(count):
                self._walk_message(detail, path)
        elif detail[0] == "string":
            for _ in range(count):
                text = self._advance(1, self._read_length())
                if path == joint_names_path(self._type):
                    self.slices.append(text)
        elif count:
            self._advance(np.dtype(dtype_name(self._type, detail[0])).itemsize, count)

    def _read_length(self) -> int:
        self.slices.append(place := self._advance(self._length.size, 1))
        return int(self._length.unpack(self._data[place])[0])

    def _advance(self, size: int, count: int) -> slice:
        """Step over `count` values of `size` bytes, which CDR aligns, and return their bytes."""
        start = self._at + (_CDR_HEADER - self._at) % size * self._is_cdr
        self._at = start + size * count
        return slice(start, self._at)
