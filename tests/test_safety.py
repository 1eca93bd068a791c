import os
import shutil
import stat
import subprocess
import sys

import pytest

from streamdbn.outputs import replacing
from tests.support.places import ROOT

_NAME_IN_CACHE = """
from streamdbn.tracking.waves import track
print(track.py_func.__qualname__)
"""


def test_an_output_is_on_the_disk_before_it_takes_its_name(tmp_path, monkeypatch):
    target, synced = tmp_path / "model.yaml", []

    def note(descriptor):
        status = os.fstat(descriptor)
        synced.append((status.st_size if stat.S_ISREG(status.st_mode) else "folder", target.exists()))

    monkeypatch.setattr(os, "fsync", note)
    with replacing(target) as file:
        file.write(b"12345")
    assert synced == [(5, False), ("folder", True)]


@pytest.mark.slow
def test_machine_code_is_not_reused_after_a_change_in_another_package(tmp_path):
    shutil.copytree(ROOT / "streamdbn", tmp_path / "streamdbn", ignore=shutil.ignore_patterns("__pycache__"))

    def name_in_cache():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", _NAME_IN_CACHE], cwd=tmp_path, env=environment)

    before = name_in_cache()
    assert name_in_cache() == before
    settings = tmp_path / "streamdbn/config/forecasts.py"
    settings.write_text(settings.read_text().replace('"p05": 0.05', '"p10": 0.1'))
    assert name_in_cache() != before
