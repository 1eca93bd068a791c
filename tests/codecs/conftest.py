import pytest

from tests.support.framed_input import FLAT
from tests.support.registry import Registry


@pytest.fixture
def registry(monkeypatch):
    """Its schema 1 is that of flat records."""
    monkeypatch.setenv("STREAMDBN_REGISTRY_PASSWORD", "hunter2")
    with Registry() as server:
        server.hold(1, FLAT, "in-value")
        yield server
