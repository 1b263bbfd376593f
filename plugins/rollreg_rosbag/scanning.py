"""One pass over a bag, for what its index lacks: the stamp and the form of each message."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

import rollreg as rr
from rollreg.codecs import blaming, cached_file
from rollreg_rosbag.bag import Bag, Topic
from rollreg_rosbag.cameras import Camera
from rollreg_rosbag.members import Form
from rollreg_rosbag.serialized import FormFinder, stamp_reader
from rollreg_rosbag.video import PictureFinder

NO_STEP = -1
"""The form of a message that no step can show, such as video before the first key frame."""

_VERSION = 1
_CACHED_FROM_BYTES = 4 << 20
_READ_AT_ONCE = 4096


class Scan(NamedTuple):
    """What a pass found out about one topic.

    Attributes:
        stamps: Each message's stamp in nanoseconds, or 0.
        form_numbers: Each message's position in `forms`, or `NO_STEP`.
        forms: The forms that its messages have. A camera has none.
        problem: Why one of its messages cannot be decoded, or None.
    """

    stamps: rr.Array
    form_numbers: rr.Array
    forms: list[Form]
    problem: str | None


def scan(bag: Bag, topics: Mapping[str, Topic], cameras: Mapping[str, Camera]) -> dict[str, Scan]:
    """Return the scans of some topics, which have messages. Those of a large bag are cached.

    Raises:
        DataError: A file is damaged.
    """
    if sum(file.version.file.size for file in bag.files) < _CACHED_FROM_BYTES:
        return _scan(bag, topics, cameras)
    inputs = [file.version.stamp for file in bag.files], [(n, t.type) for n, t in topics.items()]
    purpose = f"message stamps v{_VERSION} {hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]}"
    with suppress(rr.OutputError, BadZipFile):  # The cache is full, or its file is damaged.
        first = bag.files[0].version.file
        return _load(cached_file(first, purpose, lambda to: _save(to, _scan(bag, topics, cameras))))
    return _scan(bag, topics, cameras)


class _TopicScanner:
    """Fills in the scan of one topic, a message at a time."""

    def __init__(self, topic: Topic, camera: Camera | None) -> None:
        self._stamps = np.zeros(len(topic.places), np.int64)
        self._form_numbers = np.zeros(len(topic.places), np.int32)
        self._stamp_of, self._forms = stamp_reader(topic.type), FormFinder(topic.type)
        self._problem: str | None = None
        self._form_of: Callable[[memoryview], int] = self._forms
        self.needs_only_heads = camera is not None and camera.codec is None
        if camera and camera.codec:
            is_picture = PictureFinder(camera.codec)
            self._form_of = lambda m: 0 if is_picture(topic.type.decode(m).data) else NO_STEP
        elif camera:
            self._form_of = lambda message: 0

    def add(self, number: int, message: memoryview, source: rr.Source) -> None:
        if self._problem is not None:
            return
        try:
            self._form_numbers[number] = self._form_of(message)
            self._stamps[number] = self._stamp_of(message)
        except Exception:  # rosbags raises errors of any kind.
            problem = f"its message {number} cannot be decoded"
            with (faults := rr.FaultList()).catch(), blaming(source, problem):
                raise
            self._problem = faults[0].message

    def result(self) -> Scan:
        return Scan(self._stamps, self._form_numbers, list(self._forms.forms), self._problem)


def _scan(bag: Bag, topics: Mapping[str, Topic], cameras: Mapping[str, Camera]) -> dict[str, Scan]:
    for file in bag.files:
        file.verify()
    if not topics:
        return {}
    scanners = [_TopicScanner(topic, cameras.get(name)) for name, topic in topics.items()]
    counts = [len(topic.places) for topic in topics.values()]
    places = np.concatenate([topic.places for topic in topics.values()])
    owners = np.repeat(np.arange(len(counts)), counts)
    numbers = np.concatenate([np.arange(count) for count in counts])
    head_only = np.array([scanner.needs_only_heads for scanner in scanners])[owners]
    order = np.lexsort([places[key] for key in ("start", "chunk", "file")])
    for start in range(0, len(order), _READ_AT_ONCE):
        batch = order[start : start + _READ_AT_ONCE]
        batch_owners, batch_numbers = owners[batch].tolist(), numbers[batch].tolist()
        for position, message in bag.read(places[batch], head_only[batch]):
            scanners[batch_owners[position]].add(batch_numbers[position], message, bag.source)
    return {name: scanner.result() for name, scanner in zip(topics, scanners, strict=True)}


def _save(path: Path, scans: dict[str, Scan]) -> None:
    listing = json.dumps([(name, scan.forms, scan.problem) for name, scan in scans.items()])
    arrays = [np.stack([scan.stamps, scan.form_numbers]) for scan in scans.values()]
    with path.open("wb") as file:
        np.savez(file, *arrays, listing=np.frombuffer(listing.encode(), np.uint8))


def _load(path: Path) -> dict[str, Scan]:
    scans = {}
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
        for number, (name, listed, problem) in enumerate(json.loads(stored["listing"].tobytes())):
            forms = [
                Form(tuple(joints), tuple(None if s is None else tuple(s) for s in shapes))
                for joints, shapes in listed
            ]
            stamps, form_numbers = stored[f"arr_{number}"]
            scans[name] = Scan(stamps, form_numbers, forms, problem)
    return scans
