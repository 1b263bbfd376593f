"""Converting a dataset to a recording, or appending it to one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from rollreg.codecs.image_writing import fits_png, lossy_jpeg_note, runs_to_write, stored_formats
from rollreg.codecs.npy import array_bytes
from rollreg.dataset.combining import concat
from rollreg.dataset.dataset import Dataset
from rollreg.formats.sidecar import Sidecar
from rollreg.formats.writer import Part, Plan, Splits, Writer
from rollreg.recording.images import ImageOptions
from rollreg.recording.layout import FORMAT, LOG, MANIFEST, VERSION, LogEntry
from rollreg.recording.manifest import SETTLED, read_manifest
from rollreg.recording.segment_writer import SegmentWriter, StoredField, text_row
from rollreg.recording.segments import read_log
from rollreg.sources.locating import locate
from rollreg.spec import Spec
from rollreg.steps.episodes import Episode


class RecordingWriter(Writer):
    """Writes a recording, which recorders and later conversions can add to.

    Frames that the source holds as JPEG or PNG stay those files.

    Args:
        images: "jpeg" stores colour cameras as JPEG, which is lossy, and other images as PNG.
            "png" stores all images as PNG.
        quality: For `images="jpeg"`, from 1 to 100. By default 95.
    """

    def __init__(
        self, *, images: Literal["jpeg", "png"] | None = None, quality: int | None = None
    ) -> None:
        self._images = ImageOptions(images, quality)
        self._session, self._ended = "converted-0", 0
        self._appends = False
        self._taken_ids: list[str] = []

    def plan(self, splits: Splits, dest: Path) -> Plan:
        data = next(iter(splits.values()))
        self._qualities = self._images.qualities(data.specs, data.roles)
        for name in filter(lambda name: fits_png(data.specs[name]), data.specs):
            formats = stored_formats(splits.values(), name)
            if formats == {"jpeg"} or (formats - {None} and name not in self._qualities):
                self._qualities[name] = None
        lossy = [name for name, quality in self._qualities.items() if quality]
        notes = [lossy_jpeg_note(lossy, self._images.quality)] if lossy else []
        return Plan(refusals=self.unstorable_metadata(splits), notes=notes, lossy=lossy)

    def plan_append(self, splits: Splits, dest: Path, existing: Dataset) -> Plan:
        plan, folder = self.plan(splits, dest), locate(dest)
        names = (f"converted-{number}" for number in count())
        self._session = next(name for name in names if not (dest / name).exists())
        entries = [entry for place in folder.glob("*/*") for entry in read_log(place) if entry]
        self._ended = max((entry.ended + 1 for entry in entries), default=0)
        new_ids = {episode.id for episode in splits[None].episodes}
        self._taken_ids = sorted(new_ids.intersection(entry.id for entry in entries))
        self._appends = True
        refusals = [*plan.refusals, *_unmatched_fields(splits[None], existing)]
        if not read_manifest(folder).description.get(SETTLED):
            refusals.append("no episode of the recording has ended, so its fields may still change")
        return replace(plan, refusals=refusals)

    def write_part(self, part: Part) -> list[dict[str, Any]]:
        """Write segments without their logs, and return where each episode is in them."""
        specs = part.dataset.specs
        places: list[dict[str, Any]] = []
        segments: dict[tuple[StoredField, ...], SegmentWriter] = {}
        with ExitStack() as closing:
            for episode in part.dataset.episodes:
                fields = self._stored_fields(episode, specs)
                if (key := tuple(fields.values())) not in segments:
                    closing.close()  # Shapes that differ begin a new segment.
                    segments = {key: SegmentWriter(part.folder / str(len(places)), fields)}
                    closing.callback(segments[key].close)
                segment = segments[key]
                for name, steps in runs_to_write(episode, specs, self._qualities):
                    segment.append(name, _rows(steps, specs[name]))
                places.append(
                    {"segment": segment.folder.name, **segment.finish_episode(len(episode))}
                )
        return places

    def _stored_fields(self, episode: Episode, specs: Mapping[str, Spec]) -> dict[str, StoredField]:
        varying = [name for name, spec in specs.items() if spec.varies]
        first = episode.read(varying, 0, 1) if varying and len(episode) else {}
        return {
            name: StoredField.of(
                spec,
                first[name].shape[1:] if name in first else spec.fixed_shape,
                as_images=name in self._qualities,
            )
            for name, spec in specs.items()
        }

    def assemble(self, parts: Sequence[Part], scratch: Path) -> Mapping[str, Path]:
        files: dict[str, Path] = {}
        drafts = (scratch / str(number) for number in count())
        for split, own in self.by_split(parts).items():
            data, top = concat(part.dataset for part in own), Path(split or "")
            logs = self._logs(own, data)
            for number, (folder, lines) in enumerate(logs.items()):
                segment = top / self._session / str(number)
                files |= {str(segment / file.name): file for file in sorted(folder.iterdir())}
                files[str(segment / LOG)] = log = next(drafts)
                log.write_bytes(b"".join(lines))
            if not self._appends:
                fields = Sidecar.describe(data.subset([])) | {SETTLED: True}
                files[str(top / MANIFEST)] = Sidecar.save(next(drafts), FORMAT, VERSION, fields)
        return files

    def _logs(self, parts: Sequence[Part], whole: Dataset) -> dict[Path, list[bytes]]:
        """Return the lines of each segment's log, by the folder that its files were written in."""
        logs: dict[Path, list[bytes]] = {}
        positions, taken = iter(whole.episodes.stored_at.tolist()), set(self._taken_ids)
        skipping = iter(whole.view.table.skips_steps.tolist())
        for part in parts:
            for episode, place in zip(part.dataset.episodes, part.summary, strict=True):
                entry = LogEntry(
                    id=f"{self._session}-{episode.id}" if episode.id in taken else episode.id,
                    final_row=-1,
                    ended=self._ended,
                    stored_at=next(positions),
                    skips_steps=next(skipping),
                    meta=episode.meta,
                    **{key: place[key] for key in ("start", "length", "checksums")},
                )
                logs.setdefault(part.folder / place["segment"], []).append(entry.line())
        return logs


def _rows(steps: Any, spec: Spec) -> list[Any]:
    if isinstance(steps, list):
        return steps
    if spec.kind == "text":
        return list(map(text_row, steps))
    return [array_bytes(steps)]


def _unmatched_fields(new: Dataset, old: Dataset) -> list[str]:
    """Return a refusal for each field that only the new episodes, or only the old, have."""
    extra = [name for name in new.specs if name not in old.specs]
    return [
        *(f"it has no field {name!r}: leave that out with select(), or --fields" for name in extra),
        *(f"these episodes lack its field {name!r}" for name in old.specs if name not in new.specs),
    ]
