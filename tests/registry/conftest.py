import importlib
import sys
import textwrap

import pytest

import rollreg as rr
from rollreg.api import default_registry


@pytest.fixture(autouse=True)
def _fresh_start(tmp_path, monkeypatch):
    """The default registry has discovered nothing yet, and the working folder is empty."""
    monkeypatch.setattr(default_registry, "__dict__", vars(rr.Registry()))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Put a distribution with one plugin on the path, as pip leaves it."""
    site, modules = tmp_path_factory.mktemp("site"), []
    monkeypatch.syspath_prepend(site)

    def install(distribution, code, entry=None):
        modules.append(module := distribution.replace("-", "_"))
        preamble = "import rollreg as rr\nfrom tests.registry.lab import lab\n"
        (site / f"{module}.py").write_text(preamble + textwrap.dedent(code))
        (about := site / f"{module}-1.0.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")
        (about / "entry_points.txt").write_text(f"[rollreg]\n{entry or module} = {module}\n")
        importlib.invalidate_caches()

    yield install
    for module in modules:
        sys.modules.pop(module, None)
