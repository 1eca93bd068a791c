"""What the operator gives back from one call."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from streamdbn.arrays import Ints
from streamdbn.publish.alert_events import Event
from streamdbn.publish.json_posteriors import Block, Encoder
from streamdbn.publish.posteriors import Posteriors

if TYPE_CHECKING:
    from streamdbn.ingest.rejections import Rejection


@dataclass(eq=False)
class Output:
    """Posteriors, alert events and rejections. It holds typed values, and makes JSON only when that is asked for."""

    encoder: Encoder | None = field(default=None, repr=False)  # needed if there are any `parts`
    parts: list[Posteriors] = field(default_factory=list)  # none is empty
    causes: list[Ints] = field(default_factory=list)  # in pieces: for each posterior, its message's index, or -1
    events: list[Event] = field(default_factory=list)
    rejected: list["Rejection"] = field(default_factory=list)
    # Which of a batch's trackers each came from.
    owners: list[Ints] = field(default_factory=list, repr=False)  # of the posteriors, in the same pieces as `causes`
    event_owners: list[int] = field(default_factory=list, repr=False)
    rejection_owners: list[int] = field(default_factory=list, repr=False)

    def notices_by_owner(self) -> Mapping[int, "Output"]:
        """Each tracker's events and rejections, if it has any."""
        notices: dict[int, Output] = defaultdict(Output)
        for owner, event in zip(self.event_owners, self.events, strict=True):
            notices[owner].events.append(event)
        for owner, rejection in zip(self.rejection_owners, self.rejected, strict=True):
            notices[owner].rejected.append(rejection)
        return notices

    @cached_property
    def blocks(self) -> list[Block]:
        """The posterior records as JSON Lines, in pieces."""
        if self.encoder is None:
            return []
        return [block for part in self.parts for block in self.encoder.write(part)]

    @property
    def lines(self) -> bytes:
        """The posterior records as JSON Lines."""
        return b"".join(block.text for block in self.blocks)

    @cached_property
    def posteriors(self) -> list[dict[str, Any]]:
        """The posterior records, with just the values that a reader of `lines` or of the topic gets."""
        decoder = msgspec.json.Decoder()
        return [record for block in self.blocks for record in decoder.decode_lines(block.text)]

    @property
    def entities(self) -> list[str]:
        """That of each posterior record."""
        return [entity for part in self.parts for entity in part.entities]

    @property
    def alert_lines(self) -> bytes:
        return msgspec.json.Encoder().encode_lines(self.events)

    @cached_property
    def alerts(self) -> list[dict[str, Any]]:
        alerts: list[dict[str, Any]] = msgspec.json.Decoder().decode_lines(self.alert_lines)
        return alerts

    @cached_property
    def rejections(self) -> list[dict[str, Any]]:
        return [rejection.fields({"line": rejection.position}) for rejection in self.rejected]
