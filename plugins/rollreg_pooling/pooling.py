"""The pooling job."""

import os
from typing import Any

import rollreg as rr
from rollreg.transforms import Pool
from rollreg_pooling.manifest import ARCHIVE
from rollreg_pooling.reader import MASK, TOKENS


def pooled(rollouts: rr.Dataset, method: str = "mean") -> rr.Dataset:
    """A view with one float32 field, `features`: base, wrist and language, each pooled."""
    pools = {name: Pool(method, MASK if name == "language" else None) for name in TOKENS}
    return rollouts.map(pools).concat_fields(TOKENS, into="features").select("features")


def pool_rollout(
    path: rr.Location, *, method: str = "mean", void_dtype: str | None = None
) -> rr.Array:
    """Pool one `rollout.npz`, or the one in a folder, to float32 (steps, 3 x width)."""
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
        method: "mean", "first", "last" or "max".
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.
        **options: For `rollreg.convert`, such as `on_error` or `executor`.
    """
    features = pooled(rr.open(root, "rollouts", void_dtype=void_dtype), method)
    return rr.convert(features, out, "npz", single_file=True, overwrite=overwrite, **options)
