"""A version's pages as a file for other tools."""

import re
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.errors import InputError

ENDINGS = (".parquet", ".txt", ".vec", ".bin")


def write_vectors(path: Path, pages: pa.Table, vectors: np.ndarray, replace: bool) -> None:
    """Parquet keeps every column. The other endings are word2vec's text and binary formats."""
    ending = path.suffix.lower()
    if ending not in ENDINGS:
        raise InputError(f"{path} must end in one of {', '.join(ENDINGS)}.")
    if path.exists() and not replace:
        raise InputError(f"{path} exists. Pass `replace=True` to write over it.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} on this machine.")
    names = pages["page"].to_pylist()
    if ending != ".parquet" and (spaced := [name for name in names if re.search(r"\s", name)]):
        raise InputError(
            f'word2vec files cannot hold the white space in "{spaced[0]}" '
            f"({len(spaced):,} such pages). Export to .parquet."
        )
    unfinished = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with unfinished.open("wb") as file:
            if ending == ".parquet":
                pq.write_table(pages, file)
            else:
                file.write(b"%d %d\n" % vectors.shape)
                numbers = b" ".join([b"%.9g"] * vectors.shape[1])  # nine digits keep every bit
                for name, row in zip(names, vectors, strict=True):
                    values = row.tobytes() if ending == ".bin" else numbers % tuple(row.tolist())
                    file.write(name.encode() + b" " + values + b"\n")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
