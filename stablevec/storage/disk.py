"""The few file operations that commits rest on. Each is durable once it returns."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def create(path: Path) -> Iterator[BinaryIO]:
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    _sync(path.parent)


def link_if_absent(source: Path, target: Path) -> bool:
    """Give a finished file a second name, all at once. False if that name is taken."""
    make_folder(target.parent)
    try:
        os.link(source, target)
    except FileExistsError:
        return False
    _sync(target.parent)
    return True


def put_if_absent(target: Path, content: bytes, scratch: Path) -> bool:
    """Make `target` appear whole, by way of a file in `scratch`. False if it exists already."""
    temporary = scratch / f"{uuid.uuid4().hex}.tmp"
    try:
        with create(temporary) as file:
            file.write(content)
        return link_if_absent(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
