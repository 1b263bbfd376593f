"""Every installed format passes the contract, and can be checked and shown, on its own sample."""

import pytest
from PIL import Image

import rollreg as rr
from rollreg.testing import FormatContract
from tests.helpers import cli, sample


@pytest.mark.slow
class TestBuiltInFormats(FormatContract):
    @pytest.fixture(scope="class", params=list(rr.formats()))
    @classmethod
    def source(cls, request, tmp_path_factory):
        return sample(request.param, tmp_path_factory.mktemp("samples") / request.param)

    def test_the_sample_has_no_faults(self, source):
        assert rr.check(source, deep=True) == []

    @pytest.mark.parametrize("suffix", ["png", "gif"])
    def test_it_can_be_shown(self, source, tmp_path, suffix):
        split = [f"-osplit={name}" for name in rr.splits(source)[:1]]
        cli("show", source, *split, "--out", tmp_path / f"preview.{suffix}")
        with Image.open(tmp_path / f"preview.{suffix}") as image:
            assert len(image.convert("RGB").getcolors(1 << 24)) > 8
            assert (getattr(image, "n_frames", 1) > 1) == (suffix == "gif")
