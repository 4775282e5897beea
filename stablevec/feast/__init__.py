"""The Feast plugin: definitions, a compute engine and an offline store. See docs/feast.md."""

from stablevec.feast.matrix import to_matrix
from stablevec.feast.requests import recent_events
from stablevec.feast.views import definitions

__all__ = ["definitions", "recent_events", "to_matrix"]
