"""Prometheus metrics. What the hot path already counts is read when asked for, not counted twice."""

import time
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamdbn.ingest.rejections import REASONS
from streamdbn.operator.processor import Processor

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)
_COUNTS = {
    "records": "Input records processed",
    "posteriors": "Posterior records made",
    "alerts": "Alert events made",
    "readings": "Usable readings",
    "overwritten": "Readings that lost to another in their slice",
    "invalid_readings": "Readings that were sentinels or outside `valid`",
    "bad_quality": "Readings whose quality field was bad",
    "unknown_fields": "Fields that are not variables",
    "expired_entities": "Idle entities deleted",
}
_GAUGES = {
    "lag_records": "Offsets between the committed position and the end of the input",
    "rebuild_records": "Offsets that a rebuild has still to read again",
    "entities": "Entities with stored state",
    "state_bytes": "Bytes of stored rows",
}

Gauges = Callable[[], Mapping[str, Mapping[int, int]]]  # by name, then by partition


class Metrics(Collector):
    """Owns the worker's registry. It is served without the token, so no label may hold an entity's name."""

    def __init__(self, processor: Processor, gauges: Gauges, ready: Callable[[], bool]) -> None:
        self._processor = processor
        self._gauges = gauges
        self._ready = ready
        self.registry = registry = CollectorRegistry()
        self.lost = Counter("streamdbn_lost_records", "Input that Kafka deleted before it was read", registry=registry)
        self.failures = Counter(
            "streamdbn_failed_commits", "Commits and claims that failed and were retried", registry=registry
        )
        unrouted = "Offsets of an input partition that have not been re-keyed yet"
        self.unrouted = Gauge("streamdbn_rekey_lag_records", unrouted, ["topic", "partition"], registry=registry)
        self.recovery = Histogram(
            "streamdbn_recovery_seconds", "Time to claim a partition", buckets=_SECONDS, registry=registry
        )
        self._commits = Counter("streamdbn_commits", "Transactions committed", registry=registry)
        latency = "From the Kafka timestamp of a transaction's first input to its commit"
        self._latency = Histogram("streamdbn_latency_seconds", latency, buckets=_SECONDS, registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def committed(self, first_input_milliseconds: int) -> None:
        self._commits.inc()
        if first_input_milliseconds > 0:
            self._latency.observe(max(time.time() - first_input_milliseconds / 1000, 0))

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _COUNTS.items():
            yield CounterMetricFamily(f"streamdbn_{name}", meaning, self._processor.counts[name])
        rejections = CounterMetricFamily("streamdbn_rejections", "Rejected records", labels=["reason"])
        for reason in REASONS:
            rejections.add_metric([reason], self._processor.reasons[reason])
        yield rejections
        for name, by_partition in self._gauges().items():
            gauge = GaugeMetricFamily(f"streamdbn_{name}", _GAUGES[name], labels=["partition"])
            for partition, value in by_partition.items():
                gauge.add_metric([str(partition)], value)
            yield gauge
        yield GaugeMetricFamily("streamdbn_ready", "1 if every assigned partition is being served", self._ready())
