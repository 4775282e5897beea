"""Which columns of a table a space's reading options ask for."""

from collections.abc import Collection

from stablevec.events import documents
from stablevec.events.batch import EXTRAS
from stablevec.options import Reading
from stablevec.presets import SOURCES
from stablevec.tables.columns import Column, Wanted

CLICKS = {
    "client": Column(("client_id",), "id"),
    "page": Column(("page",), "name"),
    "time": Column(("timestamp",), "time"),
}


def wanted_by(reading: Reading, extras: Collection[str], present: Collection[str] = ()) -> Wanted:
    """What to read for the client, page and time, and for the roles in `extras`.

    A column that is None in `reading` is looked for, and one that is "" is not read. The columns
    of the roles in `present` must exist, but their values are not used.
    """
    usual = documents.COLUMNS
    if not reading.cleaning:
        roles = [*extras, "event_id"]
        usual = CLICKS | {
            role: Column((EXTRAS[role].usual,), EXTRAS[role].kind, False) for role in roles
        }
    preset, columns = SOURCES.get(reading.source or "", {}), {}
    for role, column in usual.items():
        name = getattr(reading, option := f"{role}_column")
        if name != "" or column.required:
            names = column.names if name in (None, column.names[0]) else (name,)
            # An old or partial export may lack its tool's event ids and order columns.
            spared = role in ("event_id", "order") and name == preset.get(option)
            columns[role] = Column(
                names, column.kind, column.required or bool(name and not spared), option
            )
    for option in (f"{role}_column" for role in present if role not in columns):
        columns[option] = Column((getattr(reading, option),), "raw", option=option)
    return Wanted(
        columns,
        sparse=bool(reading.source),
        exact_spaces=reading.exact_spaces,
        midnights_are_dates=bool(reading.only_dates),
        header=tuple(reading.columns.split(",")) if reading.columns else (),
        **reading.model_dump(include={"where", "encoding", "timezone", "date_order"}),
    )
