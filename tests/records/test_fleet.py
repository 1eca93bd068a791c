"""What the page and the plots show, against the posteriors and alerts that an operator with no observer publishes."""

import json

import msgspec
import numpy as np
import pytest

import streamdbn
from streamdbn.config import build_config
from streamdbn.fleet.digits import shortened
from streamdbn.fleet.entity_view import view_entity
from streamdbn.fleet.journal_viewer import JournalViewer
from streamdbn.fleet.layout import MOST_MEASURES, read_layout
from streamdbn.fleet.ranking import Choice, choose, describe
from streamdbn.fleet.recording import Recording
from streamdbn.fleet.roster import Roster
from streamdbn.ingest.messages import Messages
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.tracking.tracker import Tracker
from streamdbn.worker.web.recent_views import RecentViews
from tests.support import models
from tests.support.deployment import DECISIONS
from tests.support.evidence import disorderly

START = 1_700_000_040
MINUTE = START // 60
RULES = DECISIONS | {"forecasts": DECISIONS["forecasts"] | {"life": {"variable": "health", "until": "failed"}}}


def settings(**sections):
    return {"model": streamdbn.build_model(models.pump()), "time": {"slice": "1m"}, **sections}


def reading(entity, minute, temperature=60.0, **more):
    return {"entity": entity, "time": START + 60 * minute, "temperature": temperature, **more}


class Watched:
    """An operator with all that the page and the plots put on it."""

    def __init__(self, sections=RULES, cache_bytes=1 << 24, **recording):
        self.processor = Processor(CompiledModel(build_config(settings(**sections)), cache_bytes=cache_bytes))
        self.tracker = Tracker(self.processor.compiled)
        self.roster = Roster(self.processor.compiled)
        self.recording = Recording(self.processor, **recording)
        self.viewer = JournalViewer(self.processor)
        self.processor.observer = self.observe
        self.labels = [measure.label for measure in self.roster.layout.measures]

    def observe(self, trackers, outcome):
        self.roster.observe(trackers, outcome)
        self.recording.observe(outcome)

    def take(self, records, batch=1000, tracker=None):
        tracker = tracker or self.tracker
        for start in range(0, len(records), batch):
            values = [json.dumps(record).encode() for record in records[start : start + batch]]
            self.processor.process(tracker, Messages(values, np.arange(len(values))), 2 * 10**15)
        self.processor.obey(tracker, tracker.held_back())
        tracker.take_changes()
        return self

    def rank(self, label="failing", count=1000, **options):
        choice = Choice(self.labels.index(label), count, **options)
        return describe(self.roster, choice, choose(self.roster, choice))

    def names(self, *arguments, **options):
        return [row.entity for row in self.rank(*arguments, **options).rows]

    def on_page(self, entity):
        return self.viewer.view(self.tracker, entity)

    def in_plot(self, entity):
        (place,) = self.roster.find([entity])
        past = self.recording.past(entity, self.roster.newest[place], self.roster.firing[place].tolist())
        return view_entity(self.processor.compiled, self.roster.sources, entity, past)

    def series(self, view, label):
        return dict(zip(view.slices, view.series[self.labels.index(label)], strict=True))


def published(records, sections=RULES):
    """The last record of each entity and slice, and the alerts."""
    operator = streamdbn.Operator(settings(**sections))
    outputs = [operator.process(records), operator.flush()]
    last = {}
    for output in outputs:
        for record in output.posteriors:
            last.setdefault(record["entity"], {})[record["slice"]] = record
    return last, [event for output in outputs for event in output.alerts]


def without_resets(records):
    return [record for record in records if "reset" not in record]


BATCHINGS = {
    "at once": (1000, 1 << 24, {}),
    "with evictions": (7, 12_000, {}),
    "thinned": (50, 1 << 24, {"when": "slice", "min_change": 0.2}),
}


@pytest.mark.parametrize(("batch", "cache_bytes", "publish"), BATCHINGS.values(), ids=BATCHINGS)
def test_a_plot_holds_the_last_posterior_of_every_slice(batch, cache_bytes, publish):
    records = disorderly(models.pump(), 5, 900, 12)
    watched = Watched(RULES | {"publish": publish}, cache_bytes).take(records, batch)
    last, alerts = published(records)
    assert len(last) == watched.rank().entities == 12
    for entity, slices in last.items():
        view = watched.in_plot(entity)
        worn = {number: record["posterior"]["health"]["worn"] for number, record in slices.items()}
        soon = {number: record["forecast"]["soon"] for number, record in slices.items()}
        assert watched.series(view, "health=worn") == pytest.approx(worn, abs=1e-6)
        assert watched.series(view, "failing") == pytest.approx(soon, abs=1e-6)
        own = [event["slice"] for event in alerts if (event["entity"], event["alert"]) == (entity, "failing")]
        assert [edge for spell in view.alerts[0].spells for edge in spell if edge is not None] == own


@pytest.mark.parametrize(("batch", "cache_bytes", "publish"), BATCHINGS.values(), ids=BATCHINGS)
def test_the_page_has_every_slice_its_expected_readings_and_each_alerts_last_firing(batch, cache_bytes, publish):
    records = without_resets(disorderly(models.pump(), 5, 600, 8))
    watched = Watched(RULES | {"publish": publish}, cache_bytes).take(records, batch)
    last, _ = published(records, RULES | {"publish": {"expected": True}})
    _, alerts = published(records)
    for entity, slices in last.items():
        view = msgspec.json.decode(msgspec.json.encode(watched.on_page(entity)))
        own = [slices[number] for number in sorted(slices)]
        assert view["slices"] == sorted(slices)
        assert view["series"][0] == pytest.approx([record["forecast"]["soon"] for record in own], rel=1e-6)
        continuous = [sensor for sensor in view["sensors"] if "states" not in sensor]
        assert [sensor["name"] for sensor in continuous] == ["vibration", "temperature"]
        for sensor in continuous:
            for key in ("read", "mean", "sd"):
                assert sensor[key] == pytest.approx([record["expected"][sensor["name"]][key] for record in own])
        firings = {event["alert"]: event for event in alerts if (event["entity"], event["state"]) == (entity, "firing")}
        assert {event["alert"]: event for event in view["events"] if event["state"] == "firing"} == firings != {}


def test_the_ranking_follows_the_newest_posteriors_and_survives_a_restart():
    records = without_resets(disorderly(models.pump(), 6, 600, 40))
    before = Watched().take(records)
    last, alerts = published(records)
    newest = {entity: slices[max(slices)] for entity, slices in last.items()}
    states = {event["entity"]: event["state"] for event in alerts if event["alert"] == "failing"}
    firing = {entity for entity, state in states.items() if state == "firing"}
    assert 0 < len(firing) < 40
    after = Watched()
    after.tracker = Tracker(after.tracker.compiled, EntityStore(dict(before.tracker.store.rows)))
    after.roster.survey(after.tracker, list(after.tracker.store.rows))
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
        assert watched.rank(search="E3", firing=0).hidden == sum("e3" not in name for name in firing)
        for row in watched.rank().rows:
            scores = newest[row.entity]["surprise"]["sensors"]
            assert row.sensor == (max(scores, key=scores.get) if max(scores.values()) > 0 else None)
    assert not after.tracker.take_changes()


def test_pages_of_equal_values_neither_overlap_nor_skip():
    watched = Watched().take([reading(f"p{k}", 0) for k in range(300)])
    pages = [watched.names(count=end)[end - 25 :] for end in range(25, 301, 25)]
    assert len({name for page in pages for name in page}) == 300


def test_held_entities_are_described_whether_or_not_they_still_match():
    watched = Watched().take([*(reading("hot", minute, 90.0) for minute in range(3)), reading("cool", 0)])
    rows = watched.rank(firing=0, held=["cool", "unknown", "hot"]).rows
    assert [(row.entity, row.matches) for row in rows] == [("cool", False), ("hot", True)]


@pytest.mark.parametrize("batch", [1, 100])
def test_a_deleted_entity_leaves_nothing_behind(batch):
    hot = [reading(entity, minute, 90.0) for minute in range(8) for entity in "ab"]
    deletes = [{"entity": entity, "time": START + 480, "delete": True} for entity in ("a", "b", "unknown")]
    watched = Watched().take([*hot, *deletes, reading("b", 9), reading("c", 9)], batch)
    assert sorted(watched.names()) == ["b", "c"]
    assert watched.rank().firing[0] == 0
    assert watched.on_page("a") is None
    for view in [*map(watched.on_page, "bc"), *map(watched.in_plot, "bc")]:
        assert (view.slices, view.events) == ([MINUTE + 9], [])


def test_a_reset_clears_the_risk_and_its_repeat_does_not():
    reset = {"entity": "a", "time": START + 180, "reset": True}
    watched = Watched().take([*(reading("a", minute, 90.0) for minute in range(3)), reading("b", 0), reset])
    assert [(row.entity, row.slice, row.firing) for row in watched.rank().rows] == [("b", MINUTE, []), ("a", None, [])]
    assert (watched.on_page("a").reset, watched.on_page("a").slices) == (MINUTE + 3, [])
    assert len(watched.in_plot("a").slices) == 3
    watched.take([reading("a", 4), reset])
    assert watched.rank(search="a").rows[0].slice == MINUTE + 4
    assert (watched.on_page("a").reset, watched.on_page("a").slices) == (None, [MINUTE + 4])


def test_one_wrong_future_time_is_not_drawn_or_ranked():
    minutes = [0, 1, 100_000, *range(2, 12)]
    watched = Watched().take([reading("a", minute) for minute in minutes], batch=1)
    assert watched.on_page("a").slices == watched.in_plot("a").slices == [MINUTE + minute for minute in range(12)]
    assert watched.rank().rows[0].slice == MINUTE + 11


def test_a_late_upload_is_drawn_and_leaves_the_ranking_on_the_newest_slice():
    minutes = [0, *range(40, 50), *range(1, 40)]
    records = [reading("a", minute, 60.0 + minute / 4) for minute in minutes]
    watched = Watched().take(records, batch=7)
    last, _ = published(sorted(records, key=lambda record: record["time"]))
    soon = {number: record["forecast"]["soon"] for number, record in last["a"].items()}
    for view in (watched.on_page("a"), watched.in_plot("a")):
        assert watched.series(view, "soon") == pytest.approx(soon)
    (row,) = watched.rank().rows
    assert (row.slice, row.value) == (MINUTE + 49, pytest.approx(soon[MINUTE + 49]))


def test_a_full_recording_shortens_a_plot_but_not_that_of_an_entity_that_is_named():
    records = [reading(f"p{k}", minute, 60.0 + minute % 5) for minute in range(60) for k in range(30)]
    last, _ = published(records)
    named = Watched(most_bytes=40_000, only=["p2"]).take(records, 90).in_plot("p2")
    assert (named.slices, named.whole) == (sorted(last["p2"]), True)
    watched = Watched(most_bytes=40_000).take(records, 90)
    found = watched.series(watched.in_plot("p1"), "soon")
    assert 0 < len(found) < 20 and not watched.in_plot("p1").whole
    assert found == pytest.approx({n: last["p1"][n]["forecast"]["soon"] for n in sorted(last["p1"])[-len(found) :]})


def test_a_dropped_shard_takes_its_entities_and_frees_their_places():
    watched = Watched()
    other = Tracker(watched.processor.compiled)
    watched.take([reading("a", 0)]).take([reading("b", minute, 90.0) for minute in range(9)], tracker=other)
    assert watched.names() == ["b", "a"]
    watched.roster.keep_only([watched.tracker])
    watched.take([reading("c", 9), reading("a", 1)])
    assert (sorted(watched.names()), watched.roster.size, watched.rank().firing[0]) == (["a", "c"], 2, 0)


def test_a_sensor_with_a_baseline_is_charted_in_its_own_units_and_a_derived_one_says_how():
    noise = {"gaussian": {"mean": 0.5, "sd": 2}}
    variables = {
        "temperature": {"feature": {"baseline": 2}, **noise},
        "jump": {"feature": {"of": "temperature", "change": True}, **noise},
        "door": {"states": ["shut", "open"], "table": [0.5, 0.5]},
    }
    watched = Watched({"model": streamdbn.build_model(models.pump(**variables))})
    doors = ["open", None, "shut", {"likelihood": {"open": 0.9, "shut": 0.1}}]
    watched.take([reading("a", minute, [70, 72, 75, 79][minute], door=doors[minute]) for minute in range(4)])
    temperature, jump, door = msgspec.json.decode(msgspec.json.encode(watched.on_page("a").sensors))
    assert (temperature["read"], temperature["mean"][2:]) == ([70, 72, 75, 79], [71.5, 71.5])
    assert (jump["note"], jump["read"]) == ("change in temperature", [None, 2, 3, 4])
    assert (door["states"], door["read"]) == (["shut", "open"], [1, None, 0, None])


def test_an_alert_with_the_name_of_a_forecast_has_a_label_of_its_own():
    watched = Watched(RULES | {"alerts": {"soon": {"when": "health=worn", "raise": 0.5}}})
    assert [label for label in watched.labels if "soon" in label] == ["soon", "forecast:soon"]


@pytest.mark.parametrize(
    ("cost", "later", "is_reused"), [(0.01, 0, False), (1, 9, True), (1, 11, False), (9, 21, False)]
)
def test_a_view_that_was_slow_to_make_is_reused_for_a_while(cost, later, is_reused):
    clock = [0.0]

    def make():
        clock[0] += cost
        return object()

    recent = RecentViews(lambda: clock[0])
    first = recent.get("a", make)
    clock[0] += later
    assert (recent.get("a", make) is first) == is_reused
    assert recent.get("b", make) is not first


def test_a_charts_numbers_have_seven_digits_at_any_size():
    values = [0.0, 1 / 3, -2e5 / 3, 1e-9 / 3, 1e-300, 1e300, np.inf]
    (found,) = shortened(np.array(values))
    assert found == [0, 0.3333333, -66666.67, 3.333333e-10, 1e-300, 1e300, np.inf]


@pytest.mark.parametrize(
    ("sections", "label"),
    [
        (RULES, "failing"),
        ({"forecasts": RULES["forecasts"], "alerts": {"odd": RULES["alerts"]["odd"]}}, "soon"),
        ({"alerts": {"odd": RULES["alerts"]["odd"]}}, "odd"),
        ({"publish": {"variables": ["health", "duty"]}}, "health=failed"),
        ({"publish": {"variables": []}}, "log_likelihood"),
    ],
)
def test_the_default_ranking(sections, label):
    watched = Watched(sections).take([reading("a", 0)])
    assert watched.labels[watched.roster.layout.risk] == label
    assert watched.on_page("a").slices == [MINUTE]


def test_a_model_with_too_many_numbers_says_how_many_are_left_out():
    wide = {"name": "wide", "variables": {"x": {"states": list(range(300)), "table": [1 / 300] * 300}}}
    wide["variables"]["y"] = {"parents": ["x"], "gaussian": {"mean": list(range(300)), "sd": [1] * 300}}
    layout, _ = read_layout(CompiledModel(build_config(settings() | {"model": streamdbn.build_model(wide)})))
    assert (len(layout.measures), layout.left_out) == (MOST_MEASURES, 300 - MOST_MEASURES)
