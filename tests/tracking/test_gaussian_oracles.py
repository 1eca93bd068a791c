"""The oracles for continuous parents are held to the worked cases, and to each other."""

import pytest
import yaml

from tests.support import gaussian_gpb2, gaussian_unrolled
from tests.support.conformance import read
from tests.support.gaussian_networks import EXACT_KINDS, HYBRID_CASES, random_evidence, random_network, uncertain
from tests.support.places import DATA
from tests.support.unrolled import assert_close


@pytest.mark.parametrize("oracle", [gaussian_unrolled, gaussian_gpb2])
@pytest.mark.parametrize("case", HYBRID_CASES)
def test_an_oracle_gives_the_worked_cases(case, oracle):
    folder = DATA / "hybrid" / case
    spec = yaml.safe_load((folder / "model.yaml").read_text())
    records = {record.pop("time"): record for record in read(folder / "records.jsonl") if record.pop("entity") == "m1"}
    first = min(records)
    evidence = [records.get(first + t, {}) for t in range(6)]
    expected = [
        each for each in read(folder / "expected.jsonl") if each["entity"] == "m1" and each["slice"] < first + 6
    ]
    found = oracle.filtered(spec, evidence, expected[0]["posterior"])
    for record in expected:
        assert_close(found[record["slice"] - first], {key: record[key] for key in ("posterior", "log_likelihood")})


@pytest.mark.parametrize("kind", EXACT_KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_merging_loses_nothing_where_the_filter_is_exact(seed, kind):
    spec = random_network(seed, kind)
    evidence = random_evidence(spec, 4, seed)
    merged = gaussian_gpb2.filtered(spec, evidence, uncertain(spec))
    assert_close(dict(enumerate(merged)), dict(enumerate(gaussian_unrolled.filtered(spec, evidence, uncertain(spec)))))


def test_merging_is_exact_for_two_slices_and_then_close():
    spec = random_network(0, "switching")
    evidence = random_evidence(spec, 5, 0)
    merged, exact = (oracle.filtered(spec, evidence, ["health"]) for oracle in (gaussian_gpb2, gaussian_unrolled))
    assert_close(merged[1], exact[1])
    assert 1e-9 < abs(merged[4]["log_likelihood"] - exact[4]["log_likelihood"]) < 0.1
