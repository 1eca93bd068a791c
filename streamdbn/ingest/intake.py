"""Messages of the configured shape to evidence columns: the first steps of both processing and routing."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from streamdbn.config import Config
from streamdbn.ingest.decoding import Decoded, Decoder
from streamdbn.ingest.mapper import Mapper
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.parsing import Fields
from streamdbn.ingest.rejections import Rejections
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.tape.evidence import Columns

CELLS_AT_ONCE = 1 << 20  # of evidence


class Intake:
    """Owns a stream's mapper and decoder. Unless `mapped`, it reads flat records, whatever the config says."""

    def __init__(self, config: Config, columns: Columns, counts: Counter[str], mapped: bool) -> None:
        self._mapper = Mapper(config, counts) if mapped and (config.input or config.reads_avro) else None
        self._decoder = Decoder(columns, config.time, counts)

    def has_schemas_for(self, messages: Messages) -> bool:
        """Whether they can be unpacked without asking the registry."""
        return self._mapper is None or self._mapper.has_schemas_for(messages)

    def unpack(self, messages: Messages | Unpacked) -> Unpacked:
        if isinstance(messages, Unpacked):
            return messages
        return self._mapper.unpack(messages) if self._mapper else Unpacked.flat(messages, Rejections())

    def parse(self, unpacked: Unpacked) -> Fields:
        """For a caller that looks at the fields before they are decoded. Adds to the records' rejections."""
        return self._decoder.parser.parse(unpacked.records.values, unpacked.rejections)

    def decode(self, unpacked: Unpacked, now: int, most: int) -> Iterator[tuple[int, Decoded]]:
        """Parts of at most `most` records, each with the index of its first."""
        by_part: dict[int, Rejections] = defaultdict(Rejections)
        for record, grounds in unpacked.rejections.items():
            by_part[record // most][record % most] = grounds
        total = len(unpacked.origins)
        for start in range(0, total, most):
            end = min(start + most, total)
            fields = unpacked.fields and unpacked.fields.part(start, end)
            yield start, self._decoder.decode(unpacked.records.part(start, end), now, by_part[start // most], fields)
