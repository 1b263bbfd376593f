"""Reducing each step's tokens to one vector, for one rollout or for all of a manifest."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rollreg as rr
from rollreg.transforms import Pool
from rollreg_pooling.manifest import ARCHIVE, MixedColumnError
from rollreg_pooling.reader import FORMAT, is_rollouts
from rollreg_pooling.tokens import mask_of, token_fields


def pooled(
    rollouts: rr.Dataset, method: str = "mean", *, tokens: Sequence[str] | None = None
) -> rr.Dataset:
    """Return a view in which each step's tokens are pooled. Nothing is read yet.

    Args:
        rollouts: Any dataset of token features, which are floats (tokens, width) for each step.
            A field `<name>_mask` marks the real tokens of the field `<name>`.
        method: How to reduce a step's real tokens: "mean", "first", "last" or "max".
        tokens: The fields to pool, in order. By default, each camera and then `language`.

    Returns:
        A dataset with one float32 field, `features`, which has the pooled fields side by side.

    Raises:
        UsageError: `tokens` is not given, and no field is token features, or fields of different
            widths may be.
    """
    names = [tokens] if isinstance(tokens, str) else list(tokens or token_fields(rollouts))
    masks = {name: mask_of(rollouts, name) for name in names}
    chosen = rollouts.select(*dict.fromkeys([*names, *filter(None, masks.values())]))
    pools = {name: Pool(method, mask) for name, mask in masks.items()}
    return chosen.map(pools).concat_fields(names, into="features").select("features")


def open_for_pooling(root: rr.Location, format: str | None = None, **options: Any) -> rr.Dataset:
    """Open rollouts in any format. A spoiled column of a manifest does not stop pooling."""
    lenient = {"mixed_columns": "drop"} | options
    if format is None and not is_rollouts(rr.locate(root)):
        try:
            return rr.open(root, **options)
        except rr.FormatError:
            pass  # Opening it as `rollouts` says which file is missing.
        except MixedColumnError:
            pass  # It is a zip or a name in a catalogue, with a manifest after all.
    return rr.open(root, format or FORMAT, **(lenient if format in (None, FORMAT) else options))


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
        source / ARCHIVE if source.is_dir() else source, FORMAT, void_dtype=void_dtype
    )
    return pooled(rollout, method).episodes[0]["features"]


def pool_features(
    root: rr.Location,
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    method: str = "mean",
    void_dtype: str | None = None,
    tokens: Sequence[str] | None = None,
    **options: Any,
) -> rr.Report:
    """Pool every episode into one npz, with an array for each, named by its `dir` or id.

    Args:
        root: The folder with `manifest.csv`, or any other dataset of token features.
        out: The file to write.
        overwrite: Replace it if it exists.
        method: How to reduce a step's real tokens: "mean", "first", "last" or "max".
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.
        tokens: The fields to pool, as for `pooled`.
        **options: For `rollreg.convert`, such as `on_error` or `executor`.

    Returns:
        The report of the conversion.

    Raises:
        DataError: If the manifest or an episode is damaged. Then `out` does not appear.
        OutputError: If `out` exists with other content, and `overwrite` is not set.
    """
    rollouts = open_for_pooling(root, **({"void_dtype": void_dtype} if void_dtype else {}))
    features = pooled(rollouts, method, tokens=tokens)
    return rr.convert(features, out, "npz", single_file=True, overwrite=overwrite, **options)


def main(root: rr.Location, out: str | os.PathLike[str]) -> None:
    """Do what the pooling script did: pool every episode, and print how many were written.

    As with the script, an npz that is already at `out` is replaced, though only once the new one is
    whole. `pool_features` has the options, and lists the errors.

    Args:
        root: The folder with `manifest.csv`.
        out: The npz file to write.

    Raises:
        OutputError: If `out` exists, and is not an npz file.
    """
    if os.path.lexists(out) and not _is_npz(Path(out)):
        raise rr.OutputError(f"{os.fspath(out)} exists and is not an npz file: choose another name")
    report = pool_features(root, out, overwrite=True)
    print(f"wrote {report.written + report.resumed} episodes to {os.fspath(out)}")


def _is_npz(path: Path) -> bool:
    """Return whether a file is a zip of arrays only, or one that a killed script left cut short."""
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            return path.suffix == ".npz" and file.read(2) in (b"", b"PK")
