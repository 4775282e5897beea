"""The JSON file that records a commit, with checksums of itself, its files and its parent."""

import hashlib
import json
import re
from datetime import datetime
from typing import Annotated

from pydantic import Field, ValidationError

from stablevec.errors import StoreError
from stablevec.filesystem import Location
from stablevec.options import Reading, Record
from stablevec.results import Change

FORMAT = 3
_UNSIGNED = "0" * 64


class DataFile(Record):
    rows: int
    bytes: int
    sha256: str
    spans: str = ""  # the checksums of its parts, since format 3: see `storage.checked`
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
    original: str | None = None  # the checksum that it had before `forget` amended it
    # Never stored: the file once it has been read, what an erasure has put or is about to put in
    # its place, and whether its space was dropped.
    text: bytes = Field(default=b"", exclude=True, repr=False)
    amendment: DataFile | None = Field(default=None, exclude=True)
    dropped: bool = Field(default=False, exclude=True)

    @property
    def sha256(self) -> str:
        return _sha256(self.text)

    @property
    def is_amended(self) -> bool:
        """Whether the manifest is the one that an erasure wrote for it."""
        return bool(self.amendment and self.amendment.sha256 == self.sha256)

    def signed(self) -> bytes:
        return _sign(self.model_dump_json(indent=1))

    def with_reading(self, reading: Reading) -> bytes:
        """The manifest as it was written, in whatever format, but for its reading options."""
        record = json.loads(self.text)
        stored, options = record["change"]["reading"], reading.model_dump(mode="json")
        stored |= {name: value for name, value in options.items() if name in stored}
        record |= {"checksum": _UNSIGNED, "original": self.original or self.checksum}
        return _sign(json.dumps(record, indent=1, ensure_ascii=False))


def _sign(record: str) -> bytes:
    text = record.encode() + b"\n"
    return text.replace(_UNSIGNED.encode(), _sha256(text).encode(), 1)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_manifest(path: Location) -> Commit:
    try:
        text = path.read()
    except FileNotFoundError:
        raise StoreError.damaged(path, "is missing") from None
    found = re.match(rb'\{\s*"checksum": "([0-9a-f]{64})"', text)
    unsigned = text.replace(found[1], _UNSIGNED.encode(), 1) if found else b""
    intact = found and _sha256(unsigned).encode() == found[1]
    stated = re.search(rb'"format": *(\d+)', text)
    if stated and int(stated[1]) > FORMAT:
        raise StoreError(
            f"{path} is in store format {int(stated[1])}, which is newer than this release's "
            f"format {FORMAT}. Upgrade stablevec."
        )
    if not intact:
        raise StoreError.damaged(path)
    try:
        return Commit.model_validate_json(text).model_copy(update={"text": text})
    except ValidationError as error:
        raise StoreError(f"{path} is not a manifest: {error.errors()[0]['msg']}.") from None
