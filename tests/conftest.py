import os
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401  (With it, numpy knows the name bfloat16.)
import pytest
from hypothesis import HealthCheck, settings

from tests.loopback import refuse_other_hosts

NO_REAL_DATA = "ROLLREG_TEST_DATA is not set"

sys.addaudithook(refuse_other_hosts)

# Several of the oracles reach for the network unless they are told not to.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    NO_GCE_CHECK="true",
    TF_CPP_MIN_LOG_LEVEL="3",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_folders_for_shared_fixtures(tmp_path_factory):
    os.environ["ROLLREG_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test has an empty data cache and an empty catalogue."""
    folder = tmp_path_factory.mktemp("private")
    monkeypatch.setenv("ROLLREG_CACHE", str(folder / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return folder / "cache"


@pytest.fixture(scope="session")
def real_data():
    """The folder of recordings that are not part of the project."""
    folder = os.environ.get("ROLLREG_TEST_DATA")
    if not folder:
        pytest.skip(NO_REAL_DATA)
    return Path(folder)


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail for a skip, unless for lack of real data"
    )


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    reasons = [str(report.longrepr) for report in reporter.stats.get("skipped", ())]
    if session.config.getoption("--no-skips") and any(NO_REAL_DATA not in r for r in reasons):
        reporter.write_line("\nA test was skipped, which --no-skips forbids.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
