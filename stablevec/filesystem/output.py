"""A file that users ask for: it appears whole or not at all, and replaces none by surprise."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stablevec.errors import InputError


@contextmanager
def new_file(path: Path, endings: Sequence[str], replace: bool) -> Iterator[BinaryIO]:
    """What the block writes becomes `path`, whose name must have one of the `endings`."""
    if path.suffix.lower() not in endings:
        raise InputError(f"{path} must end in {' or '.join(endings)}.")
    if path.exists() and not replace:
        raise InputError(f"{path} exists. Pass `replace=True` to write over it.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} on this machine.")
    unfinished = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with unfinished.open("wb") as file:
            yield file
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
