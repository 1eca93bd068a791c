"""`streamdbn notify` on a test broker, a real Alertmanager, and a webhook that answers as a test tells it to."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from confluent_kafka import TopicPartition

from tests.support.broker import free_port, wait_for
from tests.support.deployment import DECISIONS, PATIENCE, Deployment
from tests.support.places import ROOT

PAGE = "https://fleet.example.com/"


def event(entity, changes=1, alert="failing", **fields):
    """As docs/alerts.md shows them. An odd count of changes is a firing."""
    return {
        "id": f"{alert}:{entity}:7:{changes}",
        "alert": alert,
        "entity": entity,
        "slice": 7,
        "time": "1970-01-01T00:07:00Z",
        "state": "firing" if changes % 2 else "resolved",
        "cause": "level",
        "value": 0.48,
        "drivers": [],
        "model": "pump@1bcf0c9a",
    } | fields


def get(url):
    """None while nothing answers."""
    with contextlib.suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        return page.read().decode()


class Request(NamedTuple):
    path: str
    headers: dict
    body: object
    status: int


class Hook(ThreadingHTTPServer):
    """`answer` takes a request's body, and gives a status."""

    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answer = lambda body: 200
        self.answer_headers = {}
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def accepted(self):
        return [request.body for request in self.requests if request.status == 200]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.answer(body)
        self.server.requests.append(Request(self.path, dict(self.headers), body, status))
        # As some servers do, it repeats what it was sent.
        echo = f"{self.path} {self.headers}".encode()
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in (self.server.answer_headers | {"Content-Length": len(echo)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(echo)

    def log_message(self, *arguments):
        pass


class Alertmanager:
    """On loopback, with clustering off."""

    def __init__(self, program, directory, person):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        self._folder = directory / address.replace(":", "-")
        self._folder.mkdir()
        route = {"receiver": "person", "group_by": ["..."], "group_wait": "1s", "group_interval": "1s"}
        receiver = {"name": "person", "webhook_configs": [{"url": person}]}
        (self._folder / "config.yaml").write_text(json.dumps({"route": route, "receivers": [receiver]}))
        self._command = [
            program,
            f"--config.file={self._folder}/config.yaml",
            f"--storage.path={self._folder}",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
        ]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        log = self._folder / "log"
        with log.open("ab") as file:
            self._process = subprocess.Popen(self._command, stdout=file, stderr=file)
        wait_for(lambda: get(f"{self.url}/-/ready"), 60, log.read_text)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def alerts(self):
        return json.loads(get(f"{self.url}/api/v2/alerts"))

    def firing(self):
        return sorted(alert["labels"]["entity"] for alert in self.alerts())


class Notifier(subprocess.Popen):
    def __init__(self, config, environment):
        self.port = free_port()
        self.log_path = config.parent / f"notifier-{self.port}.log"
        variables = os.environ | {"METRICS_PORT": str(self.port)} | environment
        with self.log_path.open("wb") as log:
            arguments = [sys.executable, "-m", "streamdbn", "notify", config, "--verbose"]
            super().__init__(arguments, stdout=log, stderr=log, cwd=ROOT, env=variables)

    @property
    def log(self):
        return self.log_path.read_text()

    def metric(self, name):
        """Summed over the receivers."""
        lines = (get(f"http://127.0.0.1:{self.port}/metrics") or "").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"streamdbn_notify_{name}{{"))

    def stop(self):
        self.send_signal(signal.SIGTERM)
        assert self.wait(60) == 0, self.log


class Notifying(Deployment):
    @property
    def alerts(self):
        return f"{self.app}.alerts"

    def receivers(self, **receivers):
        self.configure(**DECISIONS, notify={"page": PAGE, "metrics_port": "${METRICS_PORT:-}", **receivers})

    def notifier(self, **environment):
        self.workers.append(Notifier(self.config, environment))
        return self.workers[-1]

    def publish(self, events, abort=False, **keywords):
        """In a transaction, as a worker does."""
        if not self.broker.partitions(self.alerts):
            self.broker.create(self.alerts, self.partitions)
        producer = self.broker.producer(transactional_id=f"{self.app}-test")
        producer.init_transactions(60)
        producer.begin_transaction()
        for message in self.addressed((each["entity"].encode(), json.dumps(each).encode()) for each in events):
            producer.produce(self.alerts, **message | keywords)
        producer.flush(60)
        producer.abort_transaction(60) if abort else producer.commit_transaction(60)

    def expire_events(self):
        """As the topic's retention would."""
        ends = [TopicPartition(self.alerts, *place) for place in enumerate(self.broker.offsets(self.alerts))]
        for deletion in self.broker.admin.delete_records(ends).values():
            deletion.result(30)

    def wait(self, condition):
        return wait_for(condition, PATIENCE / 2, self.logs)

    def positions(self, receiver):
        return self.broker.committed(f"{self.app}-notify-{receiver}", self.alerts)

    def wait_until_read(self, receiver):
        self.wait(lambda: self.positions(receiver) == self.broker.offsets(self.alerts))
