"""Times a command as a user runs it."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int


def run_command(*arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "streamdbn", *map(str, arguments)]
    # An installed package has its bytecode cached.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    peak = 0
    # Not the usage that wait4 gives, which counts this process's memory from before the child's exec.
    while process.poll() is None:
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
        peak = int(found[1]) * 1024 if found else peak
        time.sleep(0.01)
    assert process.returncode == 0, command
    return Usage(time.perf_counter() - began, peak)


def timed(*arguments):
    return run_command(*arguments).seconds
