"""The errors that are meant for users. Each message names its cause and, if any, its remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class StablevecError(Exception):
    """Base of the errors that the command line shows without a traceback."""

    kind = "error"  # a stable name for programs, which errors in JSON carry


class InputError(StablevecError, ValueError):
    """The events, options or names cannot be used. The store is unchanged."""

    kind = "input"


class NoEventsError(InputError):
    """The input has no event in the time that is needed."""


class StoreError(StablevecError):
    """The store is damaged or in a newer format."""

    kind = "store"

    @classmethod
    def damaged(cls, path: object, fault: str = "does not match its checksum") -> "StoreError":
        return cls(f"{path} {fault}. Restore it from a backup.")


class UnknownOutcomeError(StablevecError):
    """A commit was sent, but whether it arrived is not known. It is safe to run it again."""

    kind = "unknown_outcome"


class GateError(StablevecError):
    """A refresh would place pages badly, or a snapshot has collapsed. The store is unchanged."""

    kind = "gate"


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wraps the import of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'{feature} needs {error.name}. In a clone of stablevec, run: pip install ".[{extra}]"'
        ) from None
