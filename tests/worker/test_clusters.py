"""What a company's cluster brings: quotas, large groups, limits on requests, and a long history in the input."""

import asyncio
import secrets
import time
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from aiokafka import AIOKafkaConsumer
from confluent_kafka.admin import ConfigResource

from streamdbn.config import load_config
from streamdbn.worker.kafka import clients
from streamdbn.worker.kafka.assignor import Assignor, url_in
from streamdbn.worker.kafka.cluster import Cluster
from tests.support.broker import Broker, wait_for
from tests.support.deployment import PATIENCE, Deployment, command, stream


def reports(minutes, entities):
    record = b'{"entity": "p%d", "time": %d, "temperature": 61}'
    return [(b"p%d" % k, record % (k, 1_700_000_040 + 60 * minute)) for minute in minutes for k in range(entities)]


def test_under_a_quota_every_partition_of_a_backlog_makes_progress(app):
    app.configure(kafka={"client_id": app.app})
    app.send(reports(range(20), 3000))
    app.broker.limit_producers(app.app, 64 * 1024)
    worker = app.start().wait_until_ready()
    seen = [set() for _ in range(app.partitions)]

    def has_moved_often():
        for positions, offset in zip(seen, app.broker.committed(app.app, app.input) or [], strict=False):
            positions.add(offset)
        time.sleep(1)
        return min(map(len, seen)) >= 4

    wait_for(has_moved_often, PATIENCE, app.logs)
    assert sum(map(max, seen)) < 60_000
    app.broker.limit_producers(app.app, None)
    app.assert_same_as_replay()
    assert worker.poll() is None


def test_a_group_of_200_members_rebalances_again_and_again(app):
    app.broker.create(app.input, 200)
    cluster = Cluster(load_config(app.config))
    tables = SimpleNamespace(data={}, changelog_topics=set())
    members = {}

    async def join():
        url = f"http://127.0.0.1:6066/{secrets.token_hex(16)}"
        faust_app = Mock(tables=tables, tracer=None, conf=SimpleNamespace(canonical_url=url))
        options = cluster.options(group_id=app.app, enable_auto_commit=False, fetch_max_wait_ms=10_000)
        members[url] = AIOKafkaConsumer(
            partition_assignment_strategy=[Assignor(faust_app)], session_timeout_ms=30_000, **options
        )
        await members[url].start()
        members[url].subscribe([app.input])

    async def settled():
        """Each partition has one owner, and each member has one or two."""
        async with asyncio.timeout(PATIENCE):
            while True:
                shares = [[each.partition for each in member.assignment()] for member in members.values()]
                if sorted(sum(shares, [])) == list(range(200)) and all(shares):  # noqa: RUF017
                    async with cluster.admin() as admin:
                        if subscriptions := await clients.fetch_subscriptions(admin, app.app):
                            return set(map(url_in, subscriptions))
                await asyncio.sleep(0.5)

    async def scenario():
        try:
            await asyncio.gather(*(join() for _ in range(200)))
            assert await settled() == set(members)
            await members.popitem()[1].stop()
            assert await settled() == set(members)
            await join()
            assert await settled() == set(members)
        finally:
            await asyncio.gather(*map(clients.close_client, members.values()))

    asyncio.run(scenario())


def test_workers_of_a_group_too_large_to_list_still_find_each_other(app, tmp_path, monkeypatch):
    lowered = (
        "from streamdbn.worker.kafka import assignor\nassignor._MOST_LISTED = 0\nimport streamdbn.cli as c\nc.main()"
    )
    (tmp_path / "as_if_large.py").write_text(lowered)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    app.send(stream(1, 120, 12))
    workers = [app.start(module="as_if_large") for _ in range(2)]
    wait_for(lambda: all(worker.partitions() for worker in workers), PATIENCE, app.logs)
    app.wait_until_done()
    entities = {posterior["entity"] for posterior in app.posteriors()}
    assert {worker.http(f"/entities/{entity}")[0] for worker in workers for entity in entities} == {200}


@pytest.mark.parametrize("start", ["latest", "a time"])
def test_a_new_app_starts_where_the_config_says_and_an_old_one_goes_on(app, start):
    app.send(reports([0, 1], 6))
    time.sleep(0.01)
    moment = datetime.now(UTC).isoformat()
    time.sleep(0.01)
    app.send(reports([2], 6))
    app.configure(kafka={"start": moment if start == "a time" else start})
    app.start().wait_until_ready().stop()
    app.send(reports([3], 6))
    app.start()
    app.wait_until_done()
    assert len(app.posteriors()) == (12 if start == "a time" else 6)


def test_a_cluster_that_limits_requests_and_settings_is_served(java, tmp_path):
    kafka = {"max_request_bytes": 200_000, "compaction": {}, "topic_settings": {"retention.ms": 77_000_000}}
    with (
        Broker(tmp_path / "kafka", settings={"socket.request.max.bytes": 200_000}) as broker,
        Deployment(broker, tmp_path, kafka=kafka) as app,
    ):
        app.send(reports(range(10), 900), batch_size=20_000)
        worker = app.start()
        app.assert_same_as_replay()
        assert "claimed again" not in worker.log
        (described,) = broker.admin.describe_configs([ConfigResource("topic", app.changelog)]).values()
        own = {name: entry.value for name, entry in described.result(30).items() if entry.source == 1}
        assert own == {"cleanup.policy": "compact", "retention.ms": "77000000"}


def test_check_refuses_a_topic_setting_that_the_cluster_would(app):
    app.configure(kafka={"compaction": {"segment.bytes": 1}})
    assert "`kafka.compaction`" in app.check(2)


def test_a_session_timeout_that_the_broker_does_not_allow_is_named(java, tmp_path):
    with (
        Broker(tmp_path / "kafka", settings={"group.min.session.timeout.ms": 6000}) as broker,
        Deployment(broker, tmp_path) as app,
    ):
        assert "kafka.session_timeout: the broker does not allow 3s" in app.refusal()


def test_check_refuses_to_go_on_without_the_token_that_run_needs(app):
    app.configure(http={"host": "0.0.0.0"})
    checked = command("check", app.config)
    assert checked.returncode == 2
    assert "STREAMDBN_HTTP_TOKEN" in checked.stderr
