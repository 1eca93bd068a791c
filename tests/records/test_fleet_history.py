"""The history behind the page, against the posteriors and alerts that an operator with no observer publishes."""

import json

import numpy as np
import pytest

import streamdbn
from streamdbn.config import build_config
from streamdbn.fleet.entity_view import view_entity
from streamdbn.fleet.history import History
from streamdbn.fleet.layout import MOST_MEASURES, read_layout
from streamdbn.fleet.ranking import Choice, choose, describe
from streamdbn.ingest.messages import Messages
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.tracking.tracker import Tracker
from tests.support import models
from tests.support.deployment import DECISIONS
from tests.support.evidence import disorderly

START, MINUTE = 1_700_000_040, 1_700_000_040 // 60
RULES = DECISIONS | {"forecasts": DECISIONS["forecasts"] | {"life": {"variable": "health", "until": "failed"}}}


def settings(**sections):
    return {"model": streamdbn.build_model(models.pump()), "time": {"slice": "1m"}, **sections}


def reading(entity, minute, temperature=60.0, **more):
    return {"entity": entity, "time": START + 60 * minute, "temperature": temperature, **more}


class Watched:
    def __init__(self, sections=RULES, cache_bytes=1 << 24, **options):
        self.processor = Processor(CompiledModel(build_config(settings(**sections)), cache_bytes=cache_bytes))
        self.history, self.tracker = History(self.processor.compiled, **options), Tracker(self.processor.compiled)
        self.processor.observer = self.history.observe
        self.labels = [measure.label for measure in self.history.layout.measures]

    def take(self, records, batch=1000, tracker=None):
        for start in range(0, len(records), batch):
            values = [json.dumps(record).encode() for record in records[start : start + batch]]
            self.processor.process(tracker or self.tracker, Messages(values, np.arange(len(values))), 2 * 10**15)
        return self

    def rank(self, label="failing", count=1000, **options):
        choice = Choice(self.labels.index(label), count, **options)
        return describe(self.history, choice, *choose(self.history, choice))

    def names(self, *arguments, **options):
        return [row.entity for row in self.rank(*arguments, **options).rows]

    def view(self, entity, most=1000):
        return view_entity(self.history, self.processor.alert_encoder, self.tracker, entity, most)

    def series(self, entity, label):
        view = self.view(entity)
        return dict(zip(view.slices, view.series[self.labels.index(label)], strict=True))


def published(records):
    """The last record of each entity and slice, and the alerts."""
    output, last = streamdbn.Operator(settings(**RULES)).process(records), {}
    for record in output.posteriors:
        last.setdefault(record["entity"], {})[record["slice"]] = record
    return last, output.alerts


@pytest.mark.parametrize(
    ("batch", "cache_bytes", "publish"),
    [(1000, 1 << 24, {}), (7, 12_000, {}), (50, 1 << 24, {"when": "slice", "min_change": 0.2})],
    ids=["at once", "with evictions", "thinned"],
)
def test_charts_hold_the_last_posterior_of_every_slice(batch, cache_bytes, publish):
    records = disorderly(models.pump(), 5, 900, 12)
    watched, (last, alerts) = (
        Watched(RULES | {"publish": publish}, cache_bytes).take(records, batch),
        published(records),
    )
    assert len(last) == watched.rank().entities == 12
    for entity, slices in last.items():
        worn = {number: record["posterior"]["health"]["worn"] for number, record in slices.items()}
        soon = {number: record["forecast"]["soon"] for number, record in slices.items()}
        assert watched.series(entity, "health=worn") == pytest.approx(worn, abs=1e-6)
        assert watched.series(entity, "failing") == pytest.approx(soon, abs=1e-6)
        own, view = [event for event in alerts if event["entity"] == entity], watched.view(entity)
        assert [event.id for event in view.events] == [event["id"] for event in own][-20:] != []
        edges = [edge for spell in view.alerts[0].spells for edge in spell if edge is not None]
        assert edges == [event["slice"] for event in own if event["alert"] == "failing"]


def test_the_ranking_follows_the_newest_posteriors_and_survives_a_restart():
    records = [record for record in disorderly(models.pump(), 6, 600, 40) if "reset" not in record]
    before, (last, alerts) = Watched().take(records), published(records)
    newest = {entity: slices[max(slices)] for entity, slices in last.items()}
    states = {event["entity"]: event["state"] for event in alerts if event["alert"] == "failing"}
    firing = {entity for entity, state in states.items() if state == "firing"}
    assert 0 < len(firing) < 40
    before.tracker.take_changes()
    after = Watched()
    after.tracker = Tracker(after.tracker.compiled, EntityStore(dict(before.tracker.store.rows)))
    after.history.survey(after.tracker, list(after.tracker.store.rows))
    for watched in (before, after):
        for label, sign, read in [
            ("failing", -1, lambda record: record["forecast"]["soon"]),
            ("life.mean", 1, lambda record: record["forecast"]["life"]["mean"]),
            ("surprise", -1, lambda record: record["surprise"]["overall"]),
        ]:
            expected = sorted(map(read, newest.values()), key=lambda value: sign * value)
            for order, reverse in [(expected[:9], False), (expected[::-1], True)]:
                found = [read(newest[name]) for name in watched.names(label, len(order), reverse=reverse)]
                assert found == pytest.approx(order, rel=1e-6)
        assert set(watched.names(firing=0)) == firing
        assert watched.rank().firing[0] == len(firing)
        assert sorted(watched.names(search="E3")) == sorted(name for name in newest if "e3" in name)
    entity = min(firing)
    assert after.view(entity).slices == sorted(last[entity])[-4:]
    assert after.view(entity).alerts[0].spells == [(None, None)]
    assert not after.tracker.take_changes()


def test_pages_of_equal_values_neither_overlap_nor_skip():
    watched = Watched().take([reading(f"p{k}", 0) for k in range(300)])
    pages = [watched.names(count=end)[end - 25 :] for end in range(25, 301, 25)]
    assert len({name for page in pages for name in page}) == 300


@pytest.mark.parametrize("batch", [1, 100])
def test_a_deleted_entity_leaves_nothing_behind(batch):
    hot = [reading(entity, minute, 90.0) for minute in range(8) for entity in "ab"]
    deletes = [{"entity": entity, "time": START + 480, "delete": True} for entity in ("a", "b", "unknown")]
    watched = Watched().take([*hot, *deletes, reading("b", 9), reading("c", 9)], batch)
    assert (sorted(watched.names()), watched.rank().firing[0], watched.view("a")) == (["b", "c"], 0, None)
    for view in map(watched.view, "bc"):
        assert (view.slices, view.events) == ([MINUTE + 9], [])


def test_a_reset_clears_the_risk_and_its_repeat_does_not():
    reset = {"entity": "a", "time": START + 180, "reset": True}
    watched = Watched().take([*(reading("a", minute, 90.0) for minute in range(3)), reading("b", 0), reset])
    assert [(row.entity, row.slice, row.firing) for row in watched.rank().rows] == [("b", MINUTE, []), ("a", None, [])]
    assert (watched.view("a").latest, len(watched.view("a").slices)) == (None, 3)
    watched.take([reading("a", 4), reset])
    assert watched.rank(search="a").rows[0].slice == MINUTE + 4


def test_one_wrong_future_time_is_not_drawn_or_ranked():
    minutes = [0, 1, 100_000, *range(2, 12)]
    watched = Watched().take([reading("a", minute) for minute in minutes], batch=1)
    assert watched.view("a").slices == [MINUTE + minute for minute in range(12)]
    assert watched.rank().rows[0].slice == MINUTE + 11


def test_a_full_ring_shortens_trails_but_not_that_of_an_entity_opened_or_named():
    records = [reading(f"p{k}", minute, 60.0 + k + minute % 5) for minute in range(60) for k in range(10)]
    watched, (last, _) = Watched(budget=8000).take(records[:10]), published(records)
    watched.view("p0")
    watched.take(records[10:])
    assert watched.view("p0").slices == sorted(last["p0"])
    named = Watched(budget=8000, only=["p2"]).take(records)
    assert [(len(each.slices), each.whole) for each in (named.view("p2"), named.view("p2", 9))] == [
        (60, True),
        (9, False),
    ]
    found = watched.series("p1", "soon")
    assert 4 < len(found) < 20 and not watched.view("p1").whole
    assert found == pytest.approx({n: last["p1"][n]["forecast"]["soon"] for n in sorted(last["p1"])[-len(found) :]})


def test_a_dropped_shard_takes_its_entities_and_frees_their_places():
    watched = Watched()
    other = Tracker(watched.processor.compiled)
    watched.take([reading("a", 0)]).take([reading("b", minute, 90.0) for minute in range(9)], tracker=other)
    assert watched.names() == ["b", "a"]
    watched.history.keep_only([watched.tracker])
    watched.take([reading("c", 9), reading("a", 1)])
    assert (sorted(watched.names()), watched.history.size, watched.rank().firing[0]) == (["a", "c"], 2, 0)
    assert (watched.view("c").slices, watched.view("c").events) == ([MINUTE + 9], [])


@pytest.mark.parametrize(
    ("sections", "label"),
    [
        (RULES, "failing"),
        ({"forecasts": RULES["forecasts"], "alerts": {"odd": RULES["alerts"]["odd"]}}, "soon"),
        ({"publish": {"variables": ["health", "duty"]}}, "health=failed"),
        ({"publish": {"variables": []}}, "log_likelihood"),
    ],
)
def test_the_default_ranking(sections, label):
    watched = Watched(sections).take([reading("a", 0)])
    assert watched.labels[watched.history.layout.risk] == label
    assert watched.view("a").slices == [MINUTE]


def test_a_model_with_too_many_numbers_says_how_many_are_left_out():
    wide = {"name": "wide", "variables": {"x": {"states": list(range(300)), "table": [1 / 300] * 300}}}
    wide["variables"]["y"] = {"parents": ["x"], "gaussian": {"mean": list(range(300)), "sd": [1] * 300}}
    layout, _ = read_layout(CompiledModel(build_config(settings() | {"model": streamdbn.build_model(wide)})))
    assert (len(layout.measures), layout.left_out) == (MOST_MEASURES, 300 - MOST_MEASURES)
