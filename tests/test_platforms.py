import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from streamdbn.cli import commands, options
from tests.support.places import ROOT

_COMPILED = """
import os, sys
if os.geteuid() == 0 and sys.argv[1] == "locked":
    os.access = lambda path, mode: mode != os.W_OK  # no mode of a folder stops root
from streamdbn.native.jit import entry

@entry
def double(number):
    return 2 * number

double(1)
if sys.argv[1] == "locked":
    double(1.5)
print(len(double.stats.cache_hits), len(double.stats.cache_misses))
"""
_CALLED_BY_COMPILED_CODE = """
import sys
from streamdbn.native.jit import entry

@entry
def double(number):
    return 2 * number

@entry
def quadruple(number):
    return double(double(number))

print([globals()[name](1) for name in sys.argv[1:]], "numba.np.linalg" in sys.modules)
"""
_AS_INSTALLED_ON_WINDOWS = """
import sys
sys.modules.update(aiokafka=None, faust=None, mode=None, uvloop=None)
from streamdbn.cli import main
main()
"""


@pytest.mark.slow
def test_a_cache_of_machine_code_that_cannot_be_written_is_still_read(tmp_path):
    cache = tmp_path / "cache"
    (tmp_path / "program.py").write_text(_COMPILED)

    def hits_and_misses(mode):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(ROOT)}
        return subprocess.check_output([sys.executable, tmp_path / "program.py", mode], env=environment).split()

    assert hits_and_misses("open") == [b"0", b"1"]
    stored = [cache, *cache.rglob("*")]
    for path in stored:
        path.chmod(0o555)
    assert hits_and_misses("locked") == [b"1", b"1"]
    assert {cache, *cache.rglob("*")} == set(stored)


@pytest.mark.slow
def test_cached_machine_code_runs_without_the_compiler_and_can_still_be_compiled_into_a_caller(tmp_path):
    (tmp_path / "program.py").write_text(_CALLED_BY_COMPILED_CODE)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}

    def results_and_whether_compiled(*names):
        return subprocess.check_output([sys.executable, tmp_path / "program.py", *names], env=environment, text=True)

    assert results_and_whether_compiled("double") == "[2] True\n"
    assert results_and_whether_compiled("double") == "[2] False\n"
    assert results_and_whether_compiled("double", "quadruple") == "[2, 4] True\n"
    assert results_and_whether_compiled("quadruple") == "[4] False\n"


@pytest.mark.slow
def test_the_commands_that_need_no_broker_need_nothing_that_windows_lacks(tmp_path):
    config = ROOT / "config/pump.yaml"
    evidence = tmp_path / "evidence.jsonl"
    for arguments in (["simulate", config, "-o", evidence], ["inspect", config], ["replay", config, evidence]):
        done = subprocess.run(
            [sys.executable, "-c", _AS_INSTALLED_ON_WINDOWS, *arguments], capture_output=True, cwd=ROOT
        )
        assert done.returncode == 0, done.stderr
    assert b'"posterior"' in done.stdout


@pytest.mark.parametrize("arguments", ["run x", "check x", "backfill x y", "notify x", "simulate x --kafka", "demo"])
def test_on_windows_a_command_that_needs_kafka_says_where_to_run_it(arguments, monkeypatch):
    monkeypatch.setattr(options, "sys", SimpleNamespace(platform="win32"))
    assert "Use WSL" in str(CliRunner().invoke(commands.app, arguments).exception)
