"""Trees of arrays as labs save them, in each kind of file."""

import pickle

import h5py
import numpy as np
import zarr

KINDS = ["npz", "hdf5", "zarr", "pickle"]


def steps(episode, length):
    """Return an episode whose values say which step they belong to."""
    numbers = 1000.0 * episode + np.arange(length)
    return {
        "obs": numbers[:, None] + np.array([0, 0.25, 0.5]),
        "action": -numbers[:, None] - np.array([1, 1.5]),
        "reward": numbers + 1,
    }


def end_to_end(episodes):
    return {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}


def last_only(length, value=True):
    return (np.arange(length) == length - 1) & value


def save(kind, stem, arrays):
    """Save arrays by their paths, with the library that a lab would use, and return the file."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    path = stem.with_name(f"{stem.name}.{ {'hdf5': 'h5', 'pickle': 'pkl'}.get(kind, kind) }")
    arrays = {name: np.asarray(values) for name, values in arrays.items()}
    if kind == "npz":
        np.savez_compressed(path, **arrays)
    elif kind == "pickle":
        path.write_bytes(pickle.dumps(arrays))
    elif kind == "hdf5":
        with h5py.File(path, "w") as root:
            for name, values in arrays.items():
                root[name] = values.astype(object) if values.dtype.kind == "U" else values
    else:
        is_zarr_3 = not zarr.__version__.startswith("2.")
        root = zarr.open_group(path, mode="w", **{"zarr_format": 2} if is_zarr_3 else {})
        for name, values in arrays.items():
            if is_zarr_3:
                root.create_array(name, data=values, config={"write_empty_chunks": True})
            else:
                root.array(name, values)
    return path
