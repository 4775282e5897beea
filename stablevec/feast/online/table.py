"""What stablevec needs of an online store beyond Feast's interface, which cannot list or delete."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa
from feast import FeatureView, RepoConfig
from feast.infra.online_stores.helpers import compute_table_id
from feast.infra.online_stores.online_store import OnlineStore

from stablevec.feast.encoding import EncodedRows, feast_rows, serialize_keys

Store = TypeVar("Store", bound=OnlineStore)

NO_KEYS = pa.array([], pa.binary())


@dataclass(frozen=True)
class OnlineTable(ABC, Generic[Store]):
    """The rows of one version of a view. A key is what the store files an id's row under."""

    store: Store
    config: RepoConfig
    view: FeatureView

    @property
    def name(self) -> str:
        """Feast's name for the table: of the project, the view and, if kept apart, its version."""
        versioned = self.config.registry.enable_online_feature_view_versioning
        return compute_table_id(self.config.project, self.view, versioned)

    @property
    @abstractmethod
    def address(self) -> str:
        """Where the rows are, without a password. Tables with one address share their rows."""

    @property
    def key_form(self) -> str:
        """What a key is made of, beside an id."""
        column = self.view.entity_columns[0]
        return f"{self.config.entity_key_serialization_version} {column.dtype} {column.name}"

    @abstractmethod
    def exists(self) -> bool:
        """Whether the table is there. That of an older version may have been dropped."""

    def keys_of(self, ids: pa.Array) -> pa.Array:
        """The keys of `ids`, which have the entity's type."""
        return serialize_keys(ids, self.view, self.config)

    def write(self, blocks: Iterable[EncodedRows]) -> None:
        """Overwrite these rows, whatever the event times of those that are there."""
        for block in blocks:
            self.store.online_write_batch(
                self.config, self.view, feast_rows(block, self.view), None
            )

    @abstractmethod
    def delete(self, keys: pa.Array) -> None:
        """Delete the rows of these keys. Keys without a row are passed over."""

    def precomputed_services(self, keys: pa.Array) -> set[str]:
        """The feature services that have rows under these keys, where the store can tell."""
        return set()

    def compact(self) -> None:
        """Give up the bytes of deleted rows, where the store can be asked to."""


class ListedTable(OnlineTable[Store]):
    """A table whose keys can be listed."""

    hashes_keys = False  # if not, they are serialized entity keys

    @abstractmethod
    def keys_except(self, kept: pa.Array) -> pa.Array:
        """The keys that have a row, but for those `kept`."""
