"""Reducing each step's tokens to one vector, for one rollout or for all of a manifest."""

import os
from typing import Any

import rollreg as rr
from rollreg.transforms import Pool
from rollreg_pooling.manifest import ARCHIVE
from rollreg_pooling.reader import MASK, TOKENS


def pooled(rollouts: rr.Dataset, method: str = "mean") -> rr.Dataset:
    """Return a view in which each step's tokens are pooled. Nothing is read yet.

    Args:
        rollouts: A dataset in the `rollouts` format, or any with its fields.
        method: How to reduce a step's real tokens: "mean", "first", "last" or "max".

    Returns:
        A dataset with one float32 field, `features`, of 3 x width values: the pooled base image,
        wrist image and language, side by side.
    """
    pools = {name: Pool(method, MASK if name == "language" else None) for name in TOKENS}
    return rollouts.map(pools).concat_fields(TOKENS, into="features").select("features")


def pool_rollout(
    path: rr.Location, *, method: str = "mean", void_dtype: str | None = None
) -> rr.Array:
    """Pool one episode.

    Args:
        path: A `rollout.npz`, or the folder that holds it.
        method: How to reduce a step's real tokens: "mean", "first", "last" or "max".
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.

    Returns:
        The features, float32 (steps, 3 x width).

    Raises:
        DataError: If the file is missing or damaged, or lacks an array.
    """
    source = rr.locate(path)
    rollout = rr.open(
        source / ARCHIVE if source.is_dir() else source, "rollouts", void_dtype=void_dtype
    )
    return pooled(rollout, method).episodes[0]["features"]


def pool_features(
    root: rr.Location,
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    method: str = "mean",
    void_dtype: str | None = None,
    **options: Any,
) -> rr.Report:
    """Pool every episode of a manifest into one npz, with an array for each `dir`.

    Args:
        root: The folder with `manifest.csv`.
        out: The file to write.
        overwrite: Replace it if it exists.
        method: How to reduce a step's real tokens: "mean", "first", "last" or "max".
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.
        **options: For `rollreg.convert`, such as `on_error` or `executor`.

    Returns:
        The report of the conversion.

    Raises:
        DataError: If the manifest or an episode is damaged. Then `out` does not appear.
        OutputError: If `out` exists with other content, and `overwrite` is not set.
    """
    features = pooled(rr.open(root, "rollouts", void_dtype=void_dtype), method)
    return rr.convert(features, out, "npz", single_file=True, overwrite=overwrite, **options)


def main(root: rr.Location, out: str | os.PathLike[str]) -> None:
    """Do what the pooling script did: pool every episode, and print how many were written.

    As with the script, a file that is already at `out` is replaced, though only once the new one is
    whole. `pool_features` has the options, and lists the errors.

    Args:
        root: The folder with `manifest.csv`.
        out: The npz file to write.
    """
    report = pool_features(root, out, overwrite=True)
    print(f"wrote {report.written + report.resumed} episodes to {os.fspath(out)}")
