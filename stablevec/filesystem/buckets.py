"""S3, GCS and Azure through obstore: an object appears whole, and a put can be conditional."""

import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Self

import numpy as np
import obstore
import pyarrow as pa
from fsspec.utils import glob_translate
from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError, PreconditionError
from obstore.fsspec import FsspecStore
from obstore.store import from_url

from stablevec.errors import InputError, UnknownOutcomeError
from stablevec.filesystem.location import Location, Status

if TYPE_CHECKING:
    from obstore import Bytes, ObjectMeta, PutMode
    from obstore.store import ClientConfig, ObjectStore, RetryConfig

LARGEST_COPY = 5 * 10**9  # bytes that S3 copies in one request
RETRIES: "RetryConfig" = {"max_retries": 5, "retry_timeout": timedelta(minutes=3)}
# Plain HTTP is used only if users name such an endpoint.
CLIENT: "ClientConfig" = {"allow_http": True, "timeout": timedelta(minutes=30)}
# The prefix of the environment variables that obstore reads for each scheme.
VARIABLES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")


@cache
def _bucket(url: str, settings: frozenset[tuple[str, str]]) -> "ObjectStore":
    """A cached client. `settings` is only the cache's key: obstore reads the environment itself."""
    return from_url(url, client_options=CLIENT, retry_config=RETRIES)


class BucketLocation(Location):
    readers = 16

    @classmethod
    def of(cls, scheme: str, address: str) -> Self:
        if not re.match(r"[\w.-]+(/|$)", address) or re.search(r"[?&]sig=", address):
            raise InputError(  # the address is not repeated, as it may hold a secret
                f"Write {scheme}://bucket/prefix, and give credentials in "
                f"{VARIABLES[scheme]}* variables."
            )
        return cls(f"{scheme}://" + "/".join(filter(None, address.split("/"))))

    @property
    def scheme(self) -> str:
        return self.path.partition("://")[0]

    @property
    def bucket(self) -> Self:
        return type(self)("/".join(self.path.split("/")[:3]))

    @property
    def key(self) -> str:
        return self.path.removeprefix(self.bucket.path).removeprefix("/")

    def file_system(self) -> FsspecStore:
        return _Files(self.scheme, client_options=CLIENT, retry_config=RETRIES)  # type: ignore[call-overload]

    def status(self) -> Status | None:
        with suppress(FileNotFoundError), self.request() as client:
            return _status(client.head(self.key)) if self.key else None
        return None

    def walk(self) -> dict[Self, Status]:
        with self.request() as client:
            found = client.list(self.key or None).collect()
        # Consoles and Hadoop mark a folder with an empty object.
        return {self.bucket / each["path"]: _status(each) for each in found if each["size"]}

    def names(self) -> set[str]:
        with self.request() as client:
            found = client.list_with_delimiter(self.key or None)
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
        with self.request() as client:
            return bytes(client.get(self.key).bytes())

    def view(self, start: int, length: int) -> np.ndarray:
        with self.request() as client:
            content = client.get_range(self.key, start=start, length=length) if length else b""
        return np.frombuffer(memoryview(content), np.uint8)

    @contextmanager
    def create(self) -> Iterator[io.BufferedRandom]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with self.request() as client:
                client.put(self.key, file, chunk_size=1 << 24, max_concurrency=4)

    def put(self, content: bytes, scratch: Self, replace: bool = False) -> bool:
        """A put whose answer is lost may have happened, so any failure is followed by a read."""
        failure: OSError
        try:
            with self.request() as client:
                mode: PutMode = "overwrite" if replace else "create"
                client.put(self.key, content, mode=mode, use_multipart=False)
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
        with self.request() as client:
            if status and status.size > LARGEST_COPY:
                client.put(target.key, iter(client.get(self.key)), chunk_size=1 << 26)
            else:
                client.copy(self.key, target.key)

    def remove(self) -> None:
        with suppress(FileNotFoundError), self.request() as client:
            client.delete(self.key)

    @contextmanager
    def request(self) -> Iterator["ObjectStore"]:
        """The bucket's client. What it raises inside the block becomes a plain OSError."""
        start = VARIABLES[self.scheme]
        settings = frozenset(item for item in os.environ.items() if item[0].startswith(start))
        try:
            yield _bucket(self.bucket.path, settings)
        except (BaseError, OSError, ValueError) as error:
            raise failure_at(self, error) from None


def failure_at(location: BucketLocation, error: Exception) -> OSError:
    """An OSError with only the error's code: a server's full answer repeats the access key."""
    text, advice = str(error), f"Check the {VARIABLES[location.scheme]}* variables"
    code = re.search(r"<Code>(\w+)<|status code: (\d+ [\w ]+)", text[max(text.find("<Code>"), 0) :])
    cause = (code[1] or code[2]) if code else f"no answer. {advice}"
    kind: type[OSError] = OSError
    if isinstance(error, AlreadyExistsError | PreconditionError):
        kind = FileExistsError
    elif isinstance(error, FileNotFoundError) and cause not in NO_BUCKET:
        kind, cause = FileNotFoundError, "there is no such object"
    elif isinstance(error, InvalidPathError | ValueError):
        cause = "a key here has an empty part, . or .."
    elif re.search(r"status code: 40[13]", text):
        kind = PermissionError
    return kind(f"{location}: {cause}.")


def _status(listed: "ObjectMeta") -> Status:
    return Status(listed["size"], listed["last_modified"].timestamp(), listed["e_tag"])


class _Files(FsspecStore):
    """obstore's file system. To match a glob, fsspec needs the schemes on the class."""

    protocol, cachable = tuple(VARIABLES), False  # type: ignore[assignment]


class _Reader(io.IOBase):
    """obstore's reader as a Python file, whose errors show no credentials."""

    def __init__(self, location: BucketLocation) -> None:
        with location.request() as client:
            self._location, self._file = location, obstore.open_reader(client, location.key)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int | None = None) -> "Bytes":
        with self._location.request():
            return self._file.read(size)
