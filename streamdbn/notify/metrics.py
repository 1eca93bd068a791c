"""Prometheus metrics of delivery. They are served to anybody, so no label holds an entity's name or an address."""

from prometheus_client import CollectorRegistry, Counter, Gauge

REGISTRY = CollectorRegistry()


def _counter(name: str, meaning: str) -> Counter:
    return Counter(f"streamdbn_notify_{name}", meaning, ["receiver"], registry=REGISTRY)


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(f"streamdbn_notify_{name}", meaning, ["receiver"], registry=REGISTRY)


_DELIVERED = _counter("delivered", "Events or alerts that the receiver accepted, repeats included")
_FAILURES = _counter("failed_requests", "Requests that failed, and will be made again")
_REFUSED = _counter("refused", "Events or alerts that the receiver refused for what they hold")
_LOST = _counter("lost", "Offsets that Kafka deleted before they were read")
_UNREADABLE = _counter("unreadable", "Records of the alerts topic that are not events")
_ACTIVE = _gauge("active", "1 in the process that delivers, and 0 in one that stands by or waits for Kafka")


class Metrics:
    """One receiver's share of each metric."""

    def __init__(self, receiver: str) -> None:
        self.delivered = _DELIVERED.labels(receiver)
        self.failures = _FAILURES.labels(receiver)
        self.refused = _REFUSED.labels(receiver)
        self.lost = _LOST.labels(receiver)
        self.unreadable = _UNREADABLE.labels(receiver)
        self.active = _ACTIVE.labels(receiver)
