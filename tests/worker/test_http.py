import json
import signal
import socket
from urllib.parse import quote

import pytest

from tests.support import models, unrolled
from tests.support.broker import free_port, wait_for
from tests.support.deployment import PATIENCE, Deployment

NAMES = [*(f"p{k}" for k in range(8)), "plant/é {1}?%2F<b>"]
EVIDENCE = [{"temperature": 64.0}, {}, {"temperature": 69.0}]


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    with Deployment(broker, tmp_path_factory.mktemp("pair")) as app:
        app.send(
            (name.encode(), json.dumps({"time": 1_700_000_040 + 60 * t, **EVIDENCE[t]}).encode())
            for name in NAMES
            for t in (0, 2)
        )
        workers = [app.start(), app.start("--log-format", "json")]
        wait_for(lambda: all(worker.partitions() for worker in workers), PATIENCE, app.logs)
        app.wait_until_done()
        yield app


def test_any_worker_answers_for_any_entity(pair):
    last = {record["entity"]: record for record in pair.posteriors()}
    for worker in pair.workers:
        assert 0 < worker.metric("entities") < len(NAMES)
        assert {name: json.loads(worker.http(f"/entities/{quote(name, safe='')}")[1]) for name in NAMES} == last
        assert worker.http("/entities/nobody")[0] == 404


def test_queries_with_what_if_evidence(pair):
    query, extended = (
        {"variables": ["duty"], "joint": ["health", "duty"], "given": {"vibration": 3.0}},
        [*EVIDENCE[:2], EVIDENCE[2] | {"vibration": 3.0}],
    )
    for worker in pair.workers:
        answer = json.loads(worker.http("/entities/p3/query", query)[1])
        unrolled.assert_close(answer["posterior"], unrolled.posterior(models.pump(), extended, ["duty"]))
        assert answer["joint"][1]["states"] == {"health": "ok", "duty": "heavy"}
        assert [cell["probability"] for cell in answer["joint"]] == pytest.approx(
            unrolled.joint(models.pump(), extended, ["health", "duty"]).ravel()
        )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"variables": ["helth"]}, "Did you mean 'health'"),
        ({"given": {"temperature": 1}}, "contradicts"),
        ({"varibles": []}, "varibles"),
        (b'{"given": {"a": ' + b"[" * 100_000, "cannot be read"),
    ],
    ids=range(4),
)
def test_a_bad_query_is_explained(pair, body, message):
    for worker in pair.workers:
        status, text = worker.http("/entities/p3/query", body)
        assert status == 400
        assert message in json.loads(text)["error"]


def test_metrics_and_logs(pair):
    wait_for(lambda: all("lag_records{" in worker.http("/metrics")[1] for worker in pair.workers), 30, "the lag")
    totals = {
        name: sum(worker.metric(name) for worker in pair.workers) for name in ("entities", "lag_records", "ready")
    }
    assert totals == {"entities": len(NAMES), "lag_records": 0, "ready": 2}
    assert all(
        sum(worker.metric(name) for worker in pair.workers) > 0
        for name in ("records_total", "state_bytes", "latency_seconds_count")
    )
    assert {json.loads(line)["level"] for line in pair.workers[1].log.splitlines()} <= {"info", "warning"}


def test_fausts_pages_are_off_and_a_foreign_host_name_is_refused(pair):
    worker = pair.workers[0]
    assert [worker.http(path)[0] for path in ("/table/", "/router/", "/live")] == [404, 404, 200]
    assert worker.http("/entities/p3", Host="example.invalid")[0] == 403


def test_an_entity_is_not_called_unknown_while_a_worker_cannot_be_reached(pair):
    pair.workers[1].send_signal(signal.SIGSTOP)
    try:
        assert pair.workers[0].http("/entities/nobody")[0] == 503
    finally:
        pair.workers[1].send_signal(signal.SIGCONT)


def test_a_worker_waits_for_a_broker_that_is_down_alive_but_not_ready(app):
    app.configure(kafka={"brokers": f"127.0.0.1:{free_port()}"})
    worker = app.start()
    wait_for(lambda: "Waiting for Kafka at 127.0.0.1" in worker.log, PATIENCE, app.logs)
    assert [worker.http(path)[0] for path in ("/live", "/ready", "/entities/p")] == [200, 503, 503]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", worker.port))
    worker.stop()
