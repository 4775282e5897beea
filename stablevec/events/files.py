"""Finding the files that paths, folders and globs name."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from stablevec.errors import InputError

FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def format_of(path: Path) -> str | None:
    plain = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    return FORMATS.get(plain.suffix.lower())


def find_files(patterns: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Absolute paths in name order, each file once."""
    found = sorted(path.absolute() for pattern in patterns for path in _expand(os.fspath(pattern)))
    if not found:
        raise InputError("No event files were given.")
    return list({path.resolve(): path for path in found}.values())


def _expand(pattern: str) -> list[Path]:
    literal = Path(pattern).expanduser()
    # A name that exists is never a glob, even with brackets in it.
    names = [literal] if pattern and literal.exists() else glob.glob(str(literal), recursive=True)  # noqa: PTH207
    if not pattern or not names:
        raise InputError(f"No file matches {pattern}.")
    files = []
    for path in map(Path, names):
        if path.is_dir():
            files += _inside(path)
        elif format_of(path):
            files.append(path)
    if not files:
        raise InputError(f"{pattern} names no event file. Endings read: {', '.join(FORMATS)}.")
    return files


def _inside(folder: Path) -> list[Path]:
    """Event files at any depth. Writers keep unfinished work under names starting with . or _."""
    names = glob.glob("**", root_dir=folder, recursive=True)  # noqa: PTH207
    visible = (Path(name) for name in names if f"{os.sep}_" not in os.sep + name)
    return [folder / name for name in visible if format_of(name) and (folder / name).is_file()]
