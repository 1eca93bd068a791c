"""Messages in, posteriors and rejections out: the one path that `replay`, the worker and the library share."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from streamdbn.inference.tape import Ints
from streamdbn.operator.core import Core
from streamdbn.operator.refusals import Refusal
from streamdbn.operator.tracker import Tracker
from streamdbn.records.decoding import Decoded
from streamdbn.records.encoding import Block, Encoder
from streamdbn.records.intake import Intake
from streamdbn.records.messages import Messages
from streamdbn.records.rejections import Rejection
from streamdbn.records.unpacked import Unpacked

log = logging.getLogger("streamdbn")


@dataclass
class Output:
    blocks: list[Block] = field(default_factory=list)  # the posterior records
    causes: list[Ints] = field(default_factory=list)  # in parts: for each line, the index of the message behind it
    rejected: list[Rejection] = field(default_factory=list)

    @property
    def lines(self) -> bytes:
        """The posterior records as JSON Lines."""
        return b"".join(block.text for block in self.blocks)

    @cached_property
    def posteriors(self) -> list[dict[str, Any]]:
        return [record for block in self.blocks for record in msgspec.json.Decoder().decode_lines(block.text)]

    @cached_property
    def rejections(self) -> list[dict[str, Any]]:
        return [rejection.fields({"line": rejection.position}) for rejection in self.rejected]


class Processor:
    def __init__(self, core: Core, mapped: bool = True) -> None:
        """Unless `mapped`, it reads standard flat records, whatever the config's `input` says."""
        self.core = core
        self.counts: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()
        self._intake, self.encoder = Intake(core.config, core.columns, self.counts, mapped), Encoder(core)
        self._warned_of_overwriting = False

    def process(self, tracker: Tracker, messages: Messages | Unpacked, now: int) -> Output:
        """`now` is in microseconds since the epoch. A RegistryError comes before any record is applied."""
        unpacked = self._intake.unpack(messages)
        output, total = Output(), len(unpacked.origins)
        rejected: list[tuple[int, Rejection]] = []
        for start, decoded in self._intake.decode(unpacked, now, self.core.most_records):
            rejected += self._apply_part(tracker, unpacked, start, decoded, output)
        rejected.sort(key=lambda pair: pair[0])
        output.rejected = unpacked.condense(rejected)
        self.reasons.update(rejection.reason for _, rejection in rejected)
        refused = sum(not rejection.withdrawn for _, rejection in rejected)
        self.counts.update(records=total, accepted=total - refused, posteriors=sum(map(len, output.causes)))
        return output

    def warm_up(self) -> None:
        """Loads or compiles the machine code now, so that the first real record does not wait for it."""
        tracker, reset = Tracker(self.core), b'{"entity": "trial", "time": 1000000000, "reset": true}'
        Processor(self.core, mapped=False).process(tracker, Messages([reset], np.ones(1, np.int64)), now=10**15)
        tracker.take_changes()
        self.core.evict()

    def warn_of_overwriting(self, fewest_readings: int = 0) -> None:
        """Once, when more than a tenth of all readings have been overwritten."""
        readings, overwritten = self.counts["readings"], self.counts["overwritten"]
        if not self._warned_of_overwriting and readings >= fewest_readings and overwritten > readings / 10:
            self._warned_of_overwriting = True
            log.warning(
                "%.0f%% of readings were overwritten by another of the same variable in the same slice, and so are not "
                "used. Set `time.repeats` to `mean` or `each` to use them all, or choose a shorter `time.slice`, or a "
                "`time.offset` that keeps readings away from slice boundaries.",
                100 * overwritten / readings,
            )

    def _apply_part(
        self, tracker: Tracker, unpacked: Unpacked, start: int, decoded: Decoded, output: Output
    ) -> list[tuple[int, Rejection]]:
        """Returns the rejections, each with its record's index."""
        entities, batch, faults, _ = decoded
        rejected = [(start + record, unpacked.rejection(start + record, *fault)) for record, fault in faults.items()]
        indices = np.arange(start, start + len(entities))
        if faults:
            usable = np.ones(len(indices), bool)
            usable[list(faults)] = False
            entities, indices = list(compress(entities, usable.tolist())), indices[usable]
            batch = batch.select(usable)
        for first, count, outcome in tracker.apply(entities, batch, self.counts):
            own, names = indices[first : first + count], entities[first : first + count]
            output.blocks += self.encoder.encode(names, outcome)
            output.causes.append(unpacked.origins[own[outcome.posts["record"]]])
            rejected += [
                (own[each.record], _rejection(unpacked, own[each.record], names[each.record], each))
                for each in outcome.refusals
            ]
        return rejected


def _rejection(unpacked: Unpacked, index: int, entity: str, refusal: Refusal) -> Rejection:
    if withdrawal := refusal.withdrawal:
        original = msgspec.json.encode(withdrawal.fields)
        return Rejection(refusal.reason, refusal.message, withdrawal.source, entity.encode(), original, withdrawn=True)
    return unpacked.rejection(index, refusal.reason, refusal.message)
