"""What the journal costs, with no broker: CPU, bytes of state, uploads and memory.

python -m benchmarks.journal            # under a minute
python -m benchmarks.journal memory     # 100,000 entities with 300 slices each, and a million with 40: three minutes
python -m benchmarks.journal memory 0.1 # a tenth as many entities
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks import workloads
from benchmarks.pages import table
from streamdbn.config import build_config
from streamdbn.ingest.messages import Messages
from streamdbn.operator.processor import Processor
from streamdbn.operator.stream import Operator
from streamdbn.simulation import Simulation
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.stored.store import collect_changes

_BATCH = 8192
_GROUP = 250  # entities
_LIVE_SLICES = 3
_KAFKA_RECORD_BYTES = 9  # that Kafka adds to a key and a value


class Partition:
    """Commits as a worker does, and counts the state that it would write."""

    def __init__(self, **time_settings):
        model = str(workloads.model_path("fleet"))
        self.config = build_config({"model": model, "time": {"slice": "1m", **time_settings}})
        processor = Processor(CompiledModel(self.config))
        processor.warm_up()
        self.operator = Operator.of_partition(processor, {})
        self.records = 0
        self.state_bytes = 0
        self.seconds = 0.0

    def apply(self, values, records_a_commit):
        began = time.process_time()
        for start in range(0, len(values), _BATCH):
            batch = values[start : start + _BATCH]
            output = self.operator.apply(Messages(batch, self.records + np.arange(len(batch))))
            assert output.lines is not None and not output.rejected
            commits = (self.records + len(batch)) // records_a_commit > self.records // records_a_commit
            self.records += len(batch)
            if commits:
                self._commit()
        self.seconds += time.process_time() - began

    def _commit(self):
        self.operator.tracker.pack()
        keys, values, _ = collect_changes([self.operator.store])
        pages = self.operator.store.pages.take_changes()
        self.state_bytes += int(keys.lengths.sum() + np.maximum(values.lengths, 0).sum())
        self.state_bytes += sum(map(len, pages)) + sum(map(len, filter(None, pages.values())))
        self.state_bytes += _KAFKA_RECORD_BYTES * (len(keys.lengths) + len(pages))

    def slices(self, entities, count, seed):
        return (chunk.values for chunk in Simulation(self.config, entities, count, seed).chunks(1))


def in_order(seed):
    rows = []
    cases = {"A backlog": (2000, 40_000), "Caught up: every record is committed": (1000, 1000)}
    for label, (entities, records_a_commit) in cases.items():
        partition = Partition()
        for values in partition.slices(entities, 400, seed):
            partition.apply(values, records_a_commit)
        cpu = 1e6 * partition.seconds / partition.records
        rows.append([label, f"{cpu:.2f}", f"{partition.state_bytes / partition.records:.0f}"])
    return table(["400 slices in order", "CPU µs a record", "State bytes a record"], rows)


def uploads(seed):
    rows = []
    for entities, missed in [(1000, 60), (100, 1000), (10, 5000)]:
        partition = Partition(reorder="7d")
        slices = list(partition.slices(entities, 10 + 2 * missed, seed))
        for values in slices[:10] + slices[10 + missed :]:
            partition.apply(values, _BATCH)
        published = partition.operator.counts["posteriors"]
        partition.seconds = 0.0
        partition.apply([value for values in slices[10 : 10 + missed] for value in values], _BATCH)
        published = partition.operator.counts["posteriors"] - published
        late = entities * missed
        rows.append(
            [
                f"{missed:,}, from {entities:,} entities",
                f"{1e6 * partition.seconds / late:.1f}",
                f"{published / late:.1f}",
            ]
        )
    return table(["Slices uploaded, after as many live ones", "CPU µs a late record", "Posteriors for each"], rows)


def _renamed(text, groups):
    """The records of one group of entities, under the names of each of these groups."""
    return [value for group in groups for value in text.replace(b'"fleet-', b'"%d-' % group).split(b"\n")]


def _peak_bytes(entities, slices, seed):
    """Each group sends its past in turn, which is quick. Then all send live records, whose CPU is measured."""
    partition = Partition()
    texts = [b"\n".join(values) for values in partition.slices(_GROUP, slices, seed)]
    groups = range(entities // _GROUP)
    past = b"\n".join(texts[:-_LIVE_SLICES])
    for group in groups:
        partition.apply(_renamed(past, [group]), 40_000)
    partition.seconds = 0.0
    at_once = _BATCH // _GROUP
    for text in texts[-_LIVE_SLICES:]:
        for first in groups[::at_once]:
            partition.apply(_renamed(text, groups[first : first + at_once]), _BATCH)
    assert len(partition.operator.store.rows) == entities
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, partition.seconds / (entities * _LIVE_SLICES)


def memory(seed, share=1.0):
    rows = []
    for most, slices in [(100_000, 300), (1_000_000, 40)]:
        entities = round(share * most / _GROUP) * _GROUP
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            peak, seconds = pool.submit(_peak_bytes, entities, slices, seed).result()
        rows.append([f"{entities:,} x {slices}", f"{peak / 1e6:,.0f} MB", f"{1e6 * seconds:.1f}"])
    return table(["Entities x slices", "Peak memory", "CPU µs a record"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["memory"]:
        print(memory(1, *map(float, sys.argv[2:])))
    else:
        for part in (in_order, uploads):
            print(part(seed=1), end="\n\n", flush=True)
