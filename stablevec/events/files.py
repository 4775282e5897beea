"""Finding and opening the files that paths, folders, globs and s3:// addresses name."""

import io
import os
import re
from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.filesystem import Location, Status, locate

FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
UNREADABLE = (".7z", ".avro", ".lz4", ".orc", ".snappy", ".tar", ".xls", ".xlsx", ".xz", ".zip")


def _ending(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 - pathlib is slow on thousands of files


def plain_ending(path: Location) -> str:
    ending = _ending(path.name)
    return _ending(path.name[: -len(ending)]) if ending in COMPRESSIONS else ending


def format_of(path: Location) -> str | None:
    return FORMATS.get(plain_ending(path))


def open_bytes(path: Location) -> pa.NativeFile:
    return pa.input_stream(path.open(), COMPRESSIONS.get(_ending(path.name)), 1 << 22)


def open_text(path: Location, encoding: str, newline: str | None = None) -> io.TextIOWrapper:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(path), codec, newline=newline)


def find_files(patterns: Iterable[str | os.PathLike[str]]) -> dict[Location, int]:
    """The size of each file, in name order, and once however often it is named."""
    found = [item for pattern in patterns for item in _expand(pattern).items()]
    if not found:
        raise InputError("No event files were given.")
    found.sort(key=lambda item: item[0].path.split("/"))
    alike = Counter(status.identity for _, status in found)  # resolving every path would be slow
    distinct = {}
    for file, status in found:
        name = os.path.realpath(file.path) if alike[status.identity] > 1 else file.path
        distinct[name] = file, status.size
    return dict(distinct.values())


def _expand(pattern: str | os.PathLike[str]) -> dict[Location, Status]:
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
        raise InputError(f"{pattern} names no event file. {endings}")
    return files
