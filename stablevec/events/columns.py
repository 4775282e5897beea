"""Which of a table's columns plays which role."""

from collections.abc import Sequence

from stablevec.errors import InputError
from stablevec.options import Reading

DEFAULT_SESSION_COLUMN = "session_id"


def fold(name: str) -> str:
    """A column's name without what spreadsheets change: case, padding and word separators."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


def wanted_columns(reading: Reading) -> dict[str, str]:
    """The name asked for in each role that must be present."""
    roles = ("client", "page", "time", "session", "order")
    names = {role: getattr(reading, f"{role}_column") for role in roles}
    return {role: name for role, name in names.items() if name or role in roles[:3]}


def locate_columns(found: Sequence[str], reading: Reading, source: str) -> dict[str, str]:
    """The column of each role, as `source` spells it."""
    wanted = wanted_columns(reading)
    if reading.session_column is None and fold(DEFAULT_SESSION_COLUMN) in map(fold, found):
        wanted["session"] = DEFAULT_SESSION_COLUMN
    located = {}
    for role, name in wanted.items():
        alike = [column for column in found if column == name]
        alike = alike or [column for column in found if fold(column) == fold(name)]
        if not alike:
            listed = ", ".join(column[:40] for column in found[:30])
            none = ', or "" for none' if role in ("session", "order") else ""
            raise InputError(
                f'{source} has no column "{name}" (found: {listed}). '
                f"Name it with --{role}-column{none}."
            )
        if len(alike) > 1:
            raise InputError(f'{source} has {len(alike)} columns named "{name}". Rename one.')
        located[role] = alike[0]
    return located
