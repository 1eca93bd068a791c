"""An app on a test broker: its config, its worker processes, and what they committed."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
import zlib
from collections import Counter

from confluent_kafka import IsolationLevel

from tests.support import models
from tests.support.broker import ROOT, free_port, wait_for
from tests.support.evidence import disorderly

PATIENCE = 240  # a first run compiles
DECISIONS = {
    "forecasts": {"soon": {"variable": "health", "reaches": "failed", "within": 30}},
    "alerts": {
        "failing": {"when": "soon", "raise": 0.2, "clear": 0.15, "hold": 2},
        "odd": {"when": "surprise", "raise": 0.1},
    },
}


def command(*arguments, module="streamdbn", **options):
    arguments = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=PATIENCE, cwd=ROOT, **options)


def stream(seed, count, entities):
    """Disorderly records for the pump, a few of them bad, as (key, value)."""
    records = disorderly(models.pump(), seed, count, entities)
    broken = [record | {"temperature": "hot"} if k % 97 == 0 else record for k, record in enumerate(records)]
    return [(record["entity"].encode(), json.dumps(record).encode()) for record in broken]


class Worker(subprocess.Popen):
    def __init__(self, config, *options, module="streamdbn", environment=None):
        self.port = free_port()
        self.log_path = config.parent / f"worker-{self.port}.log"
        self.trigger = self.log_path.with_suffix(".trigger")
        arguments = [sys.executable, "-m", module, "run", config, "--http-port", str(self.port), *options]
        with self.log_path.open("wb") as log:
            variables = os.environ | {"SABOTAGE": str(self.trigger)} | (environment or {})
            super().__init__(arguments, stdout=log, stderr=log, cwd=ROOT, env=variables)

    @property
    def log(self):
        return self.log_path.read_text()

    def http(self, path, body=None, **headers):
        """The status and the text. The status is 0 while nothing listens."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def partitions(self):
        """Those that it serves, or None unless it is ready."""
        assert self.poll() is None, self.log
        status, text = self.http("/ready")
        return json.loads(text)["partitions"] if status == 200 else None

    def wait_until_ready(self, partitions=None):
        wait_for(
            lambda: (own := self.partitions()) is not None and partitions in (None, len(own)),
            PATIENCE,
            lambda: self.log,
        )
        return self

    def metric(self, name):
        """Summed over its labels."""
        lines = self.http("/metrics")[1].splitlines()
        return sum(
            float(line.split()[-1])
            for line in lines
            if line.split()[0].partition("{")[0] == f"streamdbn_{name}" or line.split()[0] == f"streamdbn_{name}"
        )

    def stop(self):
        self.send_signal(signal.SIGTERM)
        assert self.wait(60) == 0, self.log


class Deployment:
    def __init__(self, broker, directory, spec=None, partitions=3, **sections):
        self.broker = broker
        self.directory = directory
        self.partitions = partitions
        self.workers = []
        self.app = f"app{uuid.uuid4().hex[:8]}"
        self.input, self.output, self.rejected = (f"{self.app}.{name}" for name in ("in", "out", "rejected"))
        self.changelog = f"{self.app}-trees-changelog"
        self.configure(spec, **sections)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def configure(self, spec=None, kafka=None, **sections):
        (self.directory / "model.json").write_text(json.dumps(spec or models.pump()))
        names = {"brokers": self.broker.address, "app": self.app, "input": self.input, "output": self.output}
        settings = names | {"partitions": self.partitions, "session_timeout": "3s"} | (kafka or {})
        self.config = self.directory / "config.json"
        self.config.write_text(
            json.dumps({"model": "model.json", "time": {"slice": "1m"}, "kafka": settings, **sections})
        )

    def start(self, *options, **keywords):
        self.workers.append(Worker(self.config, *options, **keywords))
        return self.workers[-1]

    def refusal(self, status=2, **keywords):
        """The log of a worker that must end by itself."""
        worker = self.start(**keywords)
        assert worker.wait(PATIENCE) == status, worker.log
        assert "Traceback" not in worker.log
        return worker.log

    def check(self, status):
        """What `check` says."""
        result = command("check", self.config)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def addressed(self, messages):
        return [{"key": key, "value": value, "partition": self.partitioner(key)} for key, value in messages]

    def partitioner(self, key):
        return zlib.crc32(key or b"") % self.partitions

    def send(self, messages, **settings):
        if not self.broker.partitions(self.input):
            self.broker.create(self.input, self.partitions)
        self.broker.send(self.input, self.addressed(messages), **settings)

    def logs(self):
        return "\n".join(worker.log[-1500:] for worker in self.workers[-4:])

    def wait_until_done(self, topic=None, **options):
        broker, topic = self.broker, topic or self.input
        wait_for(
            lambda: broker.partitions(topic) and broker.committed(self.app, topic) == broker.offsets(topic, **options),
            PATIENCE,
            self.logs,
        )

    def wait_until_rekeyed(self, topics=None):
        for topic in [*(topics or [self.input]), f"{self.app}-rekeyed"]:
            # The input's offsets can be committed a moment before the records that they were moved to.
            self.wait_until_done(topic, isolation_level=IsolationLevel.READ_UNCOMMITTED)

    def committed(self, topic):
        return sorted(self.broker.read(topic), key=lambda message: (message.partition(), message.offset()))

    def posteriors(self):
        return [json.loads(message.value()) for message in self.committed(self.output)]

    def rejections(self):
        return [json.loads(message.value()) for message in self.committed(self.rejected)]

    def events(self):
        messages = self.committed(f"{self.app}.alerts")
        assert all(message.key().decode() == json.loads(message.value())["entity"] for message in messages)
        return [json.loads(message.value()) for message in messages]

    def assert_same_as_replay(self):
        """Record for record and byte for byte. Returns the number of posteriors."""
        self.wait_until_done()
        inputs, rejected = self.committed(self.input), self.directory / "rejected.jsonl"
        (self.directory / "input.jsonl").write_bytes(b"".join(message.value() + b"\n" for message in inputs))
        alerts = (
            ["--alerts", self.directory / "alerts.jsonl"] if "alerts" in json.loads(self.config.read_text()) else []
        )
        replayed = command("replay", self.config, self.directory / "input.jsonl", "--rejected", rejected, *alerts)
        if alerts:
            assert self.events() == [json.loads(line) for line in alerts[1].read_text().splitlines()] != []
        outputs, expected = self.committed(self.output), replayed.stdout.splitlines()
        assert len(outputs) == len(expected) > 0, self.logs()
        assert all(message.value().decode() == line for message, line in zip(outputs, expected, strict=True))
        assert all(message.key().decode() == json.loads(message.value())["entity"] for message in outputs)
        rejections = [json.loads(line) for line in rejected.read_text().splitlines()]
        for rejection in rejections:
            source = inputs[rejection["source"]["line"] - 1]
            rejection["source"] = {"topic": self.input, "partition": source.partition(), "offset": source.offset()}
        assert self.rejections() == rejections
        return len(outputs)


class RekeyedDeployment(Deployment):
    """Its records name their entity in the field `entity`, and come in another partition than they are moved to."""

    def configure(self, spec=None, kafka=None, **sections):
        super().configure(spec, {"idle_wait": "1s"} | (kafka or {}), input={"entity": "entity"}, **sections)

    def partitioner(self, key):
        return zlib.adler32(key) % self.partitions

    def assert_same_as_replay(self):
        """Each entity's posteriors byte for byte, its alert events, and the reason and source of each rejection."""
        self.wait_until_rekeyed()
        inputs = self.committed(self.input)
        given, rejected, alerts = (self.directory / f"{name}.jsonl" for name in ("input", "rejected", "alerts"))
        given.write_bytes(b"".join(message.value() + b"\n" for message in inputs))
        expected = command("replay", self.config, given, "--rejected", rejected, "--alerts", alerts).stdout.splitlines()
        outputs = [message.value().decode() for message in self.committed(self.output)]
        assert len(outputs) == len(expected) > 0, self.logs()
        assert lines_by_entity(outputs) == lines_by_entity(expected)
        events = [message.value().decode() for message in self.committed(f"{self.app}.alerts")]
        assert lines_by_entity(events) == lines_by_entity(alerts.read_text().splitlines()) != []
        rejections = [json.loads(line) for line in rejected.read_text().splitlines()]
        sources = [inputs[rejection["source"]["line"] - 1] for rejection in rejections]
        places = [(self.input, source.partition(), source.offset()) for source in sources]
        wanted = Counter(zip((rejection["reason"] for rejection in rejections), places, strict=True))
        found = Counter((each["reason"], tuple(each["source"].values())) for each in self.rejections())
        assert Counter(reason for reason, _ in found.elements()) == Counter(reason for reason, _ in wanted.elements())
        # A record that is withdrawn later is known only by its place in the re-keying topic.
        assert all(topic != self.input for _, (topic, _, _) in found - wanted)
        return len(outputs)


def lines_by_entity(lines):
    return sorted(lines, key=lambda line: json.loads(line)["entity"])
