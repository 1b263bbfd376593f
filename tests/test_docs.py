"""The code in the README and the manual runs, and their links lead somewhere.

The `sh` and `python` blocks of a page run in order, in an empty folder. The Python blocks share
their variables. A block is left out if the line above it is `<!-- not run: the reason -->`. A
block under `<!-- file: name -->` is saved under that name instead.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, python

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"(?:<!-- (not run|file): (.+) -->\n)?^```(\w*)\n((?s:.*?))^```", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+://)([^)#]*)(?:#([^)]+))?\)")


def as_program(page):
    lines = ["import pathlib as _pathlib, subprocess as _subprocess"]
    for mark, argument, language, code in BLOCK.findall(page.read_text()):
        if mark == "file":
            lines.append(f"_pathlib.Path({argument!r}).parent.mkdir(parents=True, exist_ok=True)")
            lines.append(f"_pathlib.Path({argument!r}).write_text({code!r})")
        elif not mark and language == "sh":
            lines.append(
                f"_subprocess.run(['bash', '-euo', 'pipefail', '-c', {code!r}], check=True)"
            )
        elif not mark and language == "python":
            lines.append(code)
    return "\n".join(lines)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_code_runs(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output = python(
        as_program(page) + "\nprint('end')", cwd=tmp_path, env=os.environ | {"PATH": path}
    )
    assert output.endswith("end\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in LINK.findall(BLOCK.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
