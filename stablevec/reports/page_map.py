"""The report's map of a space: a dot for each page, and a label on the main ones."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from stablevec.compute.neighbours import unit
from stablevec.reports.charts import GREY, ORIGINS
from stablevec.reports.markup import Html, join, tag

FIRST = "version 1"
COLOURS = {FIRST: GREY, **ORIGINS}
MOST = {FIRST: 1000} | dict.fromkeys(ORIGINS, 250)  # dots of each origin
LEAST_PAGES, LABELS, LETTERS = 5, 18, 36
# In the drawing's units. Labelled dots lie APART, so that a phone has room for their numbers.
WIDTH, HEIGHT, MARGIN, APART, LINE = 1000, 640, 30, 70, 18


class _Label(NamedTuple):
    name: str
    point: np.ndarray
    side: int  # 1 if it is to the right of its dot, and -1 to the left
    box: tuple[float, float, float]  # left, right and the middle's height


def page_map(pages: pa.Table, vectors: np.ndarray) -> Html | None:
    """`pages` has `page`, `origin` and `events`, and a row for each of the `vectors`."""
    origins = np.array([each if each in ORIGINS else FIRST for each in pages["origin"].to_pylist()])
    order = np.argsort(-pages["events"].fill_null(0).to_numpy(), kind="stable")
    drawn = np.concatenate([order[origins[order] == each][:most] for each, most in MOST.items()])
    rows = order[np.isin(order, drawn)]
    if len(rows) < LEAST_PAGES:
        return None
    points, origins = _flatten(vectors[rows]), origins[rows]
    labels = _choose_labels(pages["page"].take(rows).to_pylist(), points)
    present = {origin: colour for origin, colour in COLOURS.items() if origin in origins}
    dots = (_dots(points[origins == origin], colour) for origin, colour in present.items())
    marks = (_mark(number, label) for number, label in enumerate(labels, 1))
    key = (tag("span", tag("i", style=f"background: {c}"), name) for name, c in present.items())
    return join(
        tag("p", *key, class_="key note"),
        tag("svg", *dots, *marks, viewBox=f"0 0 {WIDTH} {HEIGHT}", class_="map", role="img"),
        tag("ol", *(tag("li", label.name) for label in labels), class_="numbered"),
    )


def _flatten(vectors: np.ndarray) -> np.ndarray:
    """Points in the drawing, such that vectors with a high cosine lie close together."""
    # A principal axis needs two dimensions and some spread, which a space may not have.
    embed = TSNE(perplexity=min(30, len(vectors) / 4), max_iter=400, init="random", random_state=0)
    with threadpool_limits(1):
        points = embed.fit_transform(unit(vectors))
    points = (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    return MARGIN + points * (np.array([WIDTH, HEIGHT]) - 2 * MARGIN)


def _choose_labels(names: list[str], points: np.ndarray) -> list[_Label]:
    """Labels for the first of the pages, passing over any that would crowd an earlier label."""
    labels: list[_Label] = []
    for name, (x, y), point in zip(names, points, points, strict=True):
        if any(np.linalg.norm(point - label.point) < APART for label in labels):
            continue
        width = 16 + sum(7 if c.isascii() and not c.isupper() else 10 for c in _shorten(name))
        for side in (1, -1):
            left, right = sorted((x - 8 * side, x + width * side))
            boxes = (label.box for label in labels)
            crowded = any(left < r and at < right and abs(y - h) < LINE for at, r, h in boxes)
            if left >= 0 and right <= WIDTH and not crowded:
                labels.append(_Label(name, point, side, (left, right, y)))
                break
        if len(labels) == LABELS:
            break
    return labels


def _shorten(name: str) -> str:
    """It keeps more of the end, since addresses share their start."""
    name = " ".join(name.split())
    return name if len(name) <= LETTERS else f"{name[: LETTERS // 4]}…{name[-3 * LETTERS // 4 :]}"


def _dots(points: np.ndarray, colour: str) -> Html:
    strokes = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in points)
    return tag("path", d=strokes, stroke=colour, class_="dots")


def _mark(number: int, label: _Label) -> Html:
    """A ring with the page's name beside it. A narrow screen shows its number instead."""
    x, y = (round(float(each)) for each in label.point)
    beside = {"x": x + 10 * label.side, "y": y, "text_anchor": "start" if label.side > 0 else "end"}
    return tag(
        "g",
        tag("title", label.name),
        tag("circle", cx=x, cy=y, r=5.5, fill="none", stroke="#1f2430", stroke_width=1.5),
        tag("text", _shorten(label.name), class_="name", **beside),
        tag("text", number, class_="number", **beside),
    )
