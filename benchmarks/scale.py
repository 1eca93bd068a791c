"""A million entities and their recovery, and memory with full journals and under a long backlog."""

import time

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from benchmarks import programs, throughput
from tests.support.broker import wait_for

ENTITIES, SLICES = 1_000_000, 5  # four open slices and one retired
_SESSION_SECONDS = 11  # after which the group has dropped a worker that was killed


def _log_bytes(broker, topic):
    return sum(segment.stat().st_size for segment in broker.directory.glob(f"data/{topic}-*/*.log"))


def _compact(broker, topic):
    """Does now, for both programs alike, what the cleaner would do in its own time."""
    settings = {"min.cleanable.dirty.ratio": "0", "segment.ms": "1000", "max.compaction.lag.ms": "1000"}
    changes = [ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET) for key, value in settings.items()]
    (altering,) = broker.admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=changes)]
    ).values()
    altering.result(30)

    def is_clean():
        # The cleaner leaves the newest segment alone, and only a write starts another.
        broker.send(topic, [{"key": b"nobody", "value": None, "partition": k} for k in range(programs.PARTITIONS)])
        checkpoints = (broker.directory / "data/cleaner-offset-checkpoint").read_text().splitlines()
        return sum(int(line.split()[2]) for line in checkpoints if line.startswith(f"{topic} ")) > 0.98 * sum(
            broker.offsets(topic)
        )

    wait_for(is_clean, 150, "compaction")


def _recover(program, broker, directory, source, app, killed):
    """Seconds from joining the group to serving every partition, and the resident bytes then."""
    # Kafka Streams is a static member here, so it takes its own place at once. Neither should wait for the group.
    time.sleep(max(killed + _SESSION_SECONDS - time.monotonic(), 0))
    with programs.running(program, broker, directory, source, app) as process:
        wait_for(process.has_started, 200, process.log.read_text)
        began = time.monotonic()
        wait_for(process.is_serving, 200, process.log.read_text)
        return time.monotonic() - began, process.memory_info().rss


def million(broker, directory, seed, entities=ENTITIES):
    count = entities * SLICES
    inputs = throughput.fill(broker, directory, "million", entities, SLICES, seed)
    found = {}
    for program, app, changelog in [
        (programs.STREAMDBN, "ours", "ours-trees-changelog"),
        (programs.STREAMS, "theirs", "theirs-beliefs-changelog"),
    ]:
        samples = throughput.run_one(program, broker, directory, "million", app, count, inputs)
        killed = time.monotonic()
        _compact(broker, changelog)
        seconds, resident = _recover(program, broker, directory, "million", app, killed)
        found[program] = throughput.rates(samples, count) | {
            "peak_bytes": samples[:, 3].max(),
            "recovery_seconds": seconds,
            "recovered_bytes": resident,
            "compacted_bytes": _log_bytes(broker, changelog) / entities,
        }
        print(program, found[program], flush=True)
        broker.admin.delete_topics([changelog])[changelog].result()
    return found


def full_journals(broker, directory, seed, entities=100_000, slices=270):
    """A worker's peak memory on a backlog, and how soon it serves again with the journal topic still to be read."""
    count = entities * slices
    inputs = throughput.fill(broker, directory, "journals", entities, slices, seed)
    samples = throughput.run_one(programs.STREAMDBN, broker, directory, "journals", "full", count, inputs)
    killed = time.monotonic()
    _compact(broker, "full-trees-changelog")
    seconds, resident = _recover(programs.STREAMDBN, broker, directory, "journals", "full", killed)
    found = throughput.rates(samples, count) | {
        "peak_bytes": samples[:, 3].max(),
        "recovery_seconds": seconds,
        "recovered_bytes": resident,
        "journal_bytes": _log_bytes(broker, "full-journal") / entities,
    }
    print(found, flush=True)
    return found


def long_backlog(broker, directory, seed, entities=10_000, slices=1000):
    count, inputs = entities * slices, throughput.fill(broker, directory, "long", entities, slices, seed)
    # Not compacted during the run, so that its size is all that was written.
    state_topics = ["long-trees-changelog", "long-journal"]
    for topic in state_topics:
        broker.create(topic, programs.PARTITIONS, cleanup_policy="compact", min_compaction_lag_ms=10**9)
    samples = throughput.run_one(programs.STREAMDBN, broker, directory, "long", "long", count, inputs)
    quarters = [
        samples[(samples[:, 2] > k * count / 4) & (samples[:, 2] <= (k + 1) * count / 4), 3].max() for k in range(4)
    ]
    found = throughput.rates(samples, count, start=0.8) | {
        "peaks": quarters,
        "changelog_bytes": sum(_log_bytes(broker, topic) for topic in state_topics) / count,
    }
    samples = throughput.run_one(programs.STREAMS, broker, directory, "long", "peer", count, inputs)
    found["peer_cpu_us"] = throughput.rates(samples, count, start=0.8)["cpu_us"]
    print(found, flush=True)
    return found
