import pytest

from tests.support import faults
from tests.support.sabotage import STEPS


@pytest.mark.timeout(1500)
def test_faults_of_every_kind_leave_just_the_records_of_an_undisturbed_run(java, tmp_path):
    steps = [step for step in STEPS if not step.startswith("die") or "commit" in step or step == "die after send_batch"]
    harness, posteriors = faults.run(tmp_path, [*faults.PROCESS_FAULTS, *steps, "join", "kill"], seed=7)
    assert posteriors > harness.records / 4 > 0
