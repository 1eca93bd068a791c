"""How much input one transaction may cover, so that it ends in time however slowly Kafka takes its output."""

import math

_FIRST_RECORDS = 256
_TARGET_SECONDS = 4.0


class Allowance:
    """Owns that number of records, which holds for each partition. It goes by how long the commits take.

    It counts records and not bytes, since the size of the changed rows is known only when the commit takes them.
    """

    def __init__(self) -> None:
        self.records = _FIRST_RECORDS

    def note_commit(self, records: int, seconds: float) -> None:
        if not records:
            return
        fitting = records * _TARGET_SECONDS / max(seconds, 1e-3)
        if seconds <= _TARGET_SECONDS:
            # A quota lets a burst through, so a quick commit proves little about a much larger one.
            self.records = max(self.records, int(min(fitting, 2 * records)))
        else:
            # The root favours small transactions, so workers that share a quota tend to equal shares.
            self.records = min(self.records, int(fitting + math.sqrt(records)))

    def note_failure(self, records: int, seconds: float) -> None:
        if records and seconds > _TARGET_SECONDS:
            self.records = max(min(self.records, records) // 8, 1)
