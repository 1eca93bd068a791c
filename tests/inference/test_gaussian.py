"""Continuous parents, against the unrolled joint Gaussian and a plain GPB2."""

import numpy as np
import pytest

import streamdbn
from tests.support import gaussian_gpb2, gaussian_unrolled
from tests.support.evidence import as_arrays
from tests.support.gaussian_networks import EXACT_KINDS, KINDS, random_evidence, random_network, uncertain

METHODS = ["forward", "backward", "cut", "dummies", "linkages"]
SEEDS = range(12)


def engine_for(spec, **options):
    return streamdbn.Engine(streamdbn.build_model(spec), uncertain(spec), **options)


def assert_matches(result, expected):
    """`expected` has an oracle's posteriors for each slice."""
    for name, found in result.posterior.items():
        wanted = [list(each[name].values()) for each in expected]
        np.testing.assert_allclose(found[0], wanted, rtol=1e-9, atol=1e-10, err_msg=name)


def assert_filters_as(result, expected):
    assert_matches(result, [each["posterior"] for each in expected])
    np.testing.assert_allclose(result.log_likelihood[0], [each["log_likelihood"] for each in expected], atol=1e-9)


@pytest.mark.parametrize("kind", EXACT_KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_filter_and_smoother_equal_the_unrolled_joint_gaussian(kind, seed):
    spec = random_network(seed, kind)
    evidence = random_evidence(spec, 6, seed)
    readings = as_arrays(spec, [evidence])
    engine = engine_for(spec, sectioning=METHODS[seed % len(METHODS)])
    filtered = engine.filter(readings)
    smoothed = engine.smooth(readings)
    assert_filters_as(filtered, gaussian_unrolled.filtered(spec, evidence, uncertain(spec)))
    assert_matches(smoothed, gaussian_unrolled.smoothed(spec, evidence, uncertain(spec)))
    assert not filtered.approximate and not smoothed.approximate


@pytest.mark.parametrize("seed", SEEDS)
def test_a_switching_filter_equals_a_plain_gpb2(seed):
    spec = random_network(seed, "switching")
    evidence = random_evidence(spec, 12, seed)
    result = engine_for(spec, sectioning=METHODS[seed % len(METHODS)]).filter(as_arrays(spec, [evidence]))
    assert_filters_as(result, gaussian_gpb2.filtered(spec, evidence, uncertain(spec)))
    assert result.approximate


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_batching_changes_no_bit(kind, seed):
    spec = random_network(seed, kind)
    readings = as_arrays(spec, [random_evidence(spec, 40, entity) for entity in range(21)])
    engine = engine_for(spec)
    for run in (engine.filter, engine.smooth):
        together = run(readings)
        for entity in range(21):
            alone = run({name: values[entity : entity + 1] for name, values in readings.items()})
            assert alone.log_likelihood.tobytes() == together.log_likelihood[entity].tobytes()
            for name, posterior in alone.posterior.items():
                assert posterior.tobytes() == together.posterior[name][entity].tobytes(), name
