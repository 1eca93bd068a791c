"""Takes one history through an operator for each partition."""

import time

import numpy as np

from streamdbn.ingest.messages import Messages
from streamdbn.ingest.routing import Router
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.operator.processor import Processor
from streamdbn.operator.stream import Operator
from streamdbn.publish.output import Output
from streamdbn.tracking.stored.store import Changes
from streamdbn.worker.backfill.input import Homes
from streamdbn.worker.rebuild import Goal, Rebuild

_LOST_IN_ROUTING = ("unknown_fields", "unreadable_readings", "bad_quality")


class Share:
    """Owns one partition's entities, and their alert events, which the first worker to claim it will publish."""

    def __init__(self, processor: Processor) -> None:
        self.operator = Operator.of_partition(processor, {}, live=False)
        self.rebuild = Rebuild.towards(Goal(), held_back=[])
        self.uncommitted = 0  # records

    def take_changes(self) -> tuple[Changes, Changes]:
        """To the changelog, and to the journal."""
        changes, output = self.operator.take_changes()
        self.rebuild.withhold(output)
        self.uncommitted = 0
        return changes | self.rebuild.take_changes(), self.operator.store.pages.take_changes()


class Spread(Operator):
    """Stands in for the one operator that a playback expects. Of its output, only the rejections are given back."""

    def __init__(self, processor: Processor, homes: Homes, partitions: int) -> None:
        """The processor must read flat records."""
        self.processor = processor
        self.config = processor.compiled.config
        self.shares = [Share(processor) for _ in range(partitions)]
        self._homes = homes
        self._router = Router(self.config)

    def apply(self, messages: Messages | Unpacked, now: float | None = None) -> Output:
        routed = self._router.route(messages, time.time_ns() // 1000)
        self._count_unrouted()
        originals = messages.originals if isinstance(messages, Unpacked) else messages
        positions = originals.positions[routed.indices]
        homes = self._homes.of(routed.keys)
        rejected = routed.rejected
        for partition in np.unique(homes).tolist():
            own = np.flatnonzero(homes == partition)
            share = self.shares[partition]
            output = share.operator.apply(Messages([routed.values[index] for index in own.tolist()], positions[own]))
            share.rebuild.withhold(output)
            share.uncommitted += len(own)
            rejected += output.rejected
        return Output(rejected=sorted(rejected, key=lambda rejection: rejection.position))

    def flush(self) -> Output:
        for share in self.shares:
            share.rebuild.withhold(share.operator.flush())
        return Output()

    def _count_unrouted(self) -> None:
        router = self._router
        self.processor.reasons.update(router.reasons)
        self.processor.counts["records"] += router.reasons.total()
        self.processor.counts.update({name: router.counts[name] for name in _LOST_IN_ROUTING})
        router.reasons.clear()
        router.counts.clear()
