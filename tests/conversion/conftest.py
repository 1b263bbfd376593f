import pytest

from tests.conversion.cases import write_source


@pytest.fixture
def source(tmp_path):
    return write_source(tmp_path / "source")


@pytest.fixture
def place(tmp_path):
    """The folder that gets the output. Anything else in it is left over."""
    (tmp_path / "place").mkdir()
    return tmp_path / "place"
