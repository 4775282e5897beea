"""Users' SQL expressions, computed by a DuckDB that can reach no file and no network."""

from functools import cache

import duckdb
import pyarrow as pa

from stablevec.errors import InputError
from stablevec.tables import keys
from stablevec.tables.columns import Kind, Selection


def evaluate(sql: str, columns: dict[str, pa.Array]) -> pa.ChunkedArray:
    """The value of an expression for each row of `columns`. Raises `duckdb.Error`."""
    with _sandbox().cursor() as database:
        expression, table = duckdb.SQLExpression(sql), database.from_arrow(pa.table(columns))
        table.filter(expression.isnull())  # refuses what looks beyond its own row
        return table.select(expression).to_arrow_table().column(0)


def compute(rows: pa.Table, selection: Selection) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
    """The rows that meet the condition, and the other expressions' values for them."""
    computed = {}
    for role, sql in selection.expressions.items():  # "where" is the first
        kind, label = selection.wanted.kind(role), selection.label(role)
        operands = {
            name: _operand(rows[column], kind, label) if column else pa.nulls(len(rows))
            for name, column in (selection.operands[role] or {"row": ""}).items()
        }
        try:
            values = evaluate(sql, operands)
        except duckdb.Error as error:
            option = "where" if role == "where" else selection.wanted.columns[role].option
            cause = _cause(error, operands)
            raise InputError(f"`{option}` {sql} fails on {selection.source}: {cause}.") from None
        if role == "where":
            rows = rows.filter(values.cast(pa.bool_()))
        else:
            computed[role] = values
    return rows, computed


def _cause(error: duckdb.Error, operands: dict[str, pa.Array]) -> str:
    """Say what is wrong with an expression, without quoting a value, which may be personal."""
    cause = str(error).partition("\n")[0].replace("WHERE clause", "It").rstrip(".!")
    about_sql = duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException
    if not isinstance(error, (*about_sql, duckdb.PermissionException)):
        return f"{cause.partition(':')[0]} on one of the values. Wrap it in try() to get null"
    if any(pa.types.is_list(each.type) for each in operands.values()):
        return f"{cause}. If a row holds a list of events, flatten it first, to one row an event"
    return cause


def _operand(column: pa.ChunkedArray, kind: Kind, label: str) -> pa.Array | pa.ChunkedArray:
    """A column as an expression sees it. Spellings of null become null, so `coalesce` works."""
    textual = keys.is_text(column.type)
    if kind == "id" and (textual or pa.types.is_floating(column.type)):
        return keys.to_ids(column.combine_chunks(), label).dictionary_decode()
    if textual:
        spellings = [""] if kind in ("name", "text") else ["", "\\N", "NULL"]
        return keys.with_nulls(column.cast(pa.string()), spellings)
    return column


@cache
def _sandbox() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"threads": 1, "enable_external_access": False})
    return database.execute(
        "set global TimeZone = 'UTC'; set global python_enable_replacements = false;"
        "set lock_configuration = true"
    )
