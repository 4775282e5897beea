"""S3 and its likes, through obstore: an object appears whole, and a put can be conditional."""

import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Self

import numpy as np
import obstore
import pyarrow as pa
from fsspec.utils import glob_translate
from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError, PreconditionError
from obstore.fsspec import FsspecStore
from obstore.store import S3Store

from stablevec.errors import InputError, UnknownOutcomeError
from stablevec.filesystem.location import Location, Status

if TYPE_CHECKING:
    from obstore import Bytes, ObjectMeta, PutMode
    from obstore.store import ClientConfig, RetryConfig

LARGEST_COPY = 5 * 10**9  # bytes that S3 copies in one request
RETRIES: "RetryConfig" = {"max_retries": 5, "retry_timeout": timedelta(minutes=3)}


def client_options() -> "ClientConfig":
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT") or ""
    return {"allow_http": endpoint.startswith("http://"), "timeout": timedelta(minutes=30)}


@cache
def _bucket(name: str, settings: frozenset[tuple[str, str]]) -> S3Store:
    """obstore reads the AWS_* `settings` itself. They are passed to renew the cached client."""
    return S3Store(name, client_options=client_options(), retry_config=RETRIES)


class BucketLocation(Location):
    readers = 16

    @classmethod
    def of(cls, address: str) -> Self:
        if not re.match(r"[\w.-]+(/|$)", address):  # it is not repeated, as it may hold a secret
            raise InputError("Write s3://bucket/prefix, and give credentials in AWS_* variables.")
        return cls("s3://" + "/".join(filter(None, address.split("/"))))

    @property
    def key(self) -> str:
        return self.path.removeprefix("s3://").partition("/")[2]

    def file_system(self) -> FsspecStore:
        return _Files("s3", client_options=client_options(), retry_config=RETRIES)

    def status(self) -> Status | None:
        with suppress(FileNotFoundError), self.request() as bucket:
            return _status(bucket.head(self.key)) if self.key else None
        return None

    def walk(self) -> dict[Self, Status]:
        root = type(self)(self.path.removesuffix(self.key))
        with self.request() as bucket:
            found = bucket.list(self.key or None).collect()
        # Consoles and Hadoop mark a folder with an empty object.
        return {root / each["path"]: _status(each) for each in found if each["size"]}

    def names(self) -> set[str]:
        with self.request() as bucket:
            found = bucket.list_with_delimiter(self.key or None)
        paths = [*found["common_prefixes"], *(each["path"] for each in found["objects"])]
        return {path.rpartition("/")[2] for path in paths if path != self.key}

    def matches(self) -> list[Self]:
        start = re.split(r"[*?\[]", self.path)[0]
        if start == self.path or self.status():
            return [self] if self.status() or self.walk() else []
        pattern = re.compile(glob_translate(re.sub(r"/\*\*(?=[^/])", "/**/*", self.path)))
        files = type(self)(start).parent.walk()
        paths = {
            path for file in files for path in accumulate(file.path.split("/"), "{}/{}".format)
        }
        return [type(self)(path) for path in paths if pattern.match(path)]

    def open(self) -> pa.NativeFile:
        return pa.PythonFile(_Reader(self), "r")

    def read(self) -> bytes:
        with self.request() as bucket:
            return bytes(bucket.get(self.key).bytes())

    def view(self, start: int, length: int) -> np.ndarray:
        with self.request() as bucket:
            content = bucket.get_range(self.key, start=start, length=length) if length else b""
        return np.frombuffer(memoryview(content), np.uint8)

    @contextmanager
    def create(self) -> Iterator[io.BufferedRandom]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with self.request() as bucket:
                bucket.put(self.key, file, chunk_size=1 << 24, max_concurrency=4)

    def put(self, content: bytes, scratch: Self, replace: bool = False) -> bool:
        """A put whose answer is lost may have happened, so any failure is followed by a read."""
        failure: OSError
        try:
            with self.request() as bucket:
                mode: PutMode = "overwrite" if replace else "create"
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
        with self.request() as bucket:
            if status and status.size > LARGEST_COPY:
                bucket.put(target.key, iter(bucket.get(self.key)), chunk_size=1 << 26)
            else:
                bucket.copy(self.key, target.key)

    def remove(self) -> None:
        with suppress(FileNotFoundError), self.request() as bucket:
            bucket.delete(self.key)

    @contextmanager
    def request(self) -> Iterator[S3Store]:
        """The bucket's client. What it raises inside the block becomes a plain OSError."""
        settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            yield _bucket(self.path.split("/")[2], settings)
        except (BaseError, OSError, ValueError) as error:
            raise failure_at(self, error) from None


def failure_at(location: Location, error: Exception) -> OSError:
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
    return kind(f"{location}: {cause}.")


def _status(listed: "ObjectMeta") -> Status:
    return Status(listed["size"], listed["last_modified"].timestamp(), listed["e_tag"])


class _Files(FsspecStore):
    """obstore's file system for DuckDB. It would cut a URL at `#` or `?`, so it gets bare paths."""

    protocol, cachable = "s3", False

    def glob(self, path: str) -> list[str]:
        return sorted(map(str, BucketLocation(path).matches()))

    def size(self, path: str) -> int:
        return self.info(path.partition("://")[2])["size"]

    def modified(self, path: str) -> datetime:
        return super().modified(path.partition("://")[2])


class _Reader(io.IOBase):
    """obstore's reader as a Python file, whose errors show no credentials."""

    def __init__(self, location: BucketLocation) -> None:
        with location.request() as bucket:
            self._location, self._file = location, obstore.open_reader(bucket, location.key)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int | None = None) -> "Bytes":
        with self._location.request():
            return self._file.read(size)
