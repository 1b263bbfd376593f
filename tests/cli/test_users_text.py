"""Names and metadata from users' files are shown as text, never obeyed."""

import html
import json

import numpy as np
import pytest

import rollreg as rr
from tests.helpers import cli, truncate

MARKUP = "[bold]<img src=x onerror=y>&amp;{0}%s"
CONTROL = "\x1b]0;title\x07\x9b2J\r\u202e"
TEXT = MARKUP + CONTROL


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / TEXT).mkdir()
    for name in (TEXT, "z"):
        np.savez(folder / f"{name}.npz", **{TEXT: np.ones(3), f"note{TEXT}": np.array(TEXT)})
    return folder


def assert_shown_as_text(output):
    assert MARKUP in output
    assert all(line.isprintable() for line in output.split("\n"))


def test_in_results(source, tmp_path):
    cli("datasets", "add", "ours", source)
    for command in (
        ["info", source],
        ["stats", source],
        ["datasets"],
        ["show", source, "--out", source / "x.png"],
        ["convert", source, tmp_path / f"out{TEXT}", "--to=packed"],
    ):
        assert_shown_as_text(cli(*command).stdout)
    assert list(json.loads(cli("info", source, "--json").stdout)["fields"]) == [TEXT]


def test_in_errors(source):
    assert_shown_as_text(cli("stats", source, "--fields=x", code=2).stderr)
    assert_shown_as_text(cli("info", source.parent, code=1).stderr)
    assert_shown_as_text(cli("info", source, TEXT, code=2).stderr)
    truncate(source / f"{TEXT}.npz")
    assert_shown_as_text(cli("check", source, code=1).stdout)


def test_a_file_name_that_is_not_utf8(tmp_path):
    (tmp_path / "\udcff").mkdir()
    np.savez(tmp_path / "\udcff" / "a.npz", x=np.ones(3))
    assert "\\udcff" in cli("info", tmp_path / "\udcff").stdout


def test_in_a_repr(source):
    text = repr(rr.open(source))
    assert_shown_as_text(text)
    assert all(fact in text for fact in ("npz", "2 episodes", "6 steps", "float64"))


def test_in_a_notebook(source):
    for dataset in (rr.open(source), rr.from_episodes([{"x": [1]}], meta={TEXT: TEXT})):
        page = dataset._repr_html_()
        assert "<img" not in page
        assert html.unescape(page).count(MARKUP) >= 2
