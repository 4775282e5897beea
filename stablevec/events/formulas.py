"""Users' SQL expressions, computed by a DuckDB that can reach no file and no network."""

from functools import cache

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.errors import InputError
from stablevec.events.columns import Selection


@cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"threads": 1, "enable_external_access": False})
    return database.execute(
        "set global TimeZone = 'UTC'; set global python_enable_replacements = false;"
        "set lock_configuration = true"
    )


def sandbox() -> duckdb.DuckDBPyConnection:
    """A connection for one thread."""
    return _database().cursor()


def compute(rows: pa.Table, selection: Selection, source: str) -> dict[str, pa.ChunkedArray]:
    """The column of each role, for the rows that pass `--where`."""
    operands = {name: _with_nulls(rows[column]) for name, column in selection.operands.items()}
    columns = {role: rows[name] for role, name in selection.columns.items()}
    with sandbox() as database:
        given = pa.table(operands or {"row": pa.nulls(len(rows))})
        for role, sql in selection.formulas.items():  # "where" is the first
            try:
                expression, table = duckdb.SQLExpression(sql), database.from_arrow(given)
                table.filter(expression.isnull())  # refuses what looks beyond its own row
                expression = (
                    expression.cast(duckdb.dtype("boolean")) if role == "where" else expression
                )
                values = table.select(expression).to_arrow_table().column(0)
            except duckdb.Error as error:
                option = "--where" if role == "where" else f"--{role}-column"
                cause = str(error).partition("\n")[0].replace("WHERE clause", "It").rstrip(".!")
                raise InputError(f"{option} {sql} fails on {source}: {cause}.") from None
            if role == "where":
                given = given.filter(values)
                columns = {name: column.filter(values) for name, column in columns.items()}
            else:
                columns[role] = values
    return columns


def _with_nulls(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text files have no null, so `coalesce` must see one in what exports write for it."""
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    return pc.if_else(pc.is_in(column, pa.array(["", "\\N", "NULL"])), None, column)
