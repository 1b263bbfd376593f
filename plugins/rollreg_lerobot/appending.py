"""What keeps episodes from being appended to a dataset."""

from collections.abc import Iterator

from rollreg.support import abridged, natural_key
from rollreg_lerobot.checking import numbering_faults
from rollreg_lerobot.contents import Contents
from rollreg_lerobot.info import CODEC, COUNTERS, PIXEL_FORMAT, TASK, TIMESTAMP, Feature
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.texts import TextList, tasks_file
from rollreg_lerobot.values import stored_spec

_REWRITE = "convert it to a new folder first, and append to that"


def append_refusals(existing: Contents, schema: Schema) -> Iterator[str]:
    """Yield what is wrong with the dataset, and how the new episodes differ from its own."""
    if problem := next(_problems(existing), None):
        yield f"cannot append to this dataset, since {problem}: {_REWRITE}"
        return
    if (fps := existing.info.fps) != schema.fps:
        yield f"the dataset has {fps:g} fps, and not {schema.fps:g}: use --resample {fps:g}"
    old, new = existing.stored.features, schema.written()
    if missing := [repr(name) for name in old if name not in new]:
        yield f"the new episodes lack {abridged(missing)}, which the dataset has: see --rename"
    if extra := [repr(name) for name in new if name not in old]:
        yield f"the dataset lacks {abridged(extra)}: choose the fields to append with --fields"
    for name, feature in new.items():
        if name in old and not _fits(feature, old[name]):
            advice = "leave out -w video=" if feature.is_camera else "convert it with --map"
            found = f"{name!r} is {_kind(old[name])} in the dataset, but would be {_kind(feature)}"
            yield f"{found}: {advice}"


def _problems(existing: Contents) -> Iterator[str]:
    """Yield what would leave LeRobot with wrong steps, or no dataset, after more are added."""
    info, entries = existing.info, existing.episodes.entries
    if info.content["codebase_version"] == "v2.0":
        yield "it has the layout v2.0"
    if len(info.content.get("splits") or ()) > 1:
        yield "it has several splits"
    yield from existing.missing_episodes().values()
    yield from (f"{name!r} is not read ({why})" for name, why in existing.stored.left_out.items())
    for name in sorted({TIMESTAMP, *COUNTERS} - existing.stored.features.keys()):
        yield f"it lacks {name!r}"
    yield from (fault.message for fault in numbering_faults(entries))
    tasks = TextList(tasks_file(info), TASK).by_index()
    if list(tasks) != list(range(len(tasks))):
        yield "its tasks are not numbered from 0 without gaps"
    # A killed recording leaves its rows in the last table or after it, where they would be read.
    last, files = existing.finder.find(entries[-1])[0], existing.finder.all_files()
    is_last = max(files, key=lambda file: natural_key(file.relative_to(info.root))) == last.file
    if not is_last or max(last.runs or [0]) >= len(entries):
        yield "it has rows after its last episode, as when a recording is killed"


def _fits(new: Feature, old: Feature) -> bool:
    stated = old.details or {}
    keys = (CODEC, PIXEL_FORMAT) if old.storage == "video" else ()
    same_encoding = all(stated.get(key) in (None, (new.details or {}).get(key)) for key in keys)
    same_steps = stored_spec(new.spec) == stored_spec(old.spec)
    return new.storage == old.storage and same_steps and same_encoding


def _kind(feature: Feature) -> str:
    if feature.storage != "video":
        return f"{feature.spec}" + (" files" if feature.storage == "image" else "")
    details = feature.details or {}
    return f"{feature.spec.shape} video in {details.get(CODEC)} {details.get(PIXEL_FORMAT)}"
