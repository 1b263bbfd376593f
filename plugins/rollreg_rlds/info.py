"""Finding a TFDS folder, and its `dataset_info.json`."""

import re
from itertools import islice
from typing import Any, NamedTuple

import rollreg as rr
from rollreg.codecs import read_json
from rollreg.support import natural_key, unknown_name, whole_number
from rollreg_rlds import schema

FILE = "dataset_info.json"
LAYOUT = f"{FILE} and {schema.FILE}, here or in <x.y.z>/ or <config>/<x.y.z>/"
VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
ABOUT = ("name", "version", "description", "citation")
_VERSIONS_TRIED = 100


class Shard(NamedTuple):
    """A TFRecord file, and how many episodes it should hold."""

    file: rr.Source
    episodes: int


class Info(NamedTuple):
    """What `dataset_info.json` says: facts about the dataset, and the shards of each split."""

    about: dict[str, Any]
    splits: dict[str, list[Shard]]


def _is_dataset(folder: rr.Source) -> bool:
    return (folder / FILE).is_file() and (folder / schema.FILE).is_file()


def _versions(folder: rr.Source) -> dict[str, rr.Source]:
    entries = islice(folder.iterdir(), _VERSIONS_TRIED)
    found = (c for c in entries if VERSION.fullmatch(c.name) and _is_dataset(c))
    return {child.name: child for child in sorted(found, key=natural_key)}


def _has_versions(folder: rr.Source) -> bool:
    return bool(_versions(folder))


def _configs(source: rr.Source) -> dict[str, dict[str, rr.Source]]:
    """Return the folder of each version of each config, with "" for a level that is absent."""
    if _is_dataset(source):
        return {"": {"": source}}
    if versions := _versions(source):
        return {"": versions}
    return {n: _versions(source / n) for n in source.folders(_has_versions)}


def is_rlds(source: rr.Source) -> bool:
    """Return whether a folder is a TFDS dataset, or holds versions or only configs of one."""
    return _is_dataset(source) or _has_versions(source) or source.has_only_folders(_has_versions)


def find_folder(source: rr.Source, config: str | None, version: str | None) -> rr.Source:
    """Return the folder of a config and version: by default, the only one and the highest."""
    configs = _configs(source)
    if not configs:
        raise rr.DataError(f"expected {LAYOUT}", source)
    if config is None and len(configs) > 1:
        raise rr.UsageError(
            f"{source} holds {', '.join(configs)}. Choose one with config=NAME, or -o config=NAME "
            "on the command line"
        )
    if config is not None and str(config) not in configs:
        raise unknown_name("config", config, filter(None, configs))
    versions = next(iter(configs.values())) if config is None else configs[str(config)]
    if version is not None and str(version) not in versions:
        raise unknown_name("version", version, filter(None, versions))
    return [*versions.values()][-1] if version is None else versions[str(version)]


def shard_name(name: str, split: str, number: int, count: int, template: str = TEMPLATE) -> str:
    """Return the file name of shard `number` of a split's `count`."""
    index, total = (str(n).zfill(max(5, len(str(count)))) for n in (number, count))
    values = {"DATASET": name, "SPLIT": split, "FILEFORMAT": "tfrecord"}
    values |= {"SHARD_INDEX": index, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}"}
    return re.sub(r"\{(\w+)\}", lambda match: values[match[1]], template)


def read_info(folder: rr.Source) -> Info:
    """Read the `dataset_info.json` in a version's folder."""
    content = read_json(file := folder / FILE)
    try:
        if (kind := content.get("fileFormat") or "tfrecord") != "tfrecord":
            raise rr.DataError(f"its shards are {kind!r} files, but rollreg reads tfrecord", file)
        splits = {str(s["name"]): _shards(folder, content["name"], s) for s in content["splits"]}
        if not splits:
            raise ValueError("it has no splits")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise rr.DataError(f"expected a name and splits with shards ({error!r})", file) from error
    return Info({key: content[key] for key in ABOUT if key in content}, splits)


def _shards(folder: rr.Source, name: str, split: Any) -> list[Shard]:
    lengths, template = split.get("shardLengths", []), split.get("filepathTemplate") or TEMPLATE
    shards = [
        Shard(
            folder / shard_name(name, split["name"], number, len(lengths), template),
            whole_number("a shard's length", int(stated) if isinstance(stated, str) else stated),
        )
        for number, stated in enumerate(lengths)
    ]
    if len({shard.file for shard in shards}) < len(shards):
        raise ValueError(f"{template!r} gives several shards one name")
    return shards
