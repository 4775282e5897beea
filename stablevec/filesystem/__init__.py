"""Files on a local disk or on S3, behind the few operations that stablevec needs."""

import os
from pathlib import Path

from stablevec.errors import InputError, needs_extra
from stablevec.filesystem.local import DiskLocation
from stablevec.filesystem.location import Location, Status

__all__ = ["Location", "Status", "locate"]


def locate(path: str | os.PathLike[str] | Location) -> Location:
    if isinstance(path, Location):
        return path
    scheme, separator, rest = os.fspath(path).partition("://")
    if not (separator and scheme.isalnum()):
        return DiskLocation(str(Path(path).expanduser().absolute()))
    if scheme.lower() not in ("s3", "s3a"):
        raise InputError(f"{scheme}:// is not supported. Give a path, or s3://bucket/prefix.")
    with needs_extra("s3", "s3://"):
        from stablevec.filesystem.buckets import BucketLocation
    return BucketLocation.of(rest)
