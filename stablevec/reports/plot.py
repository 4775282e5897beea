"""A picture of a few pages and their neighbours."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from stablevec.compute.neighbours import nearest, unit
from stablevec.errors import InputError

ENDINGS = (".png", ".svg", ".pdf")
MOST_POINTS = 500


def plot_pages(
    names: pa.ChunkedArray, vectors: np.ndarray, chosen: np.ndarray, top: int, path: Path
) -> None:
    """Draw the `chosen` rows and the `top` nearest to each, and save the picture at `path`.

    The axes are the first two principal components of the drawn vectors, at unit length.
    """
    if path.suffix.lower() not in ENDINGS:
        raise InputError(f"{path} must end in one of {', '.join(ENDINGS)}.")
    if not 2 <= len(chosen) * (top + 1) <= MOST_POINTS:
        raise InputError(f"The pages and their `top` neighbours must be 2 to {MOST_POINTS} points.")
    near = nearest(vectors[chosen], vectors, max(top, 1), chosen)[0][:, :top]
    colours = {row: f"C{at}" for at, rows in enumerate(near.tolist()) for row in rows}
    colours |= {row: f"C{at}" for at, row in enumerate(chosen.tolist())}
    points = unit(vectors[list(colours)])
    left, sizes, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    positions = np.pad(left * sizes, [(0, 0), (0, 1)])[:, :2]
    figure = Figure((8, 5.5), 130, layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[])
    axes.scatter(
        positions[:, 0],
        positions[:, 1],
        s=[60 if row in chosen else 20 for row in colours],
        c=[*colours.values()],
    )
    # From the top down, a label that would cover an earlier one moves a line lower.
    cell, taken = np.maximum(np.ptp(positions, axis=0), 1e-6) * (0.2, 0.04), list[np.ndarray]()
    for row, position in sorted(zip(colours, positions, strict=True), key=lambda each: -each[1][1]):
        spot = position + cell * (0.15, 0)
        while any((abs(spot - other) < cell).all() for other in taken):
            spot[1] -= cell[1] / 4
        taken.append(spot)
        axes.annotate(
            names[row].as_py()[:60],
            tuple(position),
            tuple(spot),
            arrowprops={"arrowstyle": "-", "color": "0.8", "relpos": (0, 0.5)},
            weight="bold" if row in chosen else "normal",
            va="center",
            parse_math=False,
        )
    axes.update_datalim(np.array(taken) + cell * (0.5, 0))
    axes.autoscale()
    figure.savefig(path)
