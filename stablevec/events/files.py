"""Finding and opening the files that paths, folders and globs name."""

import glob
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from stablevec.errors import InputError

FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
UNREADABLE = (".7z", ".avro", ".lz4", ".orc", ".snappy", ".tar", ".xls", ".xlsx", ".xz", ".zip")


def plain_ending(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def format_of(path: Path) -> str | None:
    return FORMATS.get(plain_ending(path))


def open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression=COMPRESSIONS.get(path.suffix.lower()))


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding)


def find_files(patterns: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Absolute paths in name order, each file once."""
    found = sorted(path.absolute() for pattern in patterns for path in _expand(os.fspath(pattern)))
    if not found:
        raise InputError("No event files were given.")
    return list({path.resolve(): path for path in found}.values())


def _expand(pattern: str) -> list[Path]:
    literal = Path(pattern).expanduser()
    # A name that exists is never a glob, even with brackets in it.
    names = [literal] if literal.exists() else glob.glob(str(literal), recursive=True)  # noqa: PTH207
    if not pattern or not names:
        raise InputError(f"No file matches {pattern}.")
    # Writers keep unfinished work under names that start with . or _.
    matches = [
        path
        for path in map(Path, names)
        if not any(part.startswith("_") for part in {*path.parts} - {*literal.parts})
    ]
    files = [file for path in matches for file in (_inside(path) if path.is_dir() else [path])]
    endings = f"Endings read: {', '.join(FORMATS)}, then {', '.join(COMPRESSIONS)} or none."
    for file in files:
        if file.suffix.lower() in UNREADABLE:
            raise InputError(f"{file} cannot be read, and may hold events. {endings}")
    if not (files := list(filter(format_of, files))):
        raise InputError(f"{pattern} names no event file. {endings}")
    return files


def _inside(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if not path.name.startswith((".", "_")) and not (path / "views.sql").exists():  # a store
            yield from _inside(path) if path.is_dir() else [path]
