"""A dataset as a list of dicts, on which every view is a plain loop."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Episode:
    """`stored` names each step's place in storage, and `fields` has its steps."""

    id: str
    stored: list
    fields: dict

    def __len__(self):
        return len(self.stored)

    def having(self, fields):
        return replace(self, fields=fields)

    def cut(self, start, stop):
        fields = {name: steps[start:stop] for name, steps in self.fields.items()}
        return Episode(self.id, self.stored[start:stop], fields)

    def keeping(self, steps):
        fields = {name: values[steps] for name, values in self.fields.items()}
        return Episode(self.id, [self.stored[step] for step in steps], fields)


def episode(number, length):
    """No two steps are alike, and none is zero, so that padding and strays show."""
    rng = np.random.default_rng(number)
    serial = 100 * number + 1 + np.arange(length)
    fields = {
        "serial": serial.astype("i4"),
        "state": rng.normal(3, 1, (length, 2)).astype("f4"),
        "image": rng.integers(1, 256, (length, 2, 4, 3), "u1"),
        "tokens": rng.normal(size=(length, 1 + number % 3, 2)).astype("f2"),
        "mask": rng.random((length, 1 + number % 3)) < 0.7,
        "text": np.array([f"step {n}" for n in serial], object),
    }
    return Episode(f"e{number}", serial.tolist(), fields)


def samples(episodes, requests=None, stride=1, pad="drop", overhang=None):
    """Every sample. `requests` has (field, one or more offsets) for each windowed name."""
    requests, found = requests or {}, []
    offsets = [offset for _, own in requests.values() for offset in np.ravel(own)]
    before, after = (0, 0) if pad == "drop" else overhang or (np.inf, np.inf)
    for one in episodes:
        steps = range(len(one))
        anchors = [t for t in steps if all(-before <= t + o < len(one) + after for o in offsets)]
        for t in anchors[::stride]:
            sample = {name: values[t, ...] for name, values in one.fields.items()}
            for name, (field, own) in requests.items():
                chosen, axis = t + np.ravel(own), slice(None) if np.ndim(own) else 0
                sample[name] = _window(one.fields[field], chosen, pad)[axis, ...]
                if pad != "drop":
                    sample[f"{name}_valid"] = np.isin(chosen, steps)[axis, ...]
            found.append(sample)
    return found


def _window(values, steps, pad):
    window = np.full(
        (len(steps), *values.shape[1:]), "" if values.dtype == "O" else 0, values.dtype
    )
    for place, step in enumerate(steps):
        if 0 <= step < len(values) or pad == "edge":
            window[place] = values[min(max(step, 0), len(values) - 1)]
    return window


def stacked(chosen):
    return {name: np.stack([sample[name] for sample in chosen]) for name in chosen[0]}
