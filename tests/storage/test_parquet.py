"""The layout of stored Parquet files, on which mapped reads rely."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stablevec.filesystem import locate
from stablevec.storage import parquet
from stablevec.storage.checked import verify
from stablevec.storage.schemas import ROW_GROUP, VECTOR, to_lists


@pytest.mark.parametrize(("dim", "constant"), [(1, False), (40, True), (300, False)])
def test_a_row_groups_vectors_are_the_last_bytes_of_their_chunk(tmp_path, dim, constant):
    """Constant vectors would tempt the writer to compress, and 300 values to start a new page."""
    matrix = np.random.default_rng(0).random((ROW_GROUP + 5, dim), np.float32) ** (not constant)
    path, schema = locate(tmp_path / "a.parquet"), pa.schema({"embedding": VECTOR})
    file = parquet.write_table(path, schema, [pa.table([to_lists(matrix)], schema=schema)])
    verify(path, file)
    metadata, content = pq.read_metadata(path), path.read()
    for group, vectors in enumerate(np.split(matrix, [ROW_GROUP])):
        chunk = metadata.row_group(group).column(0)
        end = chunk.data_page_offset + chunk.total_compressed_size
        assert chunk.path_in_schema == "embedding.list.element"
        assert content[end - vectors.nbytes : end] == vectors.tobytes()
