"""A version's pages as a file for other tools."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stablevec.errors import InputError
from stablevec.filesystem.output import new_file


def write_vectors(path: Path, pages: pa.Table, vectors: np.ndarray, replace: bool) -> None:
    """Parquet keeps every column. The other endings are word2vec's text and binary formats."""
    with new_file(path, (".parquet", ".txt", ".vec", ".bin"), replace) as file:
        if (ending := path.suffix.lower()) == ".parquet":
            pq.write_table(pages, file)
            return
        names = pages["page"].to_pylist()
        if spaced := [name for name in names if re.search(r"\s", name)]:
            raise InputError(
                f'word2vec files cannot hold the white space in "{spaced[0]}" '
                f"({len(spaced):,} such pages). Export to .parquet."
            )
        file.write(b"%d %d\n" % vectors.shape)
        numbers = b" ".join([b"%.9g"] * vectors.shape[1])  # nine digits keep every bit
        for name, row in zip(names, vectors, strict=True):
            values = row.tobytes() if ending == ".bin" else numbers % tuple(row.tolist())
            file.write(name.encode() + b" " + values + b"\n")
