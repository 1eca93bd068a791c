import numpy as np
import pytest

import streamdbn
from tests.support import models

SPEC = models.pump(temperature={"feature": {"baseline": 6, "trim": True}})


def test_a_trimmed_baseline_leaves_out_the_extremes():
    random = np.random.default_rng(0)
    readings = np.where(random.random((20, 15)) < 0.3, np.nan, random.normal(size=(20, 15)).round(1))
    readings[:8, :8][np.diag_indices(8)] = 1e6
    found = streamdbn.Engine(streamdbn.build_model(SPEC)).features({"temperature": readings})["temperature"]
    assert (np.isnan(found) == np.isnan(readings)).all()
    for own, given in zip(found, readings, strict=True):
        values = given[~np.isnan(given)]
        firsts = (sorted(values[: min(k + 1, 6)]) for k in range(len(values)))
        expected = values - [np.mean(first[1:-1] or first) for first in firsts]
        np.testing.assert_allclose(own[~np.isnan(own)], expected, atol=1e-12)


def test_it_survives_a_restart_and_is_part_of_the_model():
    records = [{"entity": "p", "time": t, "temperature": 60 + t * 7 % 5} for t in range(14)]
    whole, first = models.operator(SPEC).process(records).posteriors, models.operator(SPEC)
    first.process(records[:8])
    assert models.operator(SPEC, first.save()).process(records[8:]).posteriors == whole[8:]
    plain = models.pump(temperature={"feature": {"baseline": 6}})
    assert streamdbn.build_model(plain).label != whole[0]["model"]
    with pytest.raises(streamdbn.StateError, match="`feature` of temperature has changed"):
        models.operator(plain, first.save())


def test_only_a_baseline_is_trimmed():
    with pytest.raises(streamdbn.ModelError, match="`trim` applies to a baseline"):
        streamdbn.build_model(models.pump(temperature={"feature": {"average": 3, "trim": True}}))
