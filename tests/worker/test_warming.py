"""A worker leaves its compiling to another process."""

import os
import pickle
import subprocess
import sys

import pytest

from streamdbn import load_config
from tests.support.places import ROOT

pytestmark = pytest.mark.slow


def test_only_an_entry_that_is_not_yet_on_disk_would_be_saved(tmp_path):
    program = """
from streamdbn.native.jit import would_be_saved
from streamdbn.worker.kafka import framing, outbox
from streamdbn.tracking.waves import track
print(would_be_saved(framing.frame), outbox.warm_up(), would_be_saved(framing.frame), would_be_saved(track))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    ran = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=300)
    assert ran.stdout.split() == ["True", "None", "False", "True"], ran.stderr


@pytest.mark.parametrize("name", ["telegraf", "vibration"])
def test_the_compiling_process_takes_the_workers_config(name):
    config = pickle.dumps(load_config(ROOT / f"config/{name}.yaml"))
    command = [sys.executable, "-P", "-m", "streamdbn.worker.warming"]
    ran = subprocess.run(command, input=config, capture_output=True, timeout=600)
    assert (ran.returncode, ran.stderr) == (0, b"")
