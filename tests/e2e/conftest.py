"""Runs each test in a folder of its own, with caches that are not the user's."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

SKIPPED_EXIT_CODE = 77

pytest.register_assert_rewrite("command")
# The oracle's models are those that the benchmarks time.
sys.path.append(str(Path(__file__).parents[1] / "bench"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TANDEM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        if "TANDEM_TEST_DEVICE" not in os.environ:
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(autouse=True)
def private_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("TANDEM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def pytest_sessionfinish(session: pytest.Session, exitstatus: int) -> None:
    """CTest hides the output of a test that passes, so a skip must show in the exit code."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if exitstatus == 0 and reporter.stats.get("skipped"):
        session.exitstatus = SKIPPED_EXIT_CODE
