"""A Feast result as the matrix that a model takes."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from feast.infra.offline_stores.offline_store import RetrievalJob
from feast.online_response import OnlineResponse

from stablevec.errors import InputError
from stablevec.feast.on_demand import FEATURE
from stablevec.storage import schemas

Result: TypeAlias = RetrievalJob | OnlineResponse | pa.Table | pd.DataFrame | Mapping[str, Sequence]


def to_matrix(
    result: Result, view: str | None = None, *, dim: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The embeddings as (rows, dim) float32, and a mask of the rows that have none and are NaN.

    `result` is what `get_historical_features` or `get_online_features` returns, or its table,
    DataFrame or dictionary. `view` picks among several views read with `full_feature_names`.
    `dim` is checked, and gives the width when every row is missing, which is otherwise 0.
    """
    if isinstance(result, RetrievalJob | OnlineResponse):
        result = result.to_arrow()
    names = result.column_names if isinstance(result, pa.Table) else list(result)
    found = [name for name in names if str(name).rpartition("__")[2] in ("embedding", FEATURE)]
    chosen = [name for name in found if not view or name.rpartition("__")[0] == view]
    if view and not chosen:  # without full names, only a live view's column is told apart
        live = view.endswith("_live") and FEATURE in found
        chosen = [name for name in found if name == (FEATURE if live else "embedding")]
    if len(chosen) != 1:
        raise InputError(
            f"The result needs one embedding column{f' of {view}' if view else ''} "
            f"(found: {', '.join(found) or 'none'}). Name its view in `to_matrix(result, view)`."
        )
    column = result[chosen[0]]
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        column = pa.array(column, schemas.VECTOR, from_pandas=True)
    column = pa.chunked_array(column.cast(schemas.VECTOR))
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    missing, dim = lengths == 0, int(lengths.max(initial=0)) if dim is None else dim
    if (other := lengths[~missing & (lengths != dim)]).size:
        raise InputError(f"{chosen[0]} has vectors of length {other[0]}, not {dim}.")
    if len(missing) and not missing.any():
        return schemas.from_lists(column, dim), missing
    matrix = np.full((len(missing), dim), np.nan, np.float32)
    if not missing.all():
        matrix[~missing] = schemas.from_lists(column, dim)
    return matrix, missing
