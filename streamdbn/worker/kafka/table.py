"""The Faust table, which has a tree for each key, and its store."""

from collections.abc import Iterator, MutableMapping
from typing import Any, NoReturn

import faust
from faust import stores
from faust.stores.base import Store

from streamdbn.tracking.stored.store import EntityStore

_SCHEME = "streamdbn"


class TreeStore(Store):  # type: ignore[misc]
    """Owns the entity store of each claimed partition, and maps an entity to its row as of the last commit begun.

    A partition's operator writes to its own store, and its transactions write the changelog. So the table is read-only
    to everything else: a write through Faust would be outside any transaction.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.partitions: dict[int, EntityStore] = {}

    def partition_of(self, entity: object) -> int | None:
        return next((number for number, store in self.partitions.items() if entity in store.rows), None)

    def __getitem__(self, entity: str) -> bytes:
        partition = self.partition_of(entity)
        if partition is None:
            raise KeyError(entity)
        return self.partitions[partition].rows[entity]

    def __contains__(self, entity: object) -> bool:
        return self.partition_of(entity) is not None

    def __iter__(self) -> Iterator[str]:
        return (entity for store in self.partitions.values() for entity in store.rows)

    def __len__(self) -> int:
        return sum(len(store.rows) for store in self.partitions.values())

    def __repr__(self) -> str:
        return f"<TreeStore of {len(self):,} entities>"

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("The table of trees changes only in a partition's transactions. Send a record to the input.")

    # Faust's own versions go to a dict in `data`.
    keys, values, items = MutableMapping.keys, MutableMapping.values, MutableMapping.items
    __setitem__ = __delitem__ = update = clear = _refuse
    apply_changelog_batch = backup_partition = restore_backup = _refuse

    def reset_state(self) -> None:
        """Nothing is kept on disk."""


def add_table(app: faust.App) -> Any:
    """The table's `data` is a TreeStore. Its name gives the changelog's, `<app>-trees-changelog`."""
    stores.STORES.aliases[_SCHEME] = f"{__name__}:{TreeStore.__name__}"
    return app.Table("trees", store=f"{_SCHEME}://partitions", key_type=str, value_type=bytes)
