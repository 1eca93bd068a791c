"""One batch for several trackers gives each what a batch of its own would."""

import json

import numpy as np
import pytest

from streamdbn import Operator
from streamdbn.ingest.messages import Messages
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CACHE_BYTES, CompiledModel
from streamdbn.tracking.stored.header import as_first_edition
from tests.support import models

START = 1_700_000_040
NOW = 2 * 10**15
TRACKERS = 4
ALERTS = {"worn": {"when": "health=worn", "raise": 0.6, "clear": 0.3}, "quiet": {"when": "silent", "after": "5m"}}
CONFIGS = {
    "plain": {},
    "alerts": {"alerts": ALERTS},
    "held slices": {"alerts": ALERTS, "publish": {"when": "slice"}},
}


def stream(seed):
    """With late, bad and final records, and silences. Every seed has the same names, and a clock of its own."""
    generator = np.random.default_rng(seed)
    for count in range(500):
        minute = 1000 * (seed % 2) + count // 4 - generator.choice([0, 1, 20, 400], p=[0.85, 0.05, 0.08, 0.02])
        name = f"p{generator.integers(3 if count % 100 < 60 else 6)}"
        kinds = [{"temperature": generator.uniform(55, 85)}, {"temperature": "hot"}, {"reset": True}, {"delete": True}]
        fields = generator.choice(kinds, p=[0.94, 0.05, 0.005, 0.005])
        yield json.dumps({"entity": name, "time": START + 60 * int(minute), **fields}).encode()


def stored(operator):
    operator.settle()
    rows = {name: as_first_edition(row) for name, row in operator.store.rows.items()}
    return rows, operator.store.pages.everything(), operator.store.clock


@pytest.mark.parametrize("cache_bytes", [CACHE_BYTES, 20_000], ids=["roomy", "evicting"])
@pytest.mark.parametrize("sections", CONFIGS.values(), ids=CONFIGS)
def test_each_tracker_gets_its_own_output_and_state(sections, cache_bytes):
    config = models.operator(models.pump(), None, {"slice": "1m", "reorder": "64m"}, **sections).config
    shared = Processor(CompiledModel(config, cache_bytes=cache_bytes))
    together = [Operator.of_partition(shared, {}) for _ in range(TRACKERS)]
    apart = [Operator.of_partition(Processor(CompiledModel(config)), {}) for _ in range(TRACKERS)]
    streams = [list(stream(seed)) for seed in range(TRACKERS)]
    generator = np.random.default_rng(0)
    while any(streams):
        batches = [[own.pop(0) for _ in range(min(generator.integers(30), len(own)))] for own in streams]
        values = [value for batch in batches for value in batch]
        positions = np.concatenate([np.arange(len(batch)) for batch in batches])
        trackers = [each.tracker for each in together]
        output = shared.process_together(trackers, list(map(len, batches)), Messages(values, positions), NOW)
        owners = np.concatenate([[], *output.owners])
        notices = output.notices_by_owner()
        for owner, batch in enumerate(batches):
            alone = apart[owner].apply(Messages(batch, np.arange(len(batch))), NOW / 10**6)
            assert [output.posteriors[index] for index in np.flatnonzero(owners == owner)] == alone.posteriors
            assert notices[owner].alerts == alone.alerts
            assert notices[owner].rejections == alone.rejections
    assert list(map(stored, together)) == list(map(stored, apart))
    assert all(pages for _, pages, _ in map(stored, apart))
    assert shared.reasons["late"] and shared.reasons["bad_value"]
    assert bool(shared.counts["alerts"]) == bool(sections)
