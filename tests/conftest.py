import os
from pathlib import Path

import pytest

from tests.support.broker import Broker, missing_tools

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("The reference models and conformance cases in ../shared are not here")
    return SHARED


@pytest.fixture(scope="session")
def java():
    if missing := missing_tools():
        reason = f"Apache Kafka needs {' and '.join(missing)} on the PATH"
        pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)


@pytest.fixture(scope="session")
def broker(java, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as started:
        yield started
