"""The sizes beyond which input is refused. docs/production.md lists them."""

from stablevec.errors import InputError

DIM = 4096
CLIENT_DIM = 16_000  # so that a row group's vectors fit one Parquet page
PAGES = 5_000_000
NAMES = 20_000_000  # distinct in a log that is read in shards, rare ones too
VALUES = 1_000_000_000  # pages times dim
CLIENTS = 50_000_000
SEGMENTS = 100
KEY_BYTES = 16_384


def check(count: int, most: int, what: str, remedy: str) -> None:
    if count > most:
        raise InputError(f"{what}: {count:,} is over the limit of {most:,}. {remedy}")


def check_vocabulary(pages: int, dim: int, remedy: str) -> None:
    check(pages, min(PAGES, VALUES // max(dim, 1)), f"Pages of {dim} dimensions", remedy)
