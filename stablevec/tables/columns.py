"""What a caller wants from a table, and which of the table's columns give it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stablevec.errors import InputError

# What a column's values are converted to. Ids and names become dictionaries of text, and times
# microseconds. Spellings such as NULL are missing values, except in "name" and "raw" columns.
Kind = Literal["id", "name", "time", "integer", "number", "text", "raw"]


@dataclass(frozen=True)
class Column:
    """A wanted column, found under the first of `names` that a table has.

    If the table has none of them, the first name is tried as an SQL expression.
    """

    names: tuple[str, ...]
    kind: Kind
    required: bool = True
    option: str = ""  # the parameter with which users name another


@dataclass(frozen=True)
class Wanted:
    """Which columns to read, and how. A role is the caller's name for a column, such as "page"."""

    columns: Mapping[str, Column]
    where: str = ""  # an SQL condition that a row must meet
    others: bool = False  # whether every other column is wanted too, raw, as "other <its name>"
    sparse: bool = False  # whether an expression's columns may be absent, as JSON leaves out nulls
    encoding: str = "utf-8"
    timezone: str = "UTC"
    date_order: str | None = None
    midnights_are_dates: bool = False  # whether a time at midnight stands for its whole day
    dates_are_starts: bool = False  # whether a bare date is the start of its day, not the end
    header: tuple[str, ...] = ()  # the names of the columns of a CSV file that has no header
    exact_spaces: bool = False  # whether a CSV value keeps its padding and no-break spaces
    is_row: Callable[[list[str]], bool] | None = None  # tells such a file's rows from its comments

    @property
    def required(self) -> list[Column]:
        return [column for column in self.columns.values() if column.required]

    @property
    def prose(self) -> bool:
        """Whether a row is a document, and so about a hundred times the usual size."""
        return any(column.kind == "text" for column in self.columns.values())

    @property
    def rows_at_once(self) -> int:
        return 1 << 14 if self.prose else 1 << 20

    def kind(self, role: str) -> Kind:
        return self.columns[role].kind if role in self.columns else "raw"

    def matches(self, header: Sequence[str]) -> int:
        """How many of the required columns a line with these fields would name as a header."""
        fields = set(map(fold, header)) - {""}
        clues = ([*column.names, *_identifiers(column.names[0])] for column in self.required)
        return sum(not fields.isdisjoint(map(fold, names)) for names in clues)


@dataclass(frozen=True)
class Selection:
    """The column or SQL expression of one source that gives each wanted role."""

    wanted: Wanted
    source: str  # its name in messages and in the lineage
    constants: Mapping[str, str | None]  # the columns that its folders' names add
    columns: dict[str, str] = field(default_factory=dict)  # role to column
    expressions: dict[str, str] = field(default_factory=dict)  # role, or "where", to SQL
    # For each expression, the column of each name in it; "" for one that is taken to be null.
    operands: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def roles(self) -> dict[str, str]:
        return self.columns | self.expressions

    @property
    def computed_from(self) -> list[str]:
        return [column for each in self.operands.values() for column in each.values() if column]

    @property
    def needed(self) -> list[str]:
        """The columns to read from the source itself."""
        used = dict.fromkeys([*self.columns.values(), *self.computed_from])
        return [name for name in used if name not in self.constants]

    def label(self, role: str) -> str:
        """The start of a message about a role's values, which names the source and the column."""
        return f'{self.source}, column "{self.roles[role]}",'


def select(
    wanted: Wanted, source: str, names: Sequence[str], folders: Mapping[str, str | None] = {}
) -> Selection:
    """Find the wanted columns among a source's own `names` and the columns of its `folders`."""
    constants = {name: value for name, value in folders.items() if name not in names}
    found, selection = [*names, *constants], Selection(wanted, source, constants)
    if wanted.where:
        selection.expressions["where"] = wanted.where
    for role, column in wanted.columns.items():
        if name := next(filter(None, (_find(each, found, source) for each in column.names)), None):
            selection.columns[role] = name
        elif _operands(column.names[0], found, source):
            selection.expressions[role] = column.names[0]
        elif column.required:
            listed = ", ".join(name[:40] for name in found[:30])
            others = "".join(f', "{name}"' for name in column.names[1:])
            remedy = f"Name it with `{column.option}`" if column.option else "Add or rename one"
            raise InputError(
                f'{source} has no column "{column.names[0]}"{others} (found: {listed}). {remedy}.'
            )
    for role, sql in selection.expressions.items():
        absent = {name.lower(): "" for name in _identifiers(f"({sql})") if wanted.sparse}
        selection.operands[role] = absent | _operands(f"({sql})", found, source)
    for name in found if wanted.others else ():
        if name.strip() and name not in selection.columns.values():
            selection.columns[f"other {name}"] = _find(name, found, source) or name
    return selection


def fold(name: str) -> str:
    """A column's name without what spreadsheets change: case, padding and word separators."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


def _find(name: str, found: Sequence[str], source: str) -> str | None:
    alike = [column for column in found if column == name]
    alike = alike or [column for column in found if fold(column) == fold(name)]
    if len(alike) > 1:
        raise InputError(f'{source} has {len(alike)} columns named "{name}". Rename one.')
    return alike[0] if alike else None


def _identifiers(sql: str) -> list[str]:
    """The names in an expression that may be columns. Text without an operator is no expression."""
    if not re.search(r"[(.\[:|+*/]|->|\b(when|at)\b", sql.lower()):
        return []
    parts = re.findall(r"""'(?:[^']|'')*'|"((?:[^"]|"")+)"|(?<![.\w])(\w+)\b(?!\()""", sql)
    bound = ["", *re.findall(r"\b(?:for|lambda) (\w+)", sql)]
    return [
        quoted.replace('""', '"') or bare for quoted, bare in parts if quoted or bare not in bound
    ]


def _operands(sql: str, found: Sequence[str], source: str) -> dict[str, str]:
    columns = {name.lower(): _find(name, found, source) for name in _identifiers(sql)}
    return {name: column for name, column in columns.items() if column}
