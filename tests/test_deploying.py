import asyncio
import json
import re
import subprocess
from types import SimpleNamespace

import aiohttp
import pytest
import yaml

import streamdbn
from streamdbn.config import Http
from streamdbn.worker.web.http import Server
from tests.support.places import ROOT

KUBERNETES = ROOT / "docker/kubernetes"
RULES = ROOT / "docker/prometheus"


def load_as_in_the_image(path, tmp_path):
    (tmp_path / "config.yaml").write_text(path.read_text().replace("/etc/streamdbn", str(ROOT / "config")))
    return streamdbn.load_config(tmp_path / "config.yaml")


def container_in(name):
    deployment = next(yaml.safe_load_all((KUBERNETES / name).read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    return container


def test_the_images_default_command_listens_on_the_port_that_it_exposes(tmp_path):
    dockerfile = (ROOT / "docker/Dockerfile").read_text()
    _, path = json.loads(re.search(r"^CMD (.*)", dockerfile, re.MULTILINE)[1])
    http = load_as_in_the_image(ROOT / "docker" / path.removeprefix("/etc/streamdbn/"), tmp_path).http
    assert http.host == "0.0.0.0"
    assert f"EXPOSE {http.port}\n" in dockerfile


def test_pods_advertise_their_own_address_and_listen_where_they_are_probed(tmp_path, monkeypatch):
    worker, notifier = container_in("workers.yaml"), container_in("notifiers.yaml")
    assert load_as_in_the_image(KUBERNETES / "config.yaml", tmp_path).http.advertise is None
    (address,) = [each for each in worker["env"] if each["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIP"]
    monkeypatch.setenv(address["name"], "127.0.0.7")
    config = load_as_in_the_image(KUBERNETES / "config.yaml", tmp_path)
    assert (config.http.advertise, config.http.port) == ("127.0.0.7", worker["ports"][0]["containerPort"])
    assert config.notify.metrics_port == notifier["ports"][0]["containerPort"]


def test_a_worker_passes_its_readiness_probe_from_when_it_is_first_ready_and_through_a_rebalance():
    probe = container_in("workers.yaml")["readinessProbe"]["httpGet"]["path"]

    async def main():
        server = Server(Http(port=0))
        server._partitions = SimpleNamespace(ready=False, shards={})
        async with server.listening(), aiohttp.ClientSession(server.address) as session:
            starting = (await session.get(probe)).status
            server._partitions.ready = True
            server.beat()
            server._partitions.ready = False
            return [starting, (await session.get(probe)).status, (await session.get("/ready")).status]

    assert asyncio.run(main()) == [503, 200, 503]


@pytest.mark.parametrize("arguments", ["check rules rules.yaml", "test rules rules.test.yaml"])
def test_promtool_passes_the_rules(promtool, arguments):
    done = subprocess.run([promtool, *arguments.split()], cwd=RULES, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_config_for_thingsboards_kafka_node_takes_the_device_and_the_time_from_headers():
    headers = {"tb_msg_md_deviceName": "p7", "tb_msg_md_deviceType": "pump", "tb_msg_md_ts": "1767261600000"}
    message = {"key": None, "headers": headers, "value": {"temp": 79.3, "vib": 0.03}}
    flat = {"entity": "p7", "time": 1767261600, "temperature": 79.3, "vibration": 3}
    expected = streamdbn.Operator({"model": ROOT / "config/pump.model.yaml", "time": {"slice": "1m"}}).process(flat)
    assert streamdbn.Operator(ROOT / "config/thingsboard-node.yaml").process(message).lines == expected.lines != b""
