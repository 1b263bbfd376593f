"""The `pong` format: one long stream, with an npy file for each field."""

import rollreg as rr
from rollreg.columns import NpyColumn
from rollreg.transforms import Reshape

_ROLES = {"frames": "camera", "actions": "action:target", "rewards": "reward"}


def is_pong(source: rr.Source) -> bool:
    """Return whether a folder has a `frames.npy`."""
    return (source / "frames.npy").is_file()


def open_pong(source: rr.Source) -> rr.Dataset:
    """Open the stream as one episode of `frames`, `actions` and, if they are there, `rewards`."""
    names = ["frames", "actions"] + ["rewards"] * (source / "rewards.npy").exists()
    columns: dict[str, rr.Column] = {}
    faults = rr.FaultList()
    for name in names:
        with faults.catch(field=name):
            file = source / f"{name}.npy"
            column = NpyColumn(file, "image" if name == "frames" else "array")
            _validate(name, column, len(columns.get("frames", column)), file)
            columns[name] = column
    faults.raise_if_any()
    scalars = {name: Reshape(()) for name, column in columns.items() if column.spec.shape == (1,)}
    others = [file.name for file in source.glob("*.npy") if file.stem not in columns]
    unread = dict.fromkeys(others, "the pong format has only frames, actions and rewards")
    stream = rr.Dataset(columns, has_terminals=False, unread=unread).map(scalars)
    return stream.with_roles({name: _ROLES[name] for name in columns})


def _validate(name: str, column: rr.Column, frames: int, file: rr.Source) -> None:
    """Refuse frames that are not images, and any other field without one number for each frame."""
    spec = column.spec
    found = f"found {spec.dtype} {(len(column), *spec.shape)}"
    if name == "frames":
        if spec.dtype != "uint8" or len(spec.shape) != 3:
            raise rr.DataError(f"expected uint8 (N, H, W, C), {found}", file)
    elif spec.shape not in ((), (1,)) or len(column) != frames or spec.kind == "text":
        raise rr.DataError(f"expected a number for each of {frames} frames, {found}", file)
