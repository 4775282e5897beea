"""Users' SQL expressions, computed by a DuckDB that can reach no file and no network."""

from functools import cache

import duckdb
import pyarrow as pa

from stablevec.errors import InputError
from stablevec.events.columns import Selection
from stablevec.tables.keys import encode_keys, restore_ids, saved_as_floats, with_nulls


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


def compute(
    rows: pa.Table, selection: Selection, source: str
) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
    """The rows that pass `--where`, and the other formulas' values for them."""
    columns = {}
    with sandbox() as database:
        for role, sql in selection.formulas.items():  # "where" is the first
            operands = {
                name: _operand(rows[column], role, f'{source}, column "{column}",')
                if column
                else pa.nulls(len(rows))
                for name, column in (selection.operands[role] or {"row": ""}).items()
            }
            try:
                expression = duckdb.SQLExpression(sql)
                table = database.from_arrow(pa.table(operands))
                table.filter(expression.isnull())  # refuses what looks beyond its own row
                if role == "where":
                    expression = expression.cast(duckdb.dtype("boolean"))
                values = table.select(expression).to_arrow_table().column(0)
            except duckdb.Error as error:
                option = "--where" if role == "where" else f"--{role}-column"
                cause = str(error).partition("\n")[0].replace("WHERE clause", "It").rstrip(".!")
                raise InputError(f"{option} {sql} fails on {source}: {cause}.") from None
            if role == "where":
                rows = rows.filter(values)
            else:
                columns[role] = values
    return rows, columns


def _operand(column: pa.ChunkedArray, role: str, where: str) -> pa.ChunkedArray:
    """Text files have no null, so `coalesce` must see one in what exports write for it."""
    textual = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    if role == "client" and pa.types.is_floating(column.type):
        names, codes = encode_keys(column.combine_chunks(), where)
        return names.take(pa.array(codes, mask=codes < 0))
    if textual and role in ("client", "session"):
        return restore_ids(column := with_nulls(column), where, saved_as_floats(column))
    return (
        with_nulls(column, [""] if role in ("page", "text") else ["", "\\N", "NULL"])
        if textual
        else column
    )
