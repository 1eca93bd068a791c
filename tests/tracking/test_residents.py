"""Several stores in one cache."""

from streamdbn.config import build_config
from streamdbn.model import build_model
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.residents import Residents, locate_together
from streamdbn.tracking.stored.store import EntityStore
from tests.support import models


def sharing(count):
    config = build_config({"model": build_model(models.pump()), "time": {"slice": "step"}})
    active = CompiledModel(config, cache_bytes=100_000).active
    return active, [Residents(active, EntityStore(), 1000) for _ in range(count)]


def test_stores_are_located_together_only_if_all_their_entities_fit():
    active, (first, second) = sharing(2)
    names = [f"e{k}" for k in range(active.capacity)]
    locate_together([(first, names[:1])])
    rows = locate_together([(first, names[:2] * 2), (second, names[:-2])])
    assert [active.names[row] for row in rows] == names[:2] * 2 + names[:-2]
    assert len(set(rows)) == active.capacity
    assert locate_together([(first, names[:2]), (second, names[:-1])]) is None


def test_each_changed_row_goes_to_its_own_store_even_if_another_store_is_gone():
    active, residents = sharing(3)
    rows = locate_together(list(zip(residents, [["a", "both"], ["lost"], ["both", "c", "unchanged"]], strict=True)))
    active.cache.entities["noticed"][rows] = 1
    active.cache.entities["changed"][rows[:-1]] = 1
    active.touch(rows[::-1])
    del residents[1]
    active.pack()
    assert [sorted(each.tenant.store.take_changes()) for each in residents] == [[b"a", b"both"], [b"both", b"c"]]
