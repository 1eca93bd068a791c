"""The `streamdbn` command, with a producer that fails once at the step named in the file that SABOTAGE points to."""

import os
import signal
from pathlib import Path

from aiokafka import errors

from streamdbn.cli import main
from streamdbn.worker.kafka.sending import Sender

# The sender's method for each step of a commit.
CALLS = {
    "begin_transaction": "_enlist",
    "send_batch": "_send_to",
    "send_offsets_to_transaction": "send_offsets",
    "commit_transaction": "commit",
}
STEPS = [f"{how} {when} {call}" for call in CALLS for when in ("before", "after") for how in ("raise", "die")]
STEPS.append("lose before send_batch")


def _obey(when, call):
    trigger = Path(os.environ["SABOTAGE"])
    if not trigger.exists() or not (order := trigger.read_text()).endswith(f"{when} {call}"):
        return
    trigger.unlink()
    if order.startswith("die"):
        os.kill(os.getpid(), signal.SIGKILL)
    if order.startswith("raise"):
        raise errors.KafkaConnectionError(f"sabotage {when} {call}")
    raise errors.UnknownError("sabotage: the batch was lost")


def _sabotage(call):
    real = getattr(Sender, CALLS[call])

    async def sabotaged(sender, *arguments, **keywords):
        _obey("before", call)
        result = await real(sender, *arguments, **keywords)
        _obey("after", call)
        return result

    setattr(Sender, CALLS[call], sabotaged)


if __name__ == "__main__":
    for each in CALLS:
        _sabotage(each)
    main()
