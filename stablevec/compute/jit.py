"""How inner loops are compiled: cached on disk, and free of the interpreter lock."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):
    """numba's own imports its whole compiler, and scipy.linalg, before it loads compiled code."""

    def load_overload(self, signature: object, context: object) -> object:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Function) -> Function:
    # Reassociation lets sums use vector instructions. The order is fixed at compile time,
    # so results still repeat on one machine.
    flags = {"reassoc", "contract", "arcp", "nsz"}
    compiled = numba.njit(nogil=True, fastmath=flags, error_model="numpy")(function)
    compiled._cache = _Cache(function)
    return compiled


def read_only(array: np.ndarray) -> np.ndarray:
    """A kernel is compiled anew for each mix of arrays that may and may not be written to."""
    view = array.view()
    view.flags.writeable = False
    return view
