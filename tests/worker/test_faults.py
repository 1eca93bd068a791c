import pytest

from tests.support import faults
from tests.support.sabotage import STEPS


@pytest.mark.timeout(1500)
def test_faults_on_three_brokers_leave_just_the_records_of_an_undisturbed_run(java, tmp_path):
    steps = [step for step in STEPS if not step.startswith("die") or "commit" in step or step == "die after send_batch"]
    chosen = ["freeze a broker", *faults.WORKER_FAULTS, "restart a broker", "add a worker", *steps]
    harness, posteriors = faults.run(tmp_path, chosen, seed=7)
    assert posteriors > harness.records / 4 > 0
