"""Files on a local disk or on S3, behind the few operations that stablevec needs."""

import os
from pathlib import Path

from stablevec.errors import InputError, needs_extra
from stablevec.places.local import LocalPlace
from stablevec.places.place import Place, Status

__all__ = ["Place", "Status", "locate"]


def locate(path: str | os.PathLike[str] | Place) -> Place:
    if isinstance(path, Place):
        return path
    scheme, separator, rest = os.fspath(path).partition("://")
    if not (separator and scheme.isalnum()):
        return LocalPlace(str(Path(path).expanduser().absolute()))
    if scheme.lower() not in ("s3", "s3a"):
        raise InputError(f"{scheme}:// is not supported. Give a path, or s3://bucket/prefix.")
    with needs_extra("s3", "s3://"):
        from stablevec.places.s3 import S3Place
    return S3Place.of(rest)
