"""Alert events, as they are read from their topic."""

from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import msgspec
from aiokafka import TopicPartition


class _Required(msgspec.Struct):
    id: str
    alert: str
    entity: str
    state: Literal["firing", "resolved"]


class Event(NamedTuple):
    fields: dict[str, Any]  # all that the worker wrote, so a new field or cause needs no change here
    source: TopicPartition
    offset: int
    published: float  # its Kafka timestamp, in seconds

    @property
    def id(self) -> str:
        return str(self.fields["id"])

    @property
    def alert(self) -> str:
        return str(self.fields["alert"])

    @property
    def entity(self) -> str:
        return str(self.fields["entity"])

    @property
    def firing(self) -> bool:
        return bool(self.fields["state"] == "firing")


def read_event(source: TopicPartition, record: Any) -> Event | None:
    """None if the record is not an alert event."""
    try:
        fields = msgspec.json.decode(record.value or b"")
        msgspec.convert(fields, _Required)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return Event(fields, source, record.offset, max(record.timestamp, 0) / 1000)


def link_to(page: str, entity: str) -> str:
    return f"{page}#entity={quote(entity, safe='')}"
