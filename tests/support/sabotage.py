"""The `streamdbn` command, with a producer that fails once at the step named in the file that SABOTAGE points to."""

import asyncio
import os
import signal
from pathlib import Path

from aiokafka import AIOKafkaProducer, errors

from streamdbn.cli import main

CALLS = ["begin_transaction", "send_batch", "send_offsets_to_transaction", "commit_transaction"]
STEPS = [f"{how} {when} {call}" for call in CALLS for when in ("before", "after") for how in ("raise", "die")]
STEPS.append("lose before send_batch")


def _ordered(when, call):
    trigger = Path(os.environ["SABOTAGE"])
    if not trigger.exists() or not (order := trigger.read_text()).endswith(f"{when} {call}"):
        return None
    trigger.unlink()
    if order.startswith("die"):
        os.kill(os.getpid(), signal.SIGKILL)
    if order.startswith("raise"):
        raise errors.KafkaConnectionError(f"sabotage {when} {call}")
    lost = asyncio.get_running_loop().create_future()
    lost.set_exception(errors.UnknownError("sabotage: the batch was lost"))
    return lost


def _sabotage(call):
    real = getattr(AIOKafkaProducer, call)

    async def sabotaged(producer, *arguments, **keywords):
        if lost := _ordered("before", call):
            return lost
        result = await real(producer, *arguments, **keywords)
        if call == "send_batch":
            await result
        _ordered("after", call)
        return result

    setattr(AIOKafkaProducer, call, sabotaged)


if __name__ == "__main__":
    for each in CALLS:
        _sabotage(each)
    main()
