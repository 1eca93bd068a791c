"""Writes measured figures into the marked parts of the docs."""

import os
import platform
import re
from pathlib import Path

from benchmarks.workloads import ROOT


def table(headings, rows):
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def machine():
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = found[1] if (found := re.search(r"model name\s*: (.*)", info)) else platform.processor()
    vectors = " with AVX-512" if "avx512f" in info else " with AVX2" if "avx2" in info else ""
    return f"{os.cpu_count()} cores of an {name}{vectors}, Python {platform.python_version()}"


def fill(page, part, text):
    path = ROOT / page
    start, end = f"<!-- {part} -->", f"<!-- /{part} -->"
    before, _, rest = path.read_text().partition(start)
    assert end in rest, f"{page} has no part called {part}"
    path.write_text(f"{before}{start}\n{text}\n{rest[rest.index(end) :]}")


def bar_chart(path, title, values):
    """Horizontal bars. The first is ours."""
    scale, parts = 380 / max(values.values()), []
    for k, (label, value) in enumerate(values.items()):
        y = 40 + 32 * k
        parts += [
            f'<text x="150" y="{y + 16}" text-anchor="end">{label}</text>',
            f'<rect x="160" y="{y}" width="{value * scale:.0f}" height="22" fill="{"#999" if k else "#1f6fb2"}"/>',
            f'<text x="{166 + value * scale:.0f}" y="{y + 16}">{value:.1f}</text>',
        ]
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="600" height="{48 + 32 * len(values)}" '
        'font-family="sans-serif" font-size="14">'
    )
    frame = f'<rect width="100%" height="100%" fill="#fff"/><text x="10" y="22" font-weight="bold">{title}</text>'
    (ROOT / path).write_text("\n".join([head, frame, *parts, "</svg>\n"]))
