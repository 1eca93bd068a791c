import contextlib

import pytest

from tests.support.notifying import Alertmanager, Hook, Notifying


@pytest.fixture
def app(broker, tmp_path):
    with Notifying(broker, tmp_path) as deployment:
        yield deployment


@pytest.fixture
def new_hook():
    with contextlib.ExitStack() as hooks:
        yield lambda **options: hooks.enter_context(Hook(**options))


@pytest.fixture
def hook(new_hook):
    return new_hook()


@pytest.fixture
def new_alertmanager(alertmanager_program, hook, tmp_path):
    """Each tells `hook` what it would tell a person."""
    with contextlib.ExitStack() as started:
        yield lambda: started.enter_context(Alertmanager(alertmanager_program, tmp_path, hook.url))


@pytest.fixture
def alertmanager(new_alertmanager):
    return new_alertmanager()
