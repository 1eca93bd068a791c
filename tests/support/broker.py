"""Apache Kafka from its own jars, on free loopback ports, and the few client calls that tests and benchmarks need."""

import contextlib
import hashlib
import itertools
import random
import shutil
import socket
import struct
import subprocess
import time
import uuid
from pathlib import Path

from confluent_kafka import Consumer, ElectionType, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.support.places import ROOT

_SMALL_JVM = ("-Xmx400m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")  # so that three fit on two cores


def missing_tools():
    return [tool for tool in ("java", "mvn") if not shutil.which(tool)]


def fetch_jars(pom):
    """The dependencies of a pom.xml, fetched once."""
    target = ROOT / ".cache" / f"jars-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not target.exists():
        partial = target.with_suffix(".partial")
        command = ["mvn", "-q", "-B", "-f", pom, "dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
        subprocess.run(command, check=True, timeout=550)
        partial.rename(target)
    return target


# Below those that outgoing connections get, one of which could take a port before its server binds it.
_PORTS = itertools.cycle(random.SystemRandom().sample(range(15_000, 32_000), 17_000))


def free_port():
    for port in _PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_for(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what() if callable(what) else what}"
        time.sleep(0.05)
    return result


class Clients:
    """The calls. A subclass gives `client_settings`, `admin` and `address`."""

    def create(self, topic, partitions=1, replication=-1, **settings):
        config = {key.replace("_", "."): str(value) for key, value in settings.items()}
        self.admin.create_topics([NewTopic(topic, partitions, replication, config=config)])[topic].result(30)
        wait_for(lambda: self._led_partitions(topic) == partitions, 30, f"the topic {topic}")

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result(30)
        wait_for(lambda: not self.partitions(topic), 30, f"the deletion of {topic}")

    def widen(self, topic, partitions):
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(30)
        wait_for(lambda: self._led_partitions(topic) == partitions, 30, f"the new partitions of {topic}")

    def _led_partitions(self, topic):
        try:
            return len(self.offsets(topic)) if self.partitions(topic) else 0
        except KafkaException:
            return 0

    def topics(self):
        return self.admin.list_topics(timeout=30).topics

    def partitions(self, topic):
        return len(found.partitions) if (found := self.topics().get(topic)) else 0

    def producer(self, **settings):
        return Producer(
            self.client_settings
            | {"enable.idempotence": True}
            | {key.replace("_", "."): v for key, v in settings.items()}
        )

    def consumer(self, **settings):
        basics = {"group.id": uuid.uuid4().hex, "enable.auto.commit": False, "isolation.level": "read_committed"}
        return Consumer(
            self.client_settings
            | basics
            | {"fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 10}
            | {key.replace("_", "."): v for key, v in settings.items()}
        )

    def send(self, topic, messages, **settings):
        """Each message is (key, value), or the keywords of `produce`."""
        producer = self.producer(**settings)
        for message in messages:
            producer.produce(
                topic, **(message if isinstance(message, dict) else {"key": message[0], "value": message[1]})
            )
        assert producer.flush(120) == 0

    def offsets(self, topic, spec=None, **options):
        asked = {TopicPartition(topic, number): spec or OffsetSpec.latest() for number in range(self.partitions(topic))}
        return [
            future.result(30).offset
            for _, future in sorted(
                self.admin.list_offsets(asked, **options).items(), key=lambda item: item[0].partition
            )
        ]

    def stream(self, topic, **settings):
        """Every committed message that is there now."""
        consumer, left = self.consumer(enable_partition_eof=True, **settings), set(range(self.partitions(topic)))
        consumer.assign([TopicPartition(topic, number, -2) for number in left])
        deadline = time.monotonic() + 300
        try:
            while left:
                assert time.monotonic() < deadline, f"Cannot read {topic} to its end"
                for message in consumer.consume(10_000, 0.05):
                    if not message.error():
                        yield message
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        left.discard(message.partition())
        finally:
            consumer.close()

    def read(self, topic, **settings):
        return list(self.stream(topic, **settings))

    def committed(self, group, topic):
        consumer = self.consumer(group_id=group)
        try:
            asked = [TopicPartition(topic, number) for number in range(self.partitions(topic))]
            return [max(each.offset, 0) for each in consumer.committed(asked, timeout=5)]
        except KafkaException:
            return None
        finally:
            consumer.close()

    def limit_producers(self, client_id, bytes_a_second):
        """Sets a quota, or with None removes it. librdkafka has no call for AlterClientQuotas."""

        def text(value):
            return struct.pack(">h", len(value)) + value.encode()

        one = struct.pack(">i", 1)
        change = text("producer_byte_rate") + struct.pack(">d?", bytes_a_second or 0, bytes_a_second is None)
        header = struct.pack(">hhi", 49, 0, 1) + text("tests")
        request = header + one + one + text("client-id") + text(client_id) + one + change + b"\0"
        host, port = self.address.split(",")[0].split(":")
        with socket.create_connection((host, int(port)), timeout=60) as connection, connection.makefile("rb") as answer:
            connection.sendall(struct.pack(">i", len(request)) + request)
            *_, error = struct.unpack(">iiiih", answer.read(18))
        assert error == 0


class Broker(Clients):
    """`listeners` maps more listeners' names to their protocols; `settings` adds to server.properties.

    With `beside`, it is a second broker in that one's cluster. `controller` is the address of its controller.
    """

    def __init__(
        self,
        directory,
        listeners=None,
        settings=None,
        format_arguments=(),
        beside=None,
        controller=None,
        jvm=("-Xmx1g",),
    ):
        self.directory = Path(directory)
        self._process = None
        self._brokers = 2 if beside else 1
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in protocols}
        self.addresses["CONTROLLER"] = controller or self.addresses["CONTROLLER"]
        self.address = self.addresses["PLAINTEXT"]
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{name}://{address}" for name, address in self.addresses.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
            "log.dirs": self.directory / "data",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 64 << 20,
            **(settings or {}),
        }
        if beside:
            properties |= {
                "process.roles": "broker",
                "node.id": 2,
                "controller.quorum.voters": f"1@{beside.addresses['CONTROLLER']}",
                "listeners": f"PLAINTEXT://{self.address}",
            }
        self.directory.mkdir(parents=True, exist_ok=True)
        self._properties = self.directory / "server.properties"
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        self._java = ["java", *jvm, "-cp", f"{fetch_jars(Path(__file__).parent / 'kafka/pom.xml')}/*"]
        formatting = ["kafka.tools.StorageTool", "format", "-t", "c3RyZWFtZGJuLXRlc3RzIQ", "-c", self._properties]
        subprocess.run([*self._java, *formatting, *format_arguments], check=True, capture_output=True, timeout=120)
        self.client_settings = {"bootstrap.servers": self.address, "log_level": 0, "enable.metrics.push": False}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.directory / "data")

    def start(self):
        self.launch()
        self.wait_until_up()

    def launch(self):
        with (self.directory / "broker.log").open("ab") as log:
            self._process = subprocess.Popen([*self._java, "kafka.Kafka", self._properties], stdout=log, stderr=log)

    def wait_until_up(self):
        wait_for(self._answers, 120, f"Kafka to start; see {self.directory}/broker.log")

    @property
    def pid(self):
        return self._process.pid

    def require_running(self):
        assert self._process.poll() is None, (self._process.returncode, (self.directory / "broker.log").read_text())

    def _answers(self):
        self.require_running()
        self.admin = AdminClient(self.client_settings)
        try:
            return len(self.admin.list_topics(timeout=0.5).brokers) >= self._brokers
        except KafkaException:
            return False

    def kill(self):
        self._process.kill()
        self._process.wait()

    def stop(self):
        """Cleanly, so that it hands over what it leads."""
        self._process.terminate()
        self._process.wait(120)

    def signal(self, number):
        self._process.send_signal(number)


class ThreeBrokers(Clients):
    """A cluster whose nodes are each a broker and a controller. Every topic has three replicas, and needs two."""

    def __init__(self, directory):
        controllers = {number: f"127.0.0.1:{free_port()}" for number in (1, 2, 3)}
        shared = {
            "controller.quorum.voters": ",".join(f"{number}@{address}" for number, address in controllers.items()),
            "default.replication.factor": 3,
            "min.insync.replicas": 2,
            "offsets.topic.replication.factor": 3,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.min.isr": 2,
            "transaction.state.log.num.partitions": 3,
        }

        def node(number):
            settings = shared | {"node.id": number}
            return Broker(directory / str(number), settings=settings, controller=controllers[number], jvm=_SMALL_JVM)

        self.nodes = [node(number) for number in controllers]
        self.address = ",".join(node.address for node in self.nodes)
        # These clients too must get past a frozen broker, and sooner than the workers that they measure.
        quick = {"topic.metadata.refresh.interval.ms": 1000, "socket.timeout.ms": 4000, "reconnect.backoff.max.ms": 500}
        self.client_settings = self.nodes[0].client_settings | quick | {"bootstrap.servers": self.address}

    def __enter__(self):
        try:
            self.start(self.nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for node in self.nodes:
            node.__exit__()

    def start(self, nodes):
        for node in nodes:
            node.launch()
        for node in nodes:
            node.wait_until_up()
        self.wait_until_in_sync()

    def wait_until_in_sync(self):
        wait_for(lambda: all(map(self._sees_all_in_sync, self.nodes)), 180, "every replica to be in sync")
        self.admin = AdminClient(self.client_settings)

    def _sees_all_in_sync(self, node):
        node.require_running()
        try:
            metadata = AdminClient(node.client_settings).list_topics(timeout=2)
        except KafkaException:
            return False
        partitions = [partition for topic in metadata.topics.values() for partition in topic.partitions.values()]
        return len(metadata.brokers) == 3 and all(len(partition.isrs) == 3 for partition in partitions)

    def elect_preferred_leaders(self):
        """Moves leadership back to a broker that has been away."""
        self.admin.elect_leaders(ElectionType.PREFERRED).result(60)
