"""Models with continuous parents on Apache Kafka."""

import json

import pytest
import yaml

from tests.support import conformance
from tests.support.gaussian_networks import HYBRID_CASES, random_network
from tests.support.gaussian_streams import CONTINUOUS_DECISIONS, continuous_stream
from tests.support.places import DATA


@pytest.mark.parametrize("case", HYBRID_CASES)
def test_the_worked_cases_through_kafka(app, case):
    folder = DATA / "hybrid" / case
    app.configure(**yaml.safe_load((folder / "config.yaml").read_text()) | {"model": str(folder / "model.yaml")})
    lines = (folder / "records.jsonl").read_bytes().splitlines()
    app.send((json.loads(line)["entity"].encode(), line) for line in lines)
    app.start()
    app.wait_until_done()
    conformance.check(folder, app.posteriors(), app.rejections())


def test_gaussians_outlive_a_killed_worker_to_the_byte(app):
    spec = random_network(0, "switching")
    messages = continuous_stream(spec, 1, 2000, 50)
    app.configure(spec, **CONTINUOUS_DECISIONS)
    worker = app.start().wait_until_ready(3)
    app.send(messages[:1000])
    app.wait_until_done()
    app.send(messages[1000:1500])
    worker.kill()
    app.send(messages[1500:])
    app.start()
    assert app.assert_same_as_replay() > 1000
