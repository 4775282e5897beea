"""What a file's name says about it, and opening it."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.filesystem import Location

FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def _ending(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def compression_of(path: Location) -> str | None:
    return COMPRESSIONS.get(_ending(path.name))


def plain_ending(path: Location) -> str:
    """The ending before any compression's: ".csv" for a.csv.gz."""
    return _ending(PurePosixPath(path.name).stem if compression_of(path) else path.name)


def format_of(path: Location) -> str | None:
    return FORMATS.get(plain_ending(path))


def open_bytes(path: Location) -> pa.NativeFile:
    return pa.input_stream(path.open(), compression_of(path), 1 << 16)


def open_text(path: Location, encoding: str, newline: str | None = None) -> io.TextIOWrapper:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(path), codec, newline=newline)


@contextmanager
def blamed_on(source: object) -> Iterator[None]:
    """Turn a reader's complaint into a message that names the source."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, csv.Error) as error:
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, pa.ArrowInvalid):  # which may quote a value
            cause = re.sub(r":? ?'.*'| -?[\d.]+(?= )", "", cause)
        if isinstance(error, UnicodeError) or "UTF8" in cause:
            cause = "its text is in another encoding. Name that with `encoding`"
        raise InputError(f"{source} cannot be read: {cause.rstrip('.')}.") from None


def partitions_of(path: Location) -> dict[str, str | None]:
    """The columns that Hive and Spark keep in folder names, such as event=page_view."""
    folders = (unquote(part).partition("=") for part in path.path.split("/")[:-1] if "=" in part)
    null = "__HIVE_DEFAULT_PARTITION__"
    return {name: None if value == null else value for name, _, value in folders}
