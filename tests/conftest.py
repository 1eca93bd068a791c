import os
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.broker import Broker, missing_tools

_SLOW_FIXTURES = {"java", "chromium", "promtool"}

# The workers that tests start would inherit a developer's own.
for _variable in ("STREAMDBN_BROKERS", "STREAMDBN_HTTP_TOKEN", "STREAMDBN_LOG_FORMAT"):
    os.environ.pop(_variable, None)


def pytest_configure(config):
    config.addinivalue_line("markers", "mostly_slow: all of its cases are slow, but for the first and the last")


def pytest_collection_modifyitems(items):
    cases = defaultdict(list)
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
        if "seed" in item.fixturenames or item.get_closest_marker("mostly_slow"):
            cases[item.function].append(item)
    for of_one_test in cases.values():
        for item in of_one_test[1:-1]:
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


def _program(*names):
    return next(filter(None, map(shutil.which, names)), None) or _lacking(f"This needs {names[0]} on the PATH")


@pytest.fixture(scope="session")
def chromium():
    return _program("chromium", "chromium-browser")


@pytest.fixture(scope="session")
def alertmanager_program():
    return _program("prometheus-alertmanager", "alertmanager")


@pytest.fixture(scope="session")
def promtool():
    return _program("promtool")


@pytest.fixture(scope="session")
def java():
    if missing := missing_tools():
        _lacking(f"Apache Kafka needs {' and '.join(missing)} on the PATH")


@pytest.fixture(scope="session")
def broker(java, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as started:
        yield started
