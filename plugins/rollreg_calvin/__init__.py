"""The CALVIN benchmark's frames, and the TFRecords that are made of them."""

import os
from typing import Any

import rollreg as rr
from rollreg_calvin import frames, records, sample, writer
from rollreg_calvin.writer import serialize_example

__all__ = ["serialize_example", "write_tfrecords"]


def write_tfrecords(
    root_dir: rr.Location,
    out_dir: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    view: str = "language",
    split: str | None = None,
    **options: Any,
) -> rr.Report:
    """Write a TFRecord file for each annotated span, without TensorFlow.

    Args:
        root_dir: A split's folder; or the dataset's root or zip, for a folder of each split.
        out_dir: A new or empty folder.
        overwrite: Replace earlier output.
        view: "play" writes the whole recordings instead, with empty instructions.
        split: Write only this split, straight into `out_dir`.
        **options: For `rollreg.convert`, such as `on_error` or `executor`.

    Returns:
        The report of the conversion. If it is stopped, the same call goes on where it was.

    Raises:
        DataError: If the annotations or a frame are missing or damaged. No record file appears.
        OutputError: If `out_dir` has other content, and `overwrite` is not set.
    """
    data = rr.open_splits(root_dir, "calvin", view=view, split=split)
    return rr.convert(data, out_dir, "calvin-tfrecord", overwrite=overwrite, **options)


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Provide the `calvin` and `calvin-tfrecord` formats."""
    return [
        rr.Format(
            name="calvin",
            summary="CALVIN: an npz file for each frame, with language spans",
            api=1,
            layout="ep_start_end_ids.npy or auto_lang_ann.npy, here or in training/ or validation/",
            sniff=frames.is_calvin,
            splits=frames.list_splits,
            open=frames.open_calvin,
            check=frames.check_calvin,
            sample=sample.write_frames,
        ),
        rr.Format(
            name=records.FORMAT,
            summary="CALVIN as a TFRecord file for each episode",
            api=1,
            layout="numbered files like 0000000.tfrecord, here or in a folder for each split",
            sniff=records.is_records,
            splits=records.list_splits,
            open=records.open_records,
            check=records.check_records,
            writer=writer.RecordWriter,
            sample=sample.write_records,
        ),
    ]
