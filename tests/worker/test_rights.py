"""A broker with ACLs on. Its plain listener serves the test's own clients, as a super user."""

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from tests.support.broker import Broker, wait_for
from tests.support.deployment import PATIENCE, Deployment, stream

PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def strict(java, tmp_path_factory):
    module = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_fleet="{PASSWORD}";'
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.sasl.jaas.config": module,
    }
    with Broker(tmp_path_factory.mktemp("strict"), {"LOGIN": "SASL_PLAINTEXT"}, settings) as broker:
        yield broker


@pytest.fixture
def app(strict, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMDBN_PASSWORD", PASSWORD)
    kafka = {"brokers": strict.addresses["LOGIN"], "sasl": {"mechanism": "PLAIN", "username": "fleet"}}
    with Deployment(strict, tmp_path, kafka=kafka) as deployment:
        deployment.send(stream(1, 60, 6))
        yield deployment


def documented(app):
    """The table in docs/clusters.md, as (kind, name or prefix*, right)."""
    topics = {
        app.input: "READ DESCRIBE_CONFIGS",
        app.output: "WRITE DESCRIBE_CONFIGS CREATE",
        app.rejected: "WRITE DESCRIBE_CONFIGS CREATE",
        f"{app.app}-*": "READ WRITE DESCRIBE_CONFIGS CREATE",
    }
    rights = {("TOPIC", name, right) for name, own in topics.items() for right in own.split()}
    return rights | {("GROUP", app.app, "READ"), ("TRANSACTIONAL_ID", f"{app.app}-*", "WRITE")}


def binding(shape, kind, name, right):
    pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
    allowed = (AclOperation[right], AclPermissionType.ALLOW)
    return shape(ResourceType[kind], name.rstrip("*"), pattern, "User:fleet", "*", *allowed)


def grant(app, rights):
    for future in app.broker.admin.create_acls([binding(AclBinding, *each) for each in rights]).values():
        future.result(30)


def revoke(app, *right):
    (future,) = app.broker.admin.delete_acls([binding(AclBindingFilter, *right)]).values()
    assert future.result(30)


def test_run_and_check_name_every_missing_right_at_once(app):
    withheld = {
        ("TOPIC", app.input, "READ"): f"Read on the topic {app.input}",
        ("TOPIC", app.output, "WRITE"): f"Write on the topic {app.output}",
        ("TOPIC", app.rejected, "DESCRIBE_CONFIGS"): f"DescribeConfigs on the topic {app.rejected}",
        ("TOPIC", f"{app.app}-*", "READ"): f"Read on the topic {app.changelog}",
        ("GROUP", app.app, "READ"): f"Read on the group {app.app}",
        ("TRANSACTIONAL_ID", f"{app.app}-*", "WRITE"): f"Write on the transactional ids that start with {app.app}-",
    }
    grant(app, documented(app) - set(withheld) | {("TOPIC", name, "DESCRIBE") for name in (app.input, app.output)})
    for said in (app.check(2), app.refusal()):
        lines = [line.strip().partition(" (")[0] for line in said.partition("Grant it:\n")[2].splitlines()]
        also = [f"Read on the topic {app.app}-{name}" for name in ("descriptor", "journal")]
        assert sorted(lines) == sorted([*withheld.values(), *also])
    assert not app.broker.partitions(app.output)


def test_a_topic_that_cannot_be_created_is_named(app):
    grant(app, documented(app) - {("TOPIC", app.output, "CREATE")})
    assert f"may not create {app.output}. Grant it Create" in app.check(2)


def test_the_documented_rights_are_enough_and_one_that_is_taken_away_is_named(app):
    grant(app, documented(app))
    app.check(0)
    worker = app.start()
    app.assert_same_as_replay()
    revoke(app, "TOPIC", app.output, "WRITE")
    app.send(stream(2, 60, 12))
    wait_for(worker.poll, PATIENCE, app.logs)
    assert f"Write, DescribeConfigs on the topic {app.output}" in worker.log  # it can no longer even be described

    grant(app, {("TOPIC", app.output, "WRITE")})
    app.broker.widen(app.input, app.partitions + 1)
    worker = app.start("--afresh")
    assert worker.wait(PATIENCE) == 2
    assert f"may not add partitions to {app.changelog}, which needs 4. Grant it Alter" in worker.log
