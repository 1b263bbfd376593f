"""Writing the `lerobot` format."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import rollreg as rr
from rollreg.support import abridged, unknown_name
from rollreg_lerobot.appending import append_refusals
from rollreg_lerobot.assembling import LAYOUTS, Assembly
from rollreg_lerobot.cameras import CameraOptions, channels_first_cameras, with_channels_last
from rollreg_lerobot.card import CARD
from rollreg_lerobot.contents import Contents
from rollreg_lerobot.drafts import write_drafts
from rollreg_lerobot.files import parquet
from rollreg_lerobot.info import INFO, LANGUAGE_PERSISTENT, TEXT, frame_rate
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.scores import SCORE_KEYS, joinable_scores
from rollreg_lerobot.timing import one_rate

_SAME_RATE = 1e-3  # Rates that were measured from clocks differ by this share.
_WORTH_A_VIDEO = 1 << 30  # Bytes of pixels.


class LeRobotWriter(rr.Writer):
    """Write a LeRobot dataset. Several splits become a dataset each, since LeRobot ignores splits.

    Args:
        fps: Steps in a second. It is required unless the source says, and then has to agree:
            to change the rate, use `resample`.
        version: "v3.0", which is the default, or "v2.1".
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
        version: str | None = None,
        task: str | None = None,
        video: str | None = None,
        crf: int | None = None,
        robot_type: str | None = None,
        images: str | None = None,
        quality: int | None = None,
    ) -> None:
        parquet()
        number = str(version or 3).removeprefix("v")  # The command line makes a number of 2.1 or 3.
        self._version = "v3.0" if number == "3" else f"v{number}"
        if self._version not in LAYOUTS:
            raise unknown_name("version", version, LAYOUTS)
        self._chose_version = version is not None
        self._fps = None if fps is None else frame_rate(fps)
        self._task, self._cameras = task, CameraOptions(video, crf, images, quality)
        self._robot_type = None if robot_type is None else str(robot_type)
        self._schemas: dict[str | None, Schema] = {}
        self._scores: dict[str | None, list[str]] = {}
        self._stamps: list[str] = []  # Of the files that are carried over. A rerun compares them.
        self._appended_to: Path | None = None

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        return self._plan(splits, dest, None)

    def plan_append(self, splits: rr.Splits, dest: Path, existing: rr.Dataset) -> rr.Plan:
        if not (dest / INFO).exists():
            return rr.Plan(refusals=[f"{dest} has a dataset for each split: append to one of them"])
        contents = Contents(rr.locate(dest))
        version = "v3.0" if contents.info.is_v3 else "v2.1"
        if self._chose_version and version != self._version:
            return rr.Plan(refusals=[f"the dataset has the layout {version}: leave out -w version"])
        self._version, self._appended_to = version, dest
        return self._plan(splits, dest, contents)

    def _plan(self, splits: rr.Splits, dest: Path, existing: Contents | None) -> rr.Plan:
        notes, refusals = list[str](), self.unstorable_metadata(splits)
        for split, given in splits.items():
            data = self._as_written(given)
            schema = self._schemas[split] = self._schema(data, existing)
            self._scores[split] = self._carried_scores(data, schema, existing)
            notes += (f"{name!r} is written as (H, W, C)" for name in channels_first_cameras(given))
            notes += [*schema.notes, *self._camera_notes(schema, data)]
            refusals += [*schema.refusals, *self._length_refusals(data, schema.fps)]
            refusals += append_refusals(existing, schema) if existing else ()
        if len(splits) > 1:
            notes.append("LeRobot ignores splits, so each is a dataset in a folder of its own")
        if any(other.names != schema.names for other in self._schemas.values()):
            refusals.append(
                "the splits' fields would get different names: choose one with -o split="
            )
        cameras = [pair for own in self._schemas.values() for pair in own.cameras.items()]
        decoded = {name for name, camera in cameras if not camera.is_copied}
        renumbered = {name for own in self._schemas.values() for name in own.renumbered}
        retimed = {LANGUAGE_PERSISTENT for own in self._schemas.values() if own.is_retimed}
        return rr.Plan(
            fields=schema.names,
            notes=list(dict.fromkeys(notes)),
            refusals=list(dict.fromkeys(refusals)),
            lossy={name for name, camera in cameras if camera.is_lossy} | renumbered | retimed,
            copied={name for name, _ in cameras} - decoded,
            carried={name for names in self._scores.values() for name in names},
            reads_back_as=self._as_written,
            next_step=self._upload_advice(
                dest / str(next(iter(splits))) if len(splits) > 1 else dest
            ),
        )

    def _as_written(self, data: rr.Dataset) -> rr.Dataset:
        """Return what is stored: channels come last, and a chosen task is the instruction."""
        if self._task and data.specs.get(self._task) == TEXT:
            data = data.with_roles({self._task: "instruction"})
        return with_channels_last(data)

    def _schema(self, data: rr.Dataset, existing: Contents | None) -> Schema:
        is_unknown = self._fps is None and "fps" not in data.meta
        fps = one_rate(data, existing.info.fps if existing and is_unknown else self._fps)
        if existing and math.isclose(fps, existing.info.fps, rel_tol=_SAME_RATE):
            fps = existing.info.fps
        features = existing.stored.features if existing else None
        is_v3 = self._version == "v3.0"
        return Schema(data, fps, self._task, self._cameras, is_v3=is_v3, existing=features)

    def _carried_scores(
        self, data: rr.Dataset, schema: Schema, existing: Contents | None
    ) -> list[str]:
        """Return the sources' files of scores that can be renumbered for the output."""
        roots = [*schema.originals, *([existing.info.root] if existing else [])]
        scores = joinable_scores(roots) if data.specs.keys() >= set(SCORE_KEYS) else {}
        scores = {name: files for name, files in scores.items() if name in data.unread}
        files = [
            *(root / CARD for root in schema.originals),
            *(f for own in scores.values() for f in own),
        ]
        self._stamps += (file.stamp() for file in files if file.exists())
        return list(scores)

    def _camera_notes(self, schema: Schema, data: rr.Dataset) -> Iterator[str]:
        if lossy := [name for name, camera in schema.cameras.items() if camera.is_lossy]:
            way = "video" if schema.cameras[lossy[0]].codec else "JPEG"
            yield f"lossy {way} changes the pixels of {', '.join(lossy)}"
        if self._cameras.codec and not schema.stored("video"):
            yield "no field is a colour camera, uint8 (H, W, 3), so there is no video"
        steps = sum(len(episode) for episode in data.episodes if episode.readable)
        pixels = steps * sum(data.specs[name].nbytes for name in schema.stored("image"))
        if not (self._cameras.chosen or self._appended_to) and pixels > _WORTH_A_VIDEO:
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

    def write_part(self, part: rr.Part) -> dict[str, list[str]]:
        """Write the part's drafts, and return its tasks and subtasks."""
        return write_drafts(self._as_written(part.dataset), part.folder, self._schemas[part.split])

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        existing = Contents(rr.locate(self._appended_to)) if self._appended_to else None
        files: dict[str, Path] = {}
        for number, (split, own) in enumerate(self.by_split(parts).items()):
            data = self._as_written(rr.concat(part.dataset for part in own))
            assembly = Assembly(own, data, self._schemas[split], existing)
            written = assembly.run(scratch / str(number), self._robot_type, self._scores[split])
            folder = f"{split}/" if len(self._schemas) > 1 else ""
            files |= {folder + name: file for name, file in written.items()}
        return files

    def final_notes(self, parts: Sequence[rr.Part], files: Mapping[str, Path]) -> Iterator[str]:
        """Say how large each camera became that could not be copied whole."""
        columns = {
            schema.columns[name]
            for schema in self._schemas.values()
            for name, camera in schema.cameras.items()
            if camera.is_enlarged
        }
        for column in sorted(columns):
            size = sum(file.stat().st_size for name, file in files.items() if f"/{column}/" in name)
            yield (
                f"{column!r} takes {size / 1e6:,.2f} MB with its lossless frames: -w video=h264 or "
                "-w video=av1 makes it small, with some loss"
            )
