"""Writing the `lerobot` format."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import rollreg as rr
from rollreg.support import require, unknown_name, whole_number
from rollreg_lerobot.assembling import Assembly
from rollreg_lerobot.drafts import write_drafts
from rollreg_lerobot.encoding import CODECS, Codec
from rollreg_lerobot.files import parquet
from rollreg_lerobot.info import frame_rate
from rollreg_lerobot.layouts import LAYOUTS
from rollreg_lerobot.schema import Schema

_WORTH_A_VIDEO = 1 << 30  # Bytes of pixels.
_MAX_CRF = 51


class LeRobotWriter(rr.Writer):
    """A LeRobot dataset. Several splits become a dataset each, since LeRobot ignores splits.

    Args:
        fps: Steps in a second. It is required unless the source says.
        version: "v3.0" or "v2.1".
        task: The text field, or key of the episodes' metadata, that says what the task is.
        video: Write colour cameras as video: "av1" or "h264", which lose detail, or "lossless".
            By default each frame is an image file, without loss.
        crf: How much detail a lossy video loses, from 1 to 51.
        robot_type: For `info.json`. By default, what the source says.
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
    ) -> None:
        parquet()
        number = str(version).removeprefix("v")  # The command line makes a number of 2.1 or 3.
        self._version = "v3.0" if number == "3" else f"v{number}"
        if self._version not in LAYOUTS:
            raise unknown_name("version", version, LAYOUTS)
        self._fps = None if fps is None else frame_rate(fps)
        self._task, self._codec = task, _codec(video, crf)
        self._robot_type = None if robot_type is None else str(robot_type)
        self._schemas: dict[str | None, Schema] = {}

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        notes, refusals, lossy = [], self.unstorable_metadata(splits), []
        for split, data in splits.items():
            schema = Schema(data, self._frame_rate(data), self._task, self._codec is not None)
            self._schemas[split] = schema
            notes += [*schema.notes, *self._camera_notes(schema, data)]
            refusals += [*schema.refusals, *self._camera_refusals(schema)]
            lossy += schema.stored("video") if self._codec and self._codec.is_lossy else []
        if len(splits) > 1:
            notes.append("LeRobot ignores splits, so each is a dataset in a folder of its own")
        if any(other.names != schema.names for other in self._schemas.values()):
            refusals.append(
                "the splits' fields would get different names: choose one with -o split="
            )
        return rr.Plan(
            fields=schema.names,
            notes=list(dict.fromkeys(notes)),
            refusals=list(dict.fromkeys(refusals)),
            lossy=set(lossy),
        )

    def _frame_rate(self, data: rr.Dataset) -> float:
        if self._fps is None and data.meta.get("fps") is None:
            raise rr.UsageError(
                "LeRobot needs a frame rate, and the source has none: pass one like fps=30, or "
                "-w fps=30 on the command line"
            )
        return self._fps or frame_rate(data.meta["fps"])

    def _camera_notes(self, schema: Schema, data: rr.Dataset) -> Iterator[str]:
        if self._codec and self._codec.is_lossy and (videos := schema.stored("video")):
            yield f"lossy video changes the pixels of {', '.join(videos)}"
        elif self._codec and not schema.stored("video"):
            yield "no field is a colour camera, uint8 (H, W, 3), so there is no video"
        steps = sum(len(episode) for episode in data.episodes if episode.readable)
        pixels = steps * sum(data.specs[name].nbytes for name in schema.stored("image"))
        if not self._codec and pixels > _WORTH_A_VIDEO:
            yield "frames are written as image files, without loss: -w video=av1 is far smaller"

    def _camera_refusals(self, schema: Schema) -> Iterator[str]:
        for name in schema.stored("video"):
            if self._codec and (
                obstacle := self._codec.obstacle(spec := schema.features[name].spec)
            ):
                yield (
                    f"{name!r} is {spec}, but {self._codec.name} {obstacle}: pass "
                    "-w video=lossless, or leave it out with --fields"
                )

    def write_part(self, part: rr.Part) -> list[str]:
        """Write the part's drafts, and return its tasks."""
        return write_drafts(part, self._schemas[part.split], self._codec)

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        files: dict[str, Path] = {}
        for number, (split, own) in enumerate(groupby(parts, lambda part: part.split)):
            schema = self._schemas[split]
            cameras = [schema.names[name] for name in schema.stored("video")]
            layout = LAYOUTS[self._version](schema.fps, cameras)
            assembly = Assembly(list(own), schema, layout, self._codec, self._robot_type)
            folder = f"{split}/" if len(self._schemas) > 1 else ""
            files |= {folder + name: f for name, f in assembly.run(scratch / str(number)).items()}
        return files


def _codec(video: str | None, crf: int | None) -> Codec | None:
    if video and video not in list(CODECS):
        raise unknown_name("video", video, CODECS)
    codec = CODECS[video] if video else None
    if codec:
        require("av", "lerobot")
    if crf is None:
        return codec
    if not codec or not codec.is_lossy or whole_number("crf", crf, 1) > _MAX_CRF:
        raise rr.UsageError(f"crf is from 1 to {_MAX_CRF}, and needs video='av1' or video='h264'")
    return codec._replace(options={**codec.options, "crf": str(int(crf))})
