import os
import shutil
from pathlib import Path

import pytest

from tests.support.broker import Broker, missing_tools

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("The reference models and conformance cases in ../shared are not here")
    return SHARED


def _lacking(reason):
    pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)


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
