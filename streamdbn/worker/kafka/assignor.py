"""Faust's assignor, with messages that grow no faster than the group.

Kafka stores every member's subscription and assignment in one record, of at most 1 MiB by default. Faust puts the
whole group's distribution in each of them, which passes that size at fewer than 100 members.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from faust.assignor import PartitionAssignor
from faust.assignor.client_assignment import ClientMetadata

# Up to this size, each assignment lists the members. Those of a larger group ask the coordinator.
_MOST_LISTED = 32


class _Member(msgspec.Struct):
    url: str


class Assignor(PartitionAssignor):  # type: ignore[misc]
    @property
    def _metadata(self) -> Any:
        return ClientMetadata(
            assignment=self._assignment,
            url=str(self._url),
            changelog_distribution={},
            topic_groups=self._topic_groups,
        )

    def _get_changelog_distribution(self, assignments: Mapping[str, Any]) -> dict[str, Any]:
        """Only the URLs are of use, since a key does not tell its partition."""
        return {self._member_urls[member]: {} for member in assignments} if len(assignments) <= _MOST_LISTED else {}

    def _get_external_topic_distribution(self, assignments: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    @property
    def listed_members(self) -> list[str]:
        """The URL of each member, or none if the group is large."""
        return list(self.changelog_distribution)


def url_in(subscription: bytes) -> str:
    return msgspec.json.decode(ConsumerProtocolMemberMetadata.decode(subscription).user_data, type=_Member).url
