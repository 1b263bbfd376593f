"""A small format that can be appended to: an npz for each episode, and a sidecar."""

import json

import numpy as np

import rollreg as rr

INDEX = "growable.json"


def open_growable(source):
    sidecar = rr.Sidecar.load(source / INDEX, "growable")
    with_files = [np.load(file.open("rb")) for file in source.glob("steps/*.npz")]
    columns = {
        name: rr.columns.ArrayColumn(np.concatenate([arrays[name] for arrays in with_files]))
        for name in sidecar.specs
    }
    return sidecar.dataset(columns)


class GrowableWriter(rr.Writer):
    def __init__(self, noise=0):
        self.noise, self.earlier = noise, []

    def plan(self, splits, dest):
        return rr.Plan(lossy=["image"] if self.noise else [])

    def plan_append(self, splits, dest, existing):
        self.earlier = json.loads((dest / INDEX).read_text())["episodes"]
        return self.plan(splits, dest)

    def write_part(self, part):
        for position, episode in zip(part.positions, part.dataset.episodes, strict=True):
            arrays = episode.read()
            arrays["image"] ^= self.noise
            np.savez(part.folder / f"{position}.npz", **arrays)

    def assemble(self, parts, scratch):
        files = [part.folder / f"{position}.npz" for part in parts for position in part.positions]
        described = rr.Sidecar.describe(rr.concat([part.dataset for part in parts]))
        described["episodes"] = self.earlier + described["episodes"]
        layout = {f"steps/{n}.npz": file for n, file in enumerate(files, len(self.earlier))}
        return layout | {INDEX: rr.Sidecar.save(scratch / INDEX, "growable", 1, described)}


GROWABLE = rr.Format(
    "growable",
    "For tests",
    1,
    sniff=lambda source: (source / INDEX).exists(),
    open=open_growable,
    writer=GrowableWriter,
)
