import os
import shutil
from pathlib import Path

import pytest

from tests.support.broker import Broker, missing_tools

_SLOW_FIXTURES = {"java", "chromium"}


def pytest_collection_modifyitems(items):
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


def _lacking(reason):
    pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)


@pytest.fixture(scope="session")
def public():
    """Other people's data and model files. docs/contributing.md says where to get them."""
    folder = os.environ.get("STREAMDBN_PUBLIC_DATA")
    if not folder or not Path(folder).is_dir():
        _lacking("STREAMDBN_PUBLIC_DATA names no folder of public data and model files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def chromium():
    return (
        shutil.which("chromium") or shutil.which("chromium-browser") or _lacking("The page needs chromium on the PATH")
    )


@pytest.fixture(scope="session")
def java():
    if missing := missing_tools():
        _lacking(f"Apache Kafka needs {' and '.join(missing)} on the PATH")


@pytest.fixture(scope="session")
def broker(java, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as started:
        yield started
