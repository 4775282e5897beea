"""How inner loops are compiled: cached on disk, and free of the interpreter lock."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    # Reassociation lets sums use vector instructions. The order is fixed at compile time,
    # so results still repeat on one machine.
    flags = {"reassoc", "contract", "arcp", "nsz"}
    return numba.njit(cache=True, nogil=True, fastmath=flags, error_model="numpy")(function)
