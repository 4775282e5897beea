"""Versioned vector spaces for Feast: add new pages, never move an old one."""

from importlib import import_module
from typing import TYPE_CHECKING

from stablevec.errors import GateError, InputError, StablevecError, StoreError, UnknownOutcomeError

if TYPE_CHECKING:
    from stablevec.space import Space
    from stablevec.store import Store

__version__ = "0.2.1"
__all__ = [
    "GateError",
    "InputError",
    "Space",
    "StablevecError",
    "Store",
    "StoreError",
    "UnknownOutcomeError",
]


def __getattr__(name: str) -> type:
    # Imported on first use, so that `stablevec --help` does not wait for Arrow.
    if name in ("Space", "Store"):
        return getattr(import_module(f"stablevec.{name.lower()}"), name)
    raise AttributeError(f"module 'stablevec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
