"""How much of the cache a fleet comes to use."""

import numpy as np
import pytest

from streamdbn.tracking.cache_limit import CacheLimit

CAPACITY = 32_000


@pytest.mark.parametrize("in_turn", [True, False], ids=["in turn", "at random"])
@pytest.mark.parametrize(("fleet", "rows"), [(9000, CAPACITY), (30_000, CAPACITY), (1_000_000, CAPACITY // 4)])
def test_only_a_fleet_that_gains_from_it_is_given_the_whole_cache(fleet, rows, in_turn):
    heard = np.arange(160_000) % fleet if in_turn else np.random.default_rng(0).integers(fleet, size=160_000)
    limit = CacheLimit(CAPACITY)
    for part in heard.reshape(-1, limit.rows).tolist():
        limit.note_eviction(list(dict.fromkeys(map(str, part))))
    assert limit.rows == rows
