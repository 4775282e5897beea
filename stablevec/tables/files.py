"""Finding and opening the files that paths, folders, globs and buckets' addresses name."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.filesystem import Location, Status, locate
from stablevec.tables import FilePath

FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
UNREADABLE = (".7z", ".avro", ".lz4", ".orc", ".snappy", ".tar", ".xls", ".xlsx", ".xz", ".zip")


def _ending(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def compression_of(path: Location) -> str | None:
    return COMPRESSIONS.get(_ending(path.name))


def plain_ending(path: Location) -> str:
    """The ending that is left without that of the compression."""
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
        if isinstance(error, UnicodeError) or "UTF8" in cause:
            cause = "its text is in another encoding. Name that with `encoding`"
        raise InputError(f"{source} cannot be read: {cause.rstrip('.')}.") from None


def partitions_of(path: Location) -> dict[str, str | None]:
    """The columns that Hive and Spark keep in folder names, such as event=page_view."""
    folders = (unquote(part).partition("=") for part in path.path.split("/")[:-1] if "=" in part)
    null = "__HIVE_DEFAULT_PARTITION__"
    return {name: None if value == null else value for name, _, value in folders}


def find_files(patterns: Iterable[FilePath]) -> dict[Location, int]:
    """The size of each file, in name order, and once however often it is named."""
    found = [item for pattern in patterns for item in _expand(pattern).items()]
    if not found:
        raise InputError("No files were given.")
    found.sort(key=lambda item: item[0].path.split("/"))
    alike = Counter(status.identity for _, status in found)  # resolving every path would be slow
    distinct = {}
    for file, status in found:
        name = os.path.realpath(file.path) if alike[status.identity] > 1 else file.path
        distinct[name] = file, status.size
    return dict(distinct.values())


def _expand(pattern: FilePath) -> dict[Location, Status]:
    literal = locate(pattern)
    if not pattern or not (matches := literal.matches()):
        raise InputError(f"No file matches {pattern}.")
    files: dict[Location, Status] = {}
    for match in matches:
        files |= {match: status} if (status := match.status()) else match.walk()
    # Writers keep unfinished work under names that start with . or _.
    named = {*literal.path.split("/")}
    stores = tuple(f"{file.parent}/" for file in files if file.name == "views.sql")
    files = {
        file: status
        for file, status in files.items()
        if not any(part.startswith((".", "_")) for part in {*file.path.split("/")} - named)
        and not file.path.startswith(stores)
    }
    endings = f"Endings read: {', '.join(FORMATS)}, then {', '.join(COMPRESSIONS)} or none."
    for file in files:
        # Hive and Redshift number their parts, and give them no ending.
        numbered = re.fullmatch(r"\.\d+|", plain_ending(file)) and re.search(r"\d", file.name)
        if numbered or _ending(file.name) in UNREADABLE:
            raise InputError(f"{file} cannot be read, and may hold events. {endings}")
    if not (files := {file: status for file, status in files.items() if format_of(file)}):
        raise InputError(f"{pattern} names no file that can be read. {endings}")
    return files
