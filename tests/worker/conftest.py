import pytest

from tests.support.deployment import Deployment


@pytest.fixture
def app(broker, tmp_path):
    with Deployment(broker, tmp_path) as deployment:
        yield deployment
