"""Which of a table's columns plays which role."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from stablevec.errors import InputError
from stablevec.options import Reading

OPTIONAL = {"session": "session_id", "dwell": "dwell_seconds"}
ROLES = ("client", "page", "time", "order", *OPTIONAL)


def fold(name: str) -> str:
    """A column's name without what spreadsheets change: case, padding and word separators."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


@dataclass(frozen=True)
class Columns:
    """The column names to look for, by role."""

    required: dict[str, str]
    optional: dict[str, str] = field(default_factory=dict)
    others: bool = False  # whether to take every other column too, in a role of its own
    encoding: str = "utf-8"

    @classmethod
    def of(cls, reading: Reading) -> Self:
        names = {role: getattr(reading, f"{role}_column") for role in ROLES}
        required = {role: name for role, name in names.items() if name or role in ROLES[:3]}
        optional = {role: name for role, name in OPTIONAL.items() if names[role] is None}
        return cls(required, optional, encoding=reading.encoding)

    def locate(self, found: Sequence[str], source: str) -> dict[str, str]:
        """The column of each role, as `source` spells it."""
        present = {role: n for role, n in self.optional.items() if fold(n) in map(fold, found)}
        located = {}
        for role, name in (self.required | present).items():
            alike = [column for column in found if column == name]
            alike = alike or [column for column in found if fold(column) == fold(name)]
            if not alike:
                listed = ", ".join(column[:40] for column in found[:30])
                none = "" if role in ROLES[:3] else ', or "" for none'
                raise InputError(
                    f'{source} has no column "{name}" (found: {listed}). '
                    f"Name it with --{role}-column{none}."
                )
            if len(alike) > 1:
                raise InputError(f'{source} has {len(alike)} columns named "{name}". Rename one.')
            located[role] = alike[0]
        others = [name for name in found if name.strip() and name not in located.values()]
        return located | {f"other {name}": name for name in others if self.others}
