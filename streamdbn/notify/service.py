"""The notifier process: a task for each receiver, which waits out whatever waiting can mend."""

import asyncio
import logging

from prometheus_client import start_http_server

from streamdbn.config import Config
from streamdbn.errors import BrokerError, ConfigError
from streamdbn.notify.alertmanager import AlertmanagerReceiver
from streamdbn.notify.feed import serve_in_turn
from streamdbn.notify.metrics import REGISTRY
from streamdbn.notify.tasks import until_one_ends
from streamdbn.notify.webhook import WebhookReceiver
from streamdbn.worker.kafka import topics
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS, PERMANENT_ERRORS, Cluster, in_words

log = logging.getLogger("streamdbn")

Receiver = AlertmanagerReceiver | WebhookReceiver


async def notify(config: Config, stopping: asyncio.Event) -> None:
    """Until `stopping` is set. Raises whatever it cannot mend."""
    if (settings := config.notify) is None:
        raise ConfigError("The config has no `notify` section. Add one with `alertmanager` or `webhook`.")
    settings.check(config.alerts)
    cluster = Cluster(config)
    receivers: list[Receiver] = []
    if settings.alertmanager:
        receivers.append(AlertmanagerReceiver(settings.alertmanager, config, settings.page))
    if settings.webhook:
        receivers.append(WebhookReceiver(settings.webhook, config, settings.page))
    if settings.metrics_port:
        _serve_metrics(config.http.host, settings.metrics_port)
    if not settings.page:
        log.warning("Alerts have no link to the machine's page. Give the fleet page's address as `notify.page`.")
    await until_one_ends(stopping.wait(), *(_keep_serving(cluster, receiver) for receiver in receivers))


def _serve_metrics(host: str, port: int) -> None:
    try:
        start_http_server(port, host, REGISTRY)
    except OSError as error:
        raise ConfigError(
            f"notify.metrics_port: cannot listen on {host}:{port}: {error.strerror}. Choose another port."
        ) from None


async def _keep_serving(cluster: Cluster, receiver: Receiver) -> None:
    name = f"{cluster.settings.app}-notify-{receiver.kind}"
    while True:
        await cluster.wait_until_up()
        try:
            await _prepare_topics(cluster, name, receiver.compacted)
            await serve_in_turn(cluster, name, receiver.metrics, receiver.serve)
        except PERMANENT_ERRORS as error:
            raise BrokerError(
                f"Kafka reports: {in_words(error)}. Grant this user the access that docs/notify.md lists."
            ) from None
        except KAFKA_ERRORS as error:
            log.warning("%s goes back to its last commit. Kafka reports: %s", name, in_words(error))
            await asyncio.sleep(1)


async def _prepare_topics(cluster: Cluster, own: str, compacted: bool) -> None:
    """The alerts topic is the workers' to create, since they know how many partitions it needs."""
    alerts = cluster.settings.alerts_topic
    async with cluster.admin() as admin:
        if not (found := await topics.describe(admin, [alerts])):
            log.info("Waiting for a worker to create the topic %s.", alerts)
        while not found:
            await asyncio.sleep(1)
            found = await topics.describe(admin, [alerts])
        replication = cluster.settings.replication or found[alerts].replication
        to_compact = [own] if compacted else []
        made = await topics.create_missing(admin, {own: 1}, replication, to_compact, cluster.settings)
    policy = "compact" if compacted else "delete"
    if made[own].policy not in (None, {policy}):
        raise ConfigError(f"With its cleanup.policy, the topic {own} would lose alerts. Set that to {policy}.")
