"""Running sums and peaks, which are stored in a form that they can be taken up from again.

Both kernels fill the columns of `out` from `column` on, for each client that `offsets` bound.
`before` has the clients' earlier rows. An event adds its weight times its row of `table`, or
nothing if that row is -1.
"""

import numpy as np

from stablevec.compute.jit import kernel


def compressed(values: np.ndarray) -> np.ndarray:
    """(1 + x) ** ¼ - 1, which tames large values much as a logarithm does.

    A logarithm that fades would be rounded the same way in run after run, and the errors add up.
    """
    return np.sqrt(np.sqrt(1 + values)) - 1


@kernel
def advance_sums(
    before: np.ndarray,
    kept: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    scale: np.ndarray,
    column: int,
    out: np.ndarray,
) -> None:
    """Expand each earlier row, multiply it by `kept`, add the events, `scale` it and compress it.

    Compressing keeps a sum's direction, and makes its length `compressed`. With s the fourth root
    of 1 + length, that divides it by (s + 1)(s² + 1).
    """
    sums = np.empty(table.shape[1])
    for client in range(len(out)):
        earlier, squares = before[client, column:], 0.0
        for k in range(len(sums)):
            sums[k] = earlier[k]
            squares += sums[k] * sums[k]
        root = 1 + np.sqrt(squares)
        expand = (root + 1) * (root * root + 1) * kept[client]
        for k in range(len(sums)):
            sums[k] *= expand
        own = slice(offsets[client], offsets[client + 1])
        if table.size == 1:  # a plain count, which every event adds to
            sums[0] += table[0, 0] * weights[own].sum()
        else:
            _add(rows[own], weights[own], table, sums)
        squares = 0.0
        for k in range(len(sums)):
            squares += sums[k] * sums[k]
        root = np.sqrt(np.sqrt(1 + scale[client] * np.sqrt(squares)))
        compress, result = scale[client] / ((root + 1) * (root * root + 1)), out[client, column:]
        for k in range(len(sums)):
            result[k] = sums[k] * compress


@kernel
def _add(rows: np.ndarray, weights: np.ndarray, table: np.ndarray, sums: np.ndarray) -> None:
    """Four events at a time, so that their rows are fetched from memory side by side."""
    fours = len(rows) - len(rows) % 4
    for at in range(0, fours, 4):
        a, b, c, d = rows[at], rows[at + 1], rows[at + 2], rows[at + 3]
        p, q = weights[at] * (a >= 0), weights[at + 1] * (b >= 0)
        r, s = weights[at + 2] * (c >= 0), weights[at + 3] * (d >= 0)
        for k in range(len(sums)):
            sums[k] += p * table[a, k] + q * table[b, k] + r * table[c, k] + s * table[d, k]
    for at in range(fours, len(rows)):
        row, weight = rows[at], weights[at] * (rows[at] >= 0)
        for k in range(len(sums)):
            sums[k] += weight * table[row, k]


@kernel
def advance_peaks(
    before: np.ndarray,
    kept: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    column: int,
    out: np.ndarray,
) -> None:
    """The largest, in each coordinate, of the earlier row times `kept` and of each event."""
    peaks = np.empty(table.shape[1], np.float32)
    for client in range(len(out)):
        earlier, result, left = before[client, column:], out[client, column:], kept[client]
        for k in range(len(peaks)):
            peaks[k] = earlier[k] * left
        for at in range(offsets[client], offsets[client + 1]):
            if rows[at] >= 0:
                row, weight = np.uint64(rows[at]), np.float32(weights[at])
                for k in range(len(peaks)):
                    value = weight * table[row, k]
                    peaks[k] = value if value > peaks[k] else peaks[k]
        for k in range(len(peaks)):
            result[k] = peaks[k]
