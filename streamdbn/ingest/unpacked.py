"""The flat records that a batch of messages holds, and the way back from each to its message."""

from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.errors import listed
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.parsing import Fields
from streamdbn.ingest.rejections import Rejection, Rejections


class Unpacked(NamedTuple):
    """A message that cannot be used has one record, which is in `rejections`. One of unused sensors has none."""

    originals: Messages
    records: Messages
    origins: Ints  # for each record, the index of its message; never falling
    rejections: Rejections
    fields: Fields | None = None  # if the records need no more parsing

    @classmethod
    def flat(cls, messages: Messages, rejections: Rejections, fields: Fields | None = None) -> "Unpacked":
        return cls(messages, messages, np.arange(len(messages.values)), rejections, fields)

    def rejection(self, record: int, reason: str, message: str) -> Rejection:
        return self.originals.rejection(int(self.origins[record]), reason, message)

    def condense(self, rejected: list[tuple[int, Rejection]]) -> list[Rejection]:
        """One rejection for each message and reason, since each repeats the whole message. Takes records' indices."""
        if not rejected or np.diff(self.origins).all():
            return [rejection for _, rejection in rejected]
        groups: dict[object, list[tuple[int, Rejection]]] = {}
        for k, (record, rejection) in enumerate(rejected):
            group = k if rejection.withdrawn else (self.origins[record], rejection.reason)
            groups.setdefault(group, []).append((record, rejection))
        return [self._naming_records([record for record, _ in group], group[0][1]) for group in groups.values()]

    def _naming_records(self, records: list[int], first: Rejection) -> Rejection:
        start, end = np.searchsorted(self.origins, self.origins[records[0]] + np.arange(2)).tolist()
        if end - start == 1 or first.withdrawn:
            return first
        numbers = listed(record - start + 1 for record in records)
        which = f"Record {numbers} is" if len(records) == 1 else f"Records {numbers} are"
        return first._replace(message=f"{which} rejected, of the {end - start} in this message. {first.message}")
