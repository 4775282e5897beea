"""Finding the files and tables that paths, folders and globs name. An unreadable one is refused."""

import os
import re
from collections.abc import Iterable, Iterator

from stablevec.errors import InputError
from stablevec.filesystem import Location, Status, locate
from stablevec.tables import FilePath
from stablevec.tables.files import COMPRESSIONS, FORMATS, format_of
from stablevec.tables.lakes import ICEBERG_STATE, LakeTable, is_table, table_at

# The names of files that are plainly not data.
NOT_DATA = re.compile(
    r"""(?ix) \..* | ~\$.* | _[^.]* | .*_\$folder\$ | thumbs\.db | desktop\.ini
    | _?(readme|licen[cs]e|changelog|notice)(\b|_).* | _?(schema|metadata|checksums?)(\.json|\.txt)?
    | (.*[-_.])?manifest(-files|-summary)?(\.\w+)? | (md5|sha\d+)sums(\.txt)?
    | .*\.(crc|md5|sha\d*|md|rst|pdf|html|png|jpe?g|py|sh|sql|ipynb|ya?ml|toml|done|lock)"""
)
UNFINISHED = re.compile(r"[._][^=]*")  # a folder in which a writer keeps its own files


class Files(dict[Location | LakeTable, int]):
    """The files and tables that a source names, in order, with the size of each."""


def find_files(patterns: Iterable[FilePath]) -> Files:
    """The files in name order. A file that several patterns name is listed once."""
    found = [item for pattern in patterns for item in _expand(pattern)]
    if not found:
        raise InputError("No files were given.")
    found.sort(key=lambda item: item[0].path.split("/"))
    return Files({os.path.realpath(str(each)): (each, size) for each, size in found}.values())


def _expand(pattern: FilePath) -> list[tuple[Location | LakeTable, int]]:
    literal = locate(pattern)
    if not pattern or not (matches := literal.matches()):
        raise InputError(f"No file matches {pattern}.")
    if ICEBERG_STATE.fullmatch(literal.name):
        return [(table_at(literal), 0)]
    for folder in {above for match in matches for above in _folders_above(match)}:
        if is_table(folder):
            raise InputError(
                f"{pattern} lies inside the Delta or Iceberg table {folder}, whose files may hold "
                "deleted rows. Give the table's folder, and pick rows with `where`."
            )
    files: dict[Location, Status] = {}
    for match in matches:
        files |= {match: status} if (status := match.status()) else match.walk()
    marks = (re.match(r"(.*)/(_delta_log|metadata|\.hoodie)/", file.path) for file in files)
    named = {*literal.path.split("/")}
    roots = [locate(root) for root in {mark[1] for mark in marks if mark}]
    roots = [root for root in roots if not _unfinished(root, named) and is_table(root)]
    stores = [file.parent for file in files if file.name == "views.sql"]
    apart = tuple(f"{folder}/" for folder in roots + stores)
    found: list[tuple[Location | LakeTable, int]] = [
        (table_at(root), sum(s.size for f, s in files.items() if f.path.startswith(f"{root}/")))
        for root in roots
    ]
    endings = f"Endings read: {', '.join(FORMATS)}, then {', '.join(COMPRESSIONS)} or none."
    for file, status in files.items():
        passed = not status.size or NOT_DATA.fullmatch(file.name) or _unfinished(file.parent, named)
        if file.path.startswith(apart) or (passed and file != literal):
            continue
        if not format_of(file):
            raise InputError(
                f"{file} cannot be read, and may hold events. {endings} Rename it, move it away, "
                "or name the other files by a glob."
            )
        found.append((file, status.size))
    if not found:
        raise InputError(f"{pattern} names no file that can be read. {endings}")
    return found


def _unfinished(folder: Location, named: set[str]) -> bool:
    """Whether the folder lies in a writer's own, such as _temporary, that was not `named`."""
    return any(map(UNFINISHED.fullmatch, {*folder.path.split("/")} - named))


def _folders_above(location: Location) -> Iterator[Location]:
    while (location := location.parent).path not in ("", "/") and not location.path.endswith(":/"):
        yield location
