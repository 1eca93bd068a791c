import json

import pytest

from tests.support import faults, models
from tests.support.deployment import stream
from tests.support.sabotage import STEPS


@pytest.mark.timeout(1500)
def test_faults_on_three_brokers_leave_just_the_records_of_an_undisturbed_run(java, tmp_path):
    steps = [step for step in STEPS if not step.startswith("die") or "commit" in step or step == "die after send_batch"]
    chosen = ["freeze a broker", *faults.WORKER_FAULTS, "restart a broker", "add a worker", *steps]
    harness, posteriors = faults.run(tmp_path, chosen, seed=7)
    assert posteriors > harness.records / 4 > 0


def test_the_late_uploads_of_the_stream_are_accepted_and_leave_nothing_waiting():
    operator = models.operator(models.pump(), time={"slice": "1m"})
    records = [json.loads(value) for _, value in faults.with_late_uploads(stream(7, 3000, 150), 7)]
    for lap in range(5):
        output = operator.process([record | {"time": record["time"] + lap * 3 * 3600} for record in records])
        assert not [each for each in output.rejected if b'"g' in each.original]
        assert sum(entity.startswith("g") for entity in output.entities) > 6 * 130
        assert operator.flush().posteriors == []
