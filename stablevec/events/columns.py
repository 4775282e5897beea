"""Which of a table's columns, or which SQL expression of them, plays which role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from stablevec.errors import InputError
from stablevec.options import Reading

OPTIONAL = {"session": "session_id", "dwell": "dwell_seconds"}
ROLES = ("client", "page", "time", "order", *OPTIONAL)
# What is looked for in documents, unless a column is named. The last of each is CFPB's.
DOCUMENT = {
    "text": ("text", "narrative", "Consumer complaint narrative"),
    "client": ("client_id", "document_id", "doc_id", "id", "Complaint ID"),
    "time": ("timestamp", "date", "Date received"),
}
Names = tuple[str, ...]  # that a column may have; the first that is found counts


def fold(name: str) -> str:
    """A column's name without what spreadsheets change: case, padding and word separators."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


@dataclass(frozen=True)
class Selection:
    """How one source's columns give the roles."""

    columns: dict[str, str]  # role to column
    formulas: dict[str, str] = field(default_factory=dict)  # role, or "where", to SQL
    # For each formula, the column of each name in it; "" for one that is taken to be null.
    operands: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def computed_from(self) -> list[str]:
        return [column for each in self.operands.values() for column in each.values() if column]

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys([*self.columns.values(), *self.computed_from]))

    @property
    def roles(self) -> dict[str, str]:
        return self.columns | self.formulas


@dataclass(frozen=True)
class Columns:
    """The columns to look for, by role."""

    required: dict[str, Names]
    optional: dict[str, Names] = field(default_factory=dict)
    where: str = ""
    others: bool = False  # whether to take every other column too, in a role of its own
    encoding: str = "utf-8"
    sparse: bool = False  # whether a formula's columns may be absent, as JSON leaves out nulls
    _located: dict[Names, Selection] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, reading: Reading) -> Self:
        if reading.cleaning:
            usual, musts = DOCUMENT, {"text"}
            given = {role: getattr(reading, f"{role}_column") for role in DOCUMENT}
        else:
            usual, musts = {role: (name,) for role, name in OPTIONAL.items()}, {*ROLES[:3]}
            given = {role: getattr(reading, f"{role}_column") for role in ROLES}
        required, optional = {}, {}
        for role, name in given.items():
            names = usual[role] if role in usual and name in (None, usual[role][0]) else (name,)
            if name or role in musts:
                required[role] = names
            elif name is None:
                optional[role] = names
        return cls(
            required,
            optional,
            reading.where,
            encoding=reading.encoding,
            sparse=bool(reading.source),
        )

    def matches(self, header: Sequence[str]) -> int:
        """For how many of the required roles these fields have a column."""
        fields = set(map(fold, header)) - {""}
        clues = (
            [*names, *(_identifiers(names[0]) if _is_formula(names[0]) else ())]
            for names in self.required.values()
        )
        return sum(not fields.isdisjoint(map(fold, names)) for names in clues)

    def locate(self, found: Sequence[str], source: str) -> Selection:
        if (names := tuple(found)) not in self._located:  # thousands of files may share them
            self._located[names] = self._locate(names, source)
        return self._located[names]

    def _locate(self, found: Names, source: str) -> Selection:
        selection = Selection({}, {"where": self.where} if self.where else {})
        for role, names in (self.required | self.optional).items():
            column = next(filter(None, (_find(name, found, source) for name in names)), None)
            if column:
                selection.columns[role] = column
            elif role not in self.required:
                continue
            elif _is_formula(names[0]) and _operands(names[0], found, source):
                selection.formulas[role] = names[0]
            else:
                raise _missing(role, names[0], found, source)
        for role, sql in selection.formulas.items():
            absent = {name.lower(): "" for name in _identifiers(sql) if self.sparse}
            selection.operands[role] = absent | _operands(sql, found, source)
        for name in found if self.others else ():
            if name.strip() and name not in selection.columns.values():
                selection.columns[f"other {name}"] = name
        return selection


def _find(name: str, found: Sequence[str], source: str) -> str | None:
    alike = [column for column in found if column == name]
    alike = alike or [column for column in found if fold(column) == fold(name)]
    if len(alike) > 1:
        raise InputError(f'{source} has {len(alike)} columns named "{name}". Rename one.')
    return alike[0] if alike else None


def _is_formula(text: str) -> bool:
    return bool(re.search(r"[(.\[:|+*/]|->|\b(when|at)\b", text.lower()))


def _identifiers(sql: str) -> list[str]:
    parts = re.findall(r"""'(?:[^']|'')*'|"((?:[^"]|"")+)"|(?<![.\w])(\w+)\b(?!\()""", sql)
    bound = ["", *re.findall(r"\b(?:for|lambda) (\w+)", sql)]
    return [
        quoted.replace('""', '"') or bare for quoted, bare in parts if quoted or bare not in bound
    ]


def _operands(sql: str, found: Sequence[str], source: str) -> dict[str, str]:
    columns = {name.lower(): _find(name, found, source) for name in _identifiers(sql)}
    return {name: column for name, column in columns.items() if column}


def _missing(role: str, name: str, found: Sequence[str], source: str) -> InputError:
    listed = ", ".join(column[:40] for column in found[:30])
    remedy = f"Name it with --{role}-column" if role in (*ROLES, "text") else "Add or rename one"
    none = ', or "" for none' if role in ROLES[3:] else ""
    return InputError(f'{source} has no column "{name}" (found: {listed}). {remedy}{none}.')
