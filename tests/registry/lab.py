"""A third party's format, whose one episode says which format opened it, and how."""

import numpy as np

import rollreg as rr


def lab(name="lab", mark=0, **changes):
    def open_lab(source, *, scale=1):
        return rr.from_episodes([{"x": np.arange(3) * scale}], meta={"mark": mark})

    fields = {"summary": "Our logs", "api": 1, "layout": "lab.txt", "open": open_lab}
    return rr.Format(name, **fields | {"sniff": is_lab} | changes)


def is_lab(source):
    return (source / "lab.txt").exists()


def write_lab(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "lab.txt").touch()
    return folder
