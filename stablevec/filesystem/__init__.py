"""Files on a disk or in a bucket, behind the few operations that stablevec needs."""

import os
from pathlib import Path

from stablevec.errors import InputError, needs_extra
from stablevec.filesystem.local import DiskLocation
from stablevec.filesystem.location import Location, Status

__all__ = ["Location", "Status", "locate"]

SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az"}  # by spelling


def locate(path: str | os.PathLike[str] | Location) -> Location:
    """The location on disk or in a bucket that a path or an address names."""
    if isinstance(path, Location):
        return path
    scheme, separator, rest = os.fspath(path).partition("://")
    if not (separator and scheme.isalnum()):
        return DiskLocation(str(Path(path).expanduser().absolute()))
    if scheme.lower() not in SCHEMES:
        raise InputError(
            f"{scheme}:// is not supported. Give a path, or s3://, gs:// or az://bucket/prefix."
        )
    with needs_extra("cloud", f"{scheme}://"):
        from stablevec.filesystem.buckets import BucketLocation
    return BucketLocation.of(SCHEMES[scheme.lower()], rest)
