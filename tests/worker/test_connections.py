"""Finding brokers and pacing transactions, where no broker is needed to show it."""

import asyncio

import pytest
from aiokafka import errors
from aiokafka.conn import create_conn

from streamdbn.config import Kafka
from streamdbn.documents import validate
from streamdbn.errors import ConfigError
from streamdbn.worker.allowance import Allowance
from streamdbn.worker.kafka import connections, patches
from streamdbn.worker.kafka.connections import KAFKA_ERRORS, first_answer


async def silent():
    await asyncio.Event().wait()


async def refusing():
    raise errors.KafkaConnectionError("refused")


async def answering():
    return "answer"


def test_neither_a_silent_broker_nor_a_dead_one_hides_one_that_answers():
    assert asyncio.run(first_answer([silent, refusing, answering])) == "answer"
    with pytest.raises(errors.KafkaConnectionError):
        asyncio.run(first_answer([refusing, refusing]))


def test_many_clients_share_one_backoff(monkeypatch):
    patches.apply_patches()
    monkeypatch.setattr(connections, "_outages", {})
    monkeypatch.setattr(connections, "_FIRST_BACKOFF_SECONDS", 0.01)
    accepted = []

    def hang_up(reader, writer):
        accepted.append(writer)
        writer.close()

    async def retry(address, times):
        for _ in range(times):
            with pytest.raises(KAFKA_ERRORS):
                await create_conn(*address)

    async def scenario():
        async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
            address = server.sockets[0].getsockname()
            await retry(address, 1)
            await asyncio.gather(*(retry(address, 10) for _ in range(50)))

    asyncio.run(scenario())
    assert 2 <= len(accepted) < 50  # of 501 tries


@pytest.mark.parametrize("rate", [1, 30, 1000, 100_000])
def test_the_allowance_settles_on_what_kafka_takes_in_a_few_seconds(rate):
    allowance = Allowance()
    durations = []
    for _ in range(30):
        durations.append(allowance.records / rate)
        if durations[-1] > 30:
            allowance.note_failure(allowance.records, 30)
        else:
            allowance.note_commit(allowance.records, durations[-1])
    assert all(2 < seconds < 8 for seconds in durations[10:])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start": "yesterday"}, "not a place to start"),
        ({"start": "2025-03-01T00:00:00"}, "with its zone"),
        ({"topic_settings": {"cleanup.policy": "delete"}}, "only cleanup.policy that is safe"),
        ({"sasl": {"mechanism": "PLAIN"}}, "needs `username`"),
        ({"sasl": {"mechanism": "OAUTHBEARER"}}, "needs `oauth`"),
        ({"sasl": {"mechanism": "PLAIN", "username": "a", "oauth": {"provider": "a:b"}}}, "no use for `oauth`"),
    ],
)
def test_a_bad_setting_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        validate(Kafka, {"brokers": "localhost", "app": "app", "input": "in", "output": "out"} | settings, ConfigError)
