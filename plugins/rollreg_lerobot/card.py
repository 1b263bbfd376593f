"""The dataset card, `README.md`, which the Hub shows and takes its settings from."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import rollreg as rr

CARD = "README.md"

_FRONT_MATTER = """\
---
task_categories:
- robotics
tags:
- LeRobot
configs:
- config_name: default
  data_files: data/*/*.parquet
---

A dataset in [LeRobot](https://github.com/huggingface/lerobot)'s format, written with rollreg.

"""
_BEGIN, _END = "<!-- summary: rewritten by rollreg -->", "<!-- end of summary -->"
_SUMMARY = re.compile(rf"^{_BEGIN}\r?$.*?^{_END}", re.MULTILINE | re.DOTALL)
# LeRobot's own card quotes `info.json`.
_QUOTED_INFO = re.compile(r'(?<=```json\n)\{\s*"codebase_version".*?^\}$', re.MULTILINE | re.DOTALL)
# All that Markdown, HTML or the Hub could take for markup. An underscore within a word is none.
_MARKUP = re.compile(r"[^\w ,.;:'\"?%/=-]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
_TASKS_SHOWN, _LONGEST_TEXT = 20, 300


def write_card(
    root: Path, info: Mapping[str, Any], tasks: Sequence[str], sources: Sequence[rr.Source]
) -> None:
    """Write a dataset's card, which is its source's with the totals brought up to date.

    Args:
        root: The dataset's folder.
        info: The content of its `info.json`.
        tasks: Its tasks.
        sources: The folders of the datasets that it is made of. If their cards differ, as their
            licences may, it gets a new card, and theirs go into `source_cards/`.
    """
    files = (source / CARD for source in sources)
    cards = list(dict.fromkeys(file.read_bytes() for file in files if file.is_file()))
    texts = [card.decode(errors="surrogateescape") for card in cards]
    summary, quoted = _summary(info, tasks), json.dumps(info, indent=4)
    distinct = {
        _QUOTED_INFO.sub(lambda _: quoted, _SUMMARY.sub(lambda _: summary, text)): card
        for text, card in zip(texts, cards, strict=True)
    }
    distinct.pop(card := f"{_FRONT_MATTER}{summary}\n", None)
    if len(distinct) == 1:
        (card,) = distinct
    elif distinct:
        (root / "source_cards").mkdir()
        card += "\nThe cards of its sources, with their licences, are in `source_cards/`.\n"
        for number, content in enumerate(distinct.values()):
            (root / f"source_cards/{number}.md").write_bytes(content)
    (root / CARD).write_bytes(card.encode(errors="surrogateescape"))


def _summary(info: Mapping[str, Any], tasks: Sequence[str]) -> str:
    facts = {
        "Layout": info["codebase_version"],
        "Robot": info.get("robot_type"),
        "Episodes": f"{info['total_episodes']:,}",
        "Frames": f"{info['total_frames']:,}",
        "Frames a second": f"{info['fps']:g}",
    }
    features = [
        (name, entry["dtype"], " x ".join(map(str, entry["shape"] or ())))
        for name, entry in info["features"].items()
    ]
    named = [task for task in tasks if task]
    shown = [(task,) for task in named[:_TASKS_SHOWN]]
    shown += [(f"and {len(named) - len(shown):,} more",)] * (len(named) > len(shown))
    tables = [
        _table(("Dataset", ""), [fact for fact in facts.items() if fact[1]]),
        _table(("Feature", "Type", "Shape"), features),
        *([_table(("Task",), shown)] if shown else []),
    ]
    return "\n\n".join([_BEGIN, *tables, _END])


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *(map(_as_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _as_text(value: object) -> str:
    """Return Markdown that shows a value as it is, on one line."""
    text = "".join(c if c.isprintable() else " " for c in str(value)[:_LONGEST_TEXT])
    return _MARKUP.sub(
        lambda match: f"&#{ord(match[0])};" if match[0].isascii() else match[0], text
    )
