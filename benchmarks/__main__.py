"""Runs streamdbn and its peers side by side, checks every output, and writes the figures into the docs.

python -m benchmarks [PART ...]
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import (
    arrays,
    compression,
    detection,
    growth,
    interfaces,
    journal,
    learning,
    page,
    pages,
    papers,
    scale,
    shapes,
    state_space,
    steady,
    throughput,
)
from benchmarks.pages import table
from benchmarks.peers.arrays import MAKERS
from tests.support.broker import Broker

PAGE = "docs/benchmarks.md"


@contextlib.contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def on_kafka(measure, directory, seed):
    with Broker(directory / measure.__module__ / measure.__name__) as broker:
        return measure(broker, directory, seed)


def run_throughput(directory, seed):
    found = on_kafka(throughput.measure, directory, seed)
    deciding = found.pop(throughput.DECIDING)
    lagged = found.pop(throughput.LAGGED)
    label = f"{throughput.DECIDING}, {deciding['events'] * 1000:.0f} events in 1,000 records"
    rows = [
        [name, f"{each['cpu_us']:.1f}", f"{round(each['records_per_second'], -3):,.0f}"]
        for name, each in (found | {label: deciding, throughput.LAGGED: lagged}).items()
    ]
    pages.fill(PAGE, "throughput", table(["Exactly once", "CPU µs a record", "Records a second"], rows))
    pages.bar_chart(
        "docs/cpu.svg",
        "CPU microseconds a record, exactly once (less is better)",
        {name: each["cpu_us"] for name, each in found.items()},
    )


def run_compression(directory, seed):
    pages.fill(PAGE, "compression", on_kafka(compression.measure, directory, seed))


def run_steady(directory, seed):
    pages.fill(PAGE, "steady", steady.measure(directory, seed))


def run_journal(directory, seed):
    pages.fill(PAGE, "journal", "\n\n".join(part(seed) for part in (journal.in_order, journal.uploads)))


def run_detection(directory, seed):
    if public := os.environ.get("STREAMDBN_PUBLIC_DATA"):
        pages.fill(PAGE, "detection", detection.measure(Path(public)))
    else:
        print("Skipped, since STREAMDBN_PUBLIC_DATA names no folder.")


def run_init(directory, seed):
    pages.fill(PAGE, "init", detection.measure_time(directory))


def run_million(directory, seed):
    rows = [
        [
            name,
            f"{each['cpu_us']:.1f}",
            f"{each['peak_bytes'] / 1e9:.2f} GB",
            f"{each['recovery_seconds']:.1f} s",
            f"{each['recovered_bytes'] / 1e9:.2f} GB",
            f"{each['compacted_bytes']:,.0f}",
        ]
        for name, each in on_kafka(scale.million, directory, seed).items()
    ]
    headings = [
        "1,000,000 entities",
        "CPU µs a record",
        "Peak memory",
        "Recovery",
        "Memory after it",
        "Compacted changelog, bytes an entity",
    ]
    pages.fill(PAGE, "million", table(headings, rows))


def run_mature(directory, seed):
    rows = []
    for entities, slices in [(100_000, 270), (1_000_000, 40)]:
        with Broker(directory / str(entities)) as broker:
            found = scale.full_journals(broker, directory, seed, entities, slices)
        rows.append(
            [
                f"{entities:,} x {slices}",
                f"{found['cpu_us']:.1f}",
                f"{found['peak_bytes'] / 1e9:.2f} GB",
                f"{found['recovery_seconds']:.1f} s",
                f"{found['journal_bytes']:,.0f}",
            ]
        )
    headings = ["Entities x slices", "CPU µs a record", "Peak memory", "Recovery", "Journal, bytes an entity"]
    pages.fill(PAGE, "mature", table(headings, rows))


def run_backlog(directory, seed):
    found = on_kafka(scale.long_backlog, directory, seed)
    rows = [
        ["Peak memory in each quarter of the run", ", ".join(f"{peak / 1e6:,.0f}" for peak in found["peaks"]) + " MB"],
        ["CPU a record, entities 800 to 950 slices old", f"{found['cpu_us']:.1f} µs"],
        ["The same for Kafka Streams, straight afterwards", f"{found['peer_cpu_us']:.1f} µs"],
        ["State written for each input record", f"{found['changelog_bytes']:,.0f} bytes"],
    ]
    pages.fill(PAGE, "backlog", table(["A backlog of 10,000,000 records", "streamdbn"], rows))


def run_arrays(directory, seed):
    with one_core():
        found = arrays.measure(seed)
    rows = [
        [
            f"{row['model']}, {row['entities']:,} x {row['slices']:,}",
            *(f"{row[name]:.3g}" for name in ["streamdbn", *MAKERS]),
            f"{min(row[name] for name in MAKERS) / row['streamdbn']:.1f}",
        ]
        for row in found
    ]
    pages.fill(PAGE, "arrays", table(["Model, entities x slices", "streamdbn", *MAKERS, "Best peer / streamdbn"], rows))


def run_state_space(directory, seed):
    with one_core():
        pages.fill(PAGE, "state-space", state_space.measure(seed))


def run_interfaces(directory, seed):
    pages.fill(PAGE, "interfaces", interfaces.measure(directory, seed))


def run_shapes(directory, seed):
    pages.fill(PAGE, "shapes", on_kafka(shapes.measure, directory, seed))


def run_growth(directory, seed):
    pages.fill(PAGE, "growth", growth.measure(directory, seed))


def run_learning(directory, seed):
    with one_core():
        pages.fill("docs/learning.md", "learning", learning.measure(directory, seed))


def run_page(directory, seed):
    pages.fill(PAGE, "page", table(["Request", "Median"], on_kafka(page.measure, directory, seed)))


def run_papers(directory, seed):
    with one_core():
        parts = {"state-spaces": papers.state_spaces(), "dummies": papers.dummies(), "baseline": papers.baseline(seed)}
        parts |= {"batmobile": papers.batmobile(directory, seed), "thrift": papers.thrift(seed)}
    for part, text in (parts | {"machine": f"Times are from {pages.machine()}."}).items():
        pages.fill("docs/papers.md", part, text)


PARTS = {name.removeprefix("run_"): part for name, part in dict(globals()).items() if name.startswith("run_")}

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"Unknown: {', '.join(unknown)}. The parts are {', '.join(PARTS)}.")
for name in sys.argv[1:] or PARTS:
    seed = int(time.time())
    print(f"{name}, with seed {seed}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[name](Path(scratch), seed)
    if name not in ("learning", "papers"):
        pages.fill(PAGE, "machine", f"Measured on {pages.machine()}.")
