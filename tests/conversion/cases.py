"""A source that every writer can hold, and a way to convert it with each."""

import inspect
import json
from dataclasses import dataclass, field

import numpy as np
import pytest

import rollreg as rr
from tests.helpers import contents

EPISODES, PARTS = 8, 4


def write_episode(folder, number, seed=0):
    rng, steps = np.random.default_rng([number, seed]), 3 + number % 3
    (path := folder / f"{number:07d}.npz").unlink(missing_ok=True)
    np.savez_compressed(
        path,
        action=rng.normal(size=(steps, 7)),
        robot_obs=rng.normal(size=(steps, 15)),
        rgb_static=rng.integers(256, size=(steps, 16, 16, 3), dtype=np.uint8),
        rgb_gripper=rng.integers(256, size=(steps, 8, 8, 3), dtype=np.uint8),
        instruction=np.full(steps, f"task {number % 3}"),
    )
    return path


def write_source(folder, seed=0, count=EPISODES):
    folder.mkdir()
    for number in range(count):
        write_episode(folder, number, seed)
    return folder


@dataclass(frozen=True)
class Target:
    """A format to write, the name of the output, and what the writer needs."""

    format: str
    name: str = "out"
    options: dict = field(default_factory=dict)
    fields: tuple = ()

    def convert(self, source, folder, **settings):
        data = rr.open(source, "npz")
        data = data.select(*(self.fields or data.specs))
        return rr.convert(data, folder / self.name, self.format, **self.options, **settings)

    def command(self, source, folder):
        return [
            *("convert", str(source), str(folder / self.name), "--format=npz", "--to", self.format),
            *(f"-w{key}={json.dumps(value)}" for key, value in self.options.items()),
            *(f"--fields={name}" for name in self.fields),
        ]

    def clean_run(self, source, folder, **settings):
        """All that an undisturbed conversion leaves in its folder."""
        self.convert(source, folder, workers=0, **settings)
        return contents(folder)


# What a writer needs to hold the source above, besides a rate: the arguments of its `Target`.
_NEEDS = {
    "minari": {"options": {"reward": 0, "terminal": False}},
}


def _target(format):
    needs = _NEEDS.get(format.name, {})
    rate = {"fps": 10} if "fps" in inspect.signature(format.writer).parameters else {}
    return Target(format.name, **needs | {"options": rate | needs.get("options", {})})


FOLDER, SINGLE_FILE = Target("npz"), Target("npz", "out.npz", fields=("rgb_static",))
TARGETS = {name: _target(format) for name, format in rr.formats().items() if format.writer}
del TARGETS["rollouts"]  # It holds only token features. The contract covers its resuming.
TARGETS["npz-file"] = SINGLE_FILE
each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))


def interrupt(convert, *arguments, after=1, **settings):
    """Stop a conversion once it has committed so many episodes."""

    def stop(done, total):
        if done >= after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(*arguments, workers=0, progress=stop, **settings)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def finished_parts(folder):
    return len(list(folder.glob(".*.rollreg/parts-*/[0-9]*")))


def identities(folder):
    """Changes if any file is written again, even with the same bytes."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}
