"""How inner loops are compiled: cached on disk if possible, and free of the interpreter lock."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    # Reassociation lets sums use vector instructions. The order is fixed at compile time,
    # so results still repeat on one machine.
    flags = {"reassoc", "contract", "arcp", "nsz"}
    jit = partial(numba.njit, function, nogil=True, fastmath=flags, error_model="numpy")
    try:
        return jit(cache=True)
    except RuntimeError:  # numba found no folder that it may write to, as in a read-only container
        return jit()


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. numba would compile a kernel again for each mix of writable arrays."""
    view = array.view()
    view.flags.writeable = False
    return view
