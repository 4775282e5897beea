"""The JSON file that makes a commit, and that vouches for itself, its files and its parent."""

import hashlib
import re
from datetime import datetime
from typing import Annotated

from pydantic import Field, ValidationError

from stablevec.errors import StoreError
from stablevec.filesystem import Location
from stablevec.options import Record
from stablevec.results import Change

FORMAT = 3
_UNSIGNED = "0" * 64


class DataFile(Record):
    rows: int
    bytes: int
    sha256: str
    # The commit and key under which an erasure wrote the file again. Derived, never stored.
    moved: tuple[str, str] | None = Field(default=None, exclude=True)


class Commit(Record):
    checksum: str = _UNSIGNED  # SHA-256 of the file's bytes, with zeros in this field
    format: int
    number: int
    id: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    parent: str | None  # the previous manifest's checksum
    committed_at: datetime
    change: Change
    files: dict[Annotated[str, Field(pattern=r"^[a-z_]+(\.[\w-]+)?$")], DataFile]
    libraries: dict[str, str]

    def signed(self) -> bytes:
        text = self.model_dump_json(indent=1).encode() + b"\n"
        return text.replace(_UNSIGNED.encode(), hashlib.sha256(text).hexdigest().encode(), 1)


def read_manifest(path: Location) -> Commit:
    try:
        text = path.read()
    except FileNotFoundError:
        raise StoreError.damaged(path, "is missing") from None
    found = re.match(rb'\{\s*"checksum": "([0-9a-f]{64})"', text)
    unsigned = text.replace(found[1], _UNSIGNED.encode(), 1) if found else b""
    intact = found and hashlib.sha256(unsigned).hexdigest().encode() == found[1]
    stated = re.search(rb'"format": *(\d+)', text)
    if stated and int(stated[1]) > FORMAT:
        raise StoreError(
            f"{path} is in store format {int(stated[1])}, which is newer than this release's "
            f"format {FORMAT}. Upgrade stablevec."
        )
    if not intact:
        raise StoreError.damaged(path)
    try:
        return Commit.model_validate_json(text)
    except ValidationError as error:
        raise StoreError(f"{path} is not a manifest: {error.errors()[0]['msg']}.") from None
