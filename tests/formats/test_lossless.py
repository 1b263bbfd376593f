"""Any reader converts to any general writer, and every value and dtype reads back equal."""

import pytest

import rollreg as rr
from rollreg.testing import assert_same
from tests.helpers import episodes, sample

READERS = [name for name, format in rr.formats().items() if format.open]


@pytest.fixture(scope="module", params=READERS)
def data(request, tmp_path_factory):
    source = sample(request.param, tmp_path_factory.mktemp("samples") / request.param)
    return rr.open(source, request.param)


@pytest.mark.parametrize("format", ["rlds", "lerobot", "packed", "npz"])
def test_it_reads_back_equal(data, format, tmp_path):
    dest = tmp_path / "out"
    options = {"fps": 10} if format == "lerobot" and not data.meta.get("fps") else {}
    names = rr.formats()[format].writer(**options).plan({None: data}, dest).fields or {}
    report = rr.convert(data, dest, format, **options)
    for old, new in names.items():
        assert old == new or any(repr(old) in n and repr(new) in n for n in report.notes)
    expected = data.rename(names)
    copy = rr.open(dest).select(*expected.specs)
    assert_same(episodes(copy), episodes(expected))
    assert copy.specs == expected.specs
    assert_same({key: copy.meta[key] for key in data.meta}, dict(data.meta))
    for after, before in zip(copy.episodes, data.episodes, strict=True):
        assert after.id == before.id
        assert_same({key: after.meta[key] for key in before.meta}, dict(before.meta))
