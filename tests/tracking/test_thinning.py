import pytest

from tests.support import models
from tests.tracking.test_contract import case, stream

T = 1_700_000_040


def thinned(state=None, **publish):
    return models.operator(models.pump(), state, {"slice": "1m"}, publish=publish)


def one_at_a_time(minutes):
    readings = [("vibration", 1.2), ("temperature", 61)]
    return [{"entity": "e", "time": T + 60 * minute, name: value} for minute in minutes for name, value in readings]


def test_sensors_that_report_one_at_a_time_give_one_record_a_slice():
    records, operator = one_at_a_time(range(10)), thinned(when="slice")
    assert (
        operator.process(records).posteriors + operator.flush().posteriors
        == thinned().process(records).posteriors[1::2]
    )
    assert not operator.flush().posteriors


def test_a_wrong_future_time_adds_one_record():
    operator = thinned(when="slice")
    output = operator.process(one_at_a_time([0, 9999, *range(1, 10)]))
    assert len(output.posteriors + operator.flush().posteriors) == 11


def test_a_quiet_entity_is_published_once_its_slice_has_ended():
    operator = thinned(when="slice")
    assert not operator.process(one_at_a_time([0]), now=T + 1).posteriors
    assert not operator.wait(63, now=T + 64).posteriors
    saved = operator.save()
    assert len(operator.wait(2, now=T + 66).posteriors) == 1
    assert not operator.wait(60, now=T + 126).posteriors
    assert len(thinned(saved, when="slice").wait(1).posteriors) == 1
    assert len(thinned(saved).process(one_at_a_time([1])[0]).posteriors) == 2


def final(records):
    return {(record["entity"], record["slice"]): record for record in records}


@pytest.mark.parametrize("seed", [*range(10), *range(102, 106)])
@pytest.mark.parametrize("publish", [{"when": "slice"}, {"min_change": 0.2}, {"when": "slice", "min_change": 0.2}])
def test_the_last_record_of_a_slice_is_the_same_as_without_thinning(seed, publish):
    spec, sections = case(seed)
    records = [record | {"delete": k % 53 == 0} for k, record in enumerate(stream(spec, seed, count=200, entities=4))]
    plain, operator = (
        models.operator(spec, **sections),
        models.operator(spec, **sections | {"publish": sections["publish"] | publish}),
    )
    everything, some = (
        plain.process(records).posteriors,
        operator.process(records).posteriors + operator.flush().posteriors,
    )
    assert 0 < len(some) <= len(everything)
    assert all(record in everything for record in some)
    if "min_change" not in publish:
        assert final(some) == final(everything)
    endings = {
        (r["entity"], r["time"] // 60 + k) for r in records if r.get("reset") or r["delete"] for k in range(-15, 15)
    }
    assert all(final(everything)[key] == record for key, record in final(some).items() if key not in endings)


def test_a_slow_drift_is_published_whenever_it_adds_up():
    records = [{"entity": "e", "time": T + 60 * t, "temperature": 60 + t / 30} for t in range(300)]
    expected, last = [], None
    for record in thinned().process(records).posteriors:
        values = [p for posterior in record["posterior"].values() for p in posterior.values()]
        if last is None or max(abs(a - b) for a, b in zip(values, last, strict=True)) >= 0.05:
            expected, last = [*expected, record], values
    assert thinned(min_change=0.05).process(records).posteriors == expected
    assert 5 < len(expected) < 50
