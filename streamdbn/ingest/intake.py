"""Messages of the configured shape to evidence columns: the first steps of both processing and routing."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from streamdbn.config import Config
from streamdbn.ingest.decoding import Decoded, Decoder
from streamdbn.ingest.mapper import Mapper
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.rejections import Faults
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.tape.evidence import Columns


class Intake:
    def __init__(self, config: Config, columns: Columns, counts: Counter[str], mapped: bool) -> None:
        self._mapper = Mapper(config) if mapped and (config.input or config.reads_avro) else None
        self._decoder = Decoder(columns, config.time, counts)

    def unpack(self, messages: Messages | Unpacked) -> Unpacked:
        if isinstance(messages, Unpacked):
            return messages
        return self._mapper.unpack(messages) if self._mapper else Unpacked.flat(messages, Faults())

    def decode(self, unpacked: Unpacked, now: int, most: int) -> Iterator[tuple[int, Decoded]]:
        """Parts of at most `most` records, each with the index of its first."""
        faults: dict[int, Faults] = defaultdict(Faults)
        for record, fault in unpacked.faults.items():
            faults[record // most][record % most] = fault
        for start in range(0, total := len(unpacked.origins), most):
            end = min(start + most, total)
            fields = unpacked.fields and unpacked.fields.part(start, end)
            yield start, self._decoder.decode(unpacked.records.part(start, end), now, faults[start // most], fields)
