"""Writing the `lerobot` format."""

import math
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from numbers import Real
from pathlib import Path

import rollreg as rr
from rollreg.support import abridged, unknown_name
from rollreg_lerobot.assembling import Assembly
from rollreg_lerobot.cameras import CameraOptions
from rollreg_lerobot.drafts import write_drafts
from rollreg_lerobot.files import parquet
from rollreg_lerobot.info import frame_rate
from rollreg_lerobot.layouts import LAYOUTS
from rollreg_lerobot.schema import Schema

_WORTH_A_VIDEO = 1 << 30  # Bytes of pixels.


class LeRobotWriter(rr.Writer):
    """Write a LeRobot dataset. Several splits become a dataset each, since LeRobot ignores splits.

    Args:
        fps: Steps in a second. It is required unless the source says. It only labels the steps:
            to change their rate, use `resample`.
        version: "v3.0" or "v2.1".
        task: The text field, or key of the episodes' metadata, that says what the task is.
        video: "copy" keeps the source's video undecoded, which is the default where it can be
            done. "av1" and "h264" encode colour cameras with some loss, and "lossless" without.
            "images" writes each frame as an image file, like any camera that is not copied.
        crf: How much detail a lossy video loses, from 1 to 51.
        robot_type: For `info.json`. By default, what the source says.
        images: "keep" writes image files without loss, and "jpeg" makes colour frames JPEG.
        quality: The quality of those JPEGs, from 1 to 100. The default is 95.
    """

    def __init__(
        self,
        *,
        fps: float | None = None,
        version: str = "v3.0",
        task: str | None = None,
        video: str | None = None,
        crf: int | None = None,
        robot_type: str | None = None,
        images: str | None = None,
        quality: int | None = None,
    ) -> None:
        parquet()
        number = str(version).removeprefix("v")  # The command line makes a number of 2.1 or 3.
        self._version = "v3.0" if number == "3" else f"v{number}"
        if self._version not in LAYOUTS:
            raise unknown_name("version", version, LAYOUTS)
        self._fps = None if fps is None else frame_rate(fps)
        self._task, self._cameras = task, CameraOptions(video, crf, images, quality)
        self._robot_type = None if robot_type is None else str(robot_type)
        self._schemas: dict[str | None, Schema] = {}

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        notes, refusals = [], self.unstorable_metadata(splits)
        for split, data in splits.items():
            schema = Schema(data, self._frame_rate(data), self._task, self._cameras)
            self._schemas[split] = schema
            notes += [*schema.notes, *self._camera_notes(schema, data)]
            refusals += [*schema.refusals, *self._length_refusals(data, schema.fps)]
        if len(splits) > 1:
            notes.append("LeRobot ignores splits, so each is a dataset in a folder of its own")
        if any(other.names != schema.names for other in self._schemas.values()):
            refusals.append(
                "the splits' fields would get different names: choose one with -o split="
            )
        cameras = [pair for own in self._schemas.values() for pair in own.cameras.items()]
        decoded = {name for name, camera in cameras if not camera.is_copied}
        return rr.Plan(
            fields=schema.names,
            notes=list(dict.fromkeys(notes)),
            refusals=list(dict.fromkeys(refusals)),
            lossy={name for name, camera in cameras if camera.is_lossy},
            copied={name for name, _ in cameras} - decoded,
            next_step=self._upload_advice(
                dest / str(next(iter(splits))) if len(splits) > 1 else dest
            ),
        )

    def _frame_rate(self, data: rr.Dataset) -> float:
        stated = data.meta.get("fps")
        if self._fps is None:
            if stated is None:
                raise rr.UsageError(
                    "LeRobot needs a frame rate, and the source has none: pass one like fps=30, or "
                    "-w fps=30 on the command line"
                )
            return frame_rate(stated)
        if isinstance(stated, Real) and not math.isclose(stated, self._fps, rel_tol=1e-6):
            warnings.warn(
                f"fps={self._fps:g} only relabels steps that were recorded at {float(stated):g} a "
                f"second. To change their rate, use resample({self._fps:g}), or --resample on the "
                "command line",
                rr.RollregWarning,
                stacklevel=2,
            )
        return self._fps

    def _camera_notes(self, schema: Schema, data: rr.Dataset) -> Iterator[str]:
        if lossy := [name for name, camera in schema.cameras.items() if camera.is_lossy]:
            way = "video" if self._cameras.codec else "JPEG"
            yield f"lossy {way} changes the pixels of {', '.join(lossy)}"
        if self._cameras.codec and not schema.stored("video"):
            yield "no field is a colour camera, uint8 (H, W, 3), so there is no video"
        steps = sum(len(episode) for episode in data.episodes if episode.readable)
        pixels = steps * sum(data.specs[name].nbytes for name in schema.stored("image"))
        if not self._cameras.chosen and pixels > _WORTH_A_VIDEO:
            yield "frames are written as image files, without loss: -w video=av1 is far smaller"

    def _length_refusals(self, data: rr.Dataset, fps: float) -> Iterator[str]:
        limit = LAYOUTS[self._version].max_seconds
        if long := [e.id for e in data.episodes if e.readable and (len(e) - 1) / fps >= limit]:
            yield (
                f"LeRobot refuses episodes of {limit:,} s or more in {self._version} "
                f"({abridged(long)}): pass -w version=v3.0, or leave them out with --episodes"
            )

    def _upload_advice(self, folder: Path) -> str:
        return (
            "To upload it, with the tag that LeRobot loads it by: "
            f"hf upload USER/NAME {shlex.quote(str(folder))} . --repo-type dataset && "
            f"hf repos tag create USER/NAME {self._version} --repo-type dataset"
        )

    def write_part(self, part: rr.Part) -> list[str]:
        """Write the part's drafts, and return its tasks."""
        return write_drafts(part, self._schemas[part.split], LAYOUTS[self._version])

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        files: dict[str, Path] = {}
        for number, (split, own) in enumerate(groupby(parts, lambda part: part.split)):
            schema = self._schemas[split]
            cameras = [schema.columns[name] for name in schema.stored("video")]
            layout = LAYOUTS[self._version](schema.fps, cameras)
            assembly = Assembly(list(own), schema, layout, self._robot_type)
            folder = f"{split}/" if len(self._schemas) > 1 else ""
            files |= {folder + name: f for name, f in assembly.run(scratch / str(number)).items()}
        return files
