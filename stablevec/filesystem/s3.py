"""S3 and its likes, through obstore: an object appears whole, and a put can be conditional."""

import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa
from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError, PreconditionError
from obstore.store import S3Store

from stablevec.errors import InputError, UnknownOutcomeError
from stablevec.filesystem.location import Location, Status

LARGEST_COPY = 5 * 10**9  # bytes that S3 copies in one request
RETRIES: Any = {"max_retries": 5, "retry_timeout": timedelta(minutes=3)}


def client_options() -> Any:
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT") or ""
    return {"allow_http": endpoint.startswith("http://"), "timeout": timedelta(minutes=30)}


@cache
def _bucket(name: str, settings: frozenset[tuple[str, str]]) -> S3Store:
    """obstore reads the AWS_* `settings` itself. They are here to tell when they change."""
    return S3Store(name, client_options=client_options(), retry_config=RETRIES)


class S3Location(Location):
    readers = 16

    @classmethod
    def of(cls, address: str) -> Self:
        if not re.match(r"[\w.-]+(/|$)", address):  # it is not repeated, as it may hold a secret
            raise InputError("Write s3://bucket/prefix, and give credentials in AWS_* variables.")
        return cls("s3://" + "/".join(filter(None, address.split("/"))))

    @property
    def key(self) -> str:
        return self.path.removeprefix("s3://").partition("/")[2]

    def file_system(self) -> Any:
        from stablevec.filesystem.s3_files import S3Files

        return S3Files()

    def status(self) -> Status | None:
        with suppress(FileNotFoundError), self._request() as bucket:
            return _status(bucket.head(self.key)) if self.key else None
        return None

    def walk(self) -> dict[Self, Status]:
        root = type(self)(self.path.removesuffix(self.key))
        with self._request() as bucket:
            found = bucket.list(self.key or None).collect()
        # Consoles and Hadoop mark a folder with an empty object.
        return {root / each["path"]: _status(each) for each in found if each["size"]}

    def names(self) -> set[str]:
        with self._request() as bucket:
            found = bucket.list_with_delimiter(self.key or None)
        paths = [*found["common_prefixes"], *(each["path"] for each in found["objects"])]
        return {path.rpartition("/")[2] for path in paths if path != self.key}

    def matches(self) -> list[Self]:
        start = re.split(r"[*?\[]", self.path)[0]
        if start == self.path or self.status():
            return [self] if self.status() or self.walk() else []
        wild = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        parts = re.split(r"(\*\*/?|[*?]|\[[\w-]+\])", self.path)
        pattern = "".join(wild.get(p, p) if at % 2 else re.escape(p) for at, p in enumerate(parts))
        found = (
            re.match(f"{pattern}(?=/|$)", file.path) for file in type(self)(start).parent.walk()
        )
        return [type(self)(path) for path in {match[0] for match in found if match}]

    def open(self) -> pa.NativeFile:
        with self._request() as bucket:
            return pa.PythonFile(Reader(self, bucket.head(self.key)["size"]), "r")

    def read(self) -> bytes:
        with self._request() as bucket:
            return bytes(bucket.get(self.key).bytes())

    def view(self, start: int, length: int) -> np.ndarray:
        with self._request() as bucket:
            content: Any = bucket.get_range(self.key, start=start, length=length) if length else b""
        return np.frombuffer(content, np.uint8)

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with self._request() as bucket:
                bucket.put(self.key, file, chunk_size=1 << 24, max_concurrency=4)

    def put(self, content: bytes, scratch: Self, replace: bool = False) -> bool:
        """A put whose answer is lost may have happened, so any failure is followed by a read."""
        failure: OSError
        try:
            with self._request() as bucket:
                mode: Any = "overwrite" if replace else "create"
                bucket.put(self.key, content, mode=mode, use_multipart=False)
            return True
        except PermissionError:
            raise
        except OSError as error:
            failure = error
        try:
            if (stored := self.read()) == content or not replace:
                return stored == content
        except OSError:
            if isinstance(failure, FileExistsError) and not self.status():
                return False  # another conditional put was under way
        raise UnknownOutcomeError(f"{failure} It may yet be written. Run the same command again.")

    def copy_to(self, target: Self, replace: bool = False) -> None:
        if not replace and target.status():
            return
        status = self.status()
        with self._request() as bucket:
            if status and status.size > LARGEST_COPY:
                bucket.put(target.key, iter(bucket.get(self.key)), chunk_size=1 << 26)
            else:
                bucket.copy(self.key, target.key)

    def remove(self) -> None:
        with suppress(FileNotFoundError), self._request() as bucket:
            bucket.delete(self.key)

    @contextmanager
    def _request(self) -> Iterator[S3Store]:
        settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            yield _bucket(self.path.split("/")[2], settings)
        except (BaseError, OSError, ValueError) as error:
            raise failure_at(self, error) from None


def failure_at(place: Location, error: Exception) -> OSError:
    """Only the error's code is passed on: a server's full answer repeats the access key."""
    text = str(error)
    code = re.search(r"<Code>(\w+)<|status code: (\d+ [\w ]+)", text[max(text.find("<Code>"), 0) :])
    cause = (code[1] or code[2]) if code else "no answer. Check the AWS_* variables"
    kind: type[OSError] = OSError
    if isinstance(error, AlreadyExistsError | PreconditionError):
        kind = FileExistsError
    elif isinstance(error, FileNotFoundError) and cause != "NoSuchBucket":
        kind, cause = FileNotFoundError, "there is no such object"
    elif isinstance(error, InvalidPathError | ValueError):
        cause = "a key here has an empty part, . or .."
    elif re.search(r"status code: 40[13]", text):
        kind = PermissionError
    return kind(f"{place}: {cause}.")


def _status(listed: Any) -> Status:
    return Status(listed["size"], listed["last_modified"].timestamp(), listed["e_tag"])


class Reader(io.RawIOBase):
    def __init__(self, place: S3Location, size: int, kind: type = memoryview) -> None:
        self._place, self._size, self._kind, self._at = place, size, kind, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> Any:
        left = max(self._size - self._at, 0)
        content = self._place.view(self._at, left if size < 0 else min(size, left))
        self._at += len(content)
        return self._kind(content)
