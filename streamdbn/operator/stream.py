"""The streaming operator, for programs that bring their own transport."""

import time
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from streamdbn.config import Config, build_config, load_config
from streamdbn.durations import SECOND
from streamdbn.errors import EvidenceError, shown
from streamdbn.ingest.given import Record, as_messages
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.operator.processor import Processor
from streamdbn.operator.queries import ActiveTree
from streamdbn.publish.output import Output
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.signals.expiry import Expiry
from streamdbn.tracking.stored.descriptor import Descriptor
from streamdbn.tracking.stored.snapshot import Snapshot, read_snapshot, write_snapshot
from streamdbn.tracking.stored.store import Changes, EntityStore, Entries
from streamdbn.tracking.tracker import Tracker

_LATEST_NOW = 1e12  # seconds; in microseconds it still fits 64 bits


class Operator:
    """Records in; posteriors, alerts and rejections out, for one set of entities.

    `config` is a config's path or contents, and `state` is from `save`. `replay` and `evaluate` run one of these, and
    the worker one for each partition.
    """

    def __init__(self, config: Config | Mapping[str, Any] | str | PathLike[str], state: bytes | None = None) -> None:
        if not isinstance(config, Config):
            config = build_config(config) if isinstance(config, Mapping) else load_config(config)
        snapshot = None if state is None else read_snapshot(state)
        compiled = CompiledModel(config, snapshot.descriptor if snapshot else None)
        self._start(Processor(compiled), Tracker(compiled, snapshot.store if snapshot else None))
        if snapshot:
            self._records = snapshot.records

    @classmethod
    def of_partition(
        cls, processor: Processor, entries: Entries, outdated: Descriptor | None = None, live: bool = True
    ) -> "Operator":
        """One of several that share a processor. `entries` are what `take_changes` has given for this partition.

        If they were stored under the `outdated` descriptor, every entity starts afresh.
        """
        operator = cls.__new__(cls)
        operator._start(processor, Tracker(processor.compiled, EntityStore.of(entries), live, outdated))
        return operator

    def _start(self, processor: Processor, tracker: Tracker) -> None:
        self.processor = processor
        self.config = processor.compiled.config
        self.tracker = tracker
        self.store = tracker.store
        self._expiry = Expiry(tracker, self.config.time.expire_slices) if self.config.time.expire else None
        self._records = 0

    @property
    def counts(self) -> dict[str, int]:
        """Records, readings and the like, since this object was made."""
        return dict(self.processor.counts)

    def process(self, records: Iterable[Record] | Record, now: float | None = None) -> Output:
        """Takes records in order, each a mapping or JSON text. `now`, a Unix time, stands in for the clock."""
        messages = as_messages(records, first_line=self._records + 1)
        self._records += len(messages.values)
        return self.apply(messages, now)

    def apply(self, messages: Messages | Unpacked, now: float | None = None) -> Output:
        """The same, for a batch from a topic or a file."""
        return self.processor.process(self.tracker, messages, microseconds(now))

    def wait(self, seconds: float, now: float | None = None) -> Output:
        """Says that so long has passed with no record waiting.

        Gives alerts of silence, and what quiet entities hold back.
        """
        if not 0 <= seconds <= 1e10:
            raise EvidenceError(f"A wait cannot last {shown(seconds)} seconds. Pass the time since the last call.")
        return self.processor.obey(self.tracker, self.tracker.overdue(round(seconds * SECOND), microseconds(now)))

    def flush(self) -> Output:
        """Publishes every slice that `publish.when: slice` is holding back, or that waits for a revision."""
        return self.processor.obey(self.tracker, self.tracker.held_back())

    def tree(self, entity: str) -> ActiveTree:
        """The entity's newest slice, for on-demand queries."""
        if tree := self.processor.queries.open(self.tracker, str(entity)):
            return tree
        raise EvidenceError(
            f"The entity {shown(entity)} has no open slice. Process a record with a reading for it first."
        )

    def take_changes(self) -> tuple[Changes, Output]:
        """What a commit must store, and what it must publish besides: each call expires some idle entities.

        The same commit must store what `store.pages.take_changes` gives next.
        """
        output = self.settle() or Output()
        return self.store.take_changes(), output

    def settle(self) -> Output | None:
        """Brings the store up to date for a commit. Gives what that must publish besides, if anything."""
        commands = []
        if self._expiry and self.store.pages.restored:
            self.tracker.pack()
            commands = self._expiry.sweep()
            self.processor.counts["expired_entities"] += len({command.entity for command in commands})
        output = self.processor.obey(self.tracker, commands) if commands or self.tracker.pending else None
        self.tracker.pack()
        return output

    def save(self) -> bytes:
        self.tracker.pack()
        return write_snapshot(Snapshot(self.processor.compiled.descriptor, self._records, self.store))


def microseconds(now: float | None) -> int:
    if now is not None and not abs(now) < _LATEST_NOW:
        raise EvidenceError(f"`now` cannot be {shown(now)}. Pass a Unix time in seconds, or leave it out.")
    return round((time.time() if now is None else now) * SECOND)
