"""The README's picture: the demo's pages at first, after a refresh, and after a retrain."""

import sys
import tempfile
from datetime import UTC, datetime, timedelta

import numpy as np
from matplotlib.figure import Figure
from peer import Vectors
from sklearn.decomposition import PCA

from stablevec import Store
from stablevec.demo import bank

END = datetime(2025, 1, 1, tzinfo=UTC)

with tempfile.TemporaryDirectory() as folder:
    store, events = Store(folder), bank.generate(END)[0]
    space = store.train("app", events, until=END - timedelta(days=270))
    panels = {"Version 1": Vectors.of(space)}
    space.refresh(events)
    panels["stablevec refresh: no old page moves"] = Vectors.of(space)
    panels["Retraining: all of them do"] = Vectors.of(store.train("retrained", events))

first = panels["Version 1"]
plane = PCA(2).fit(first.matrix)
sections = sorted({page.split(":")[0].split("-")[0] for page in first.pages})
figure = Figure((10, 3), 110, layout="constrained")
for axes, (title, (pages, matrix)) in zip(
    figure.subplots(1, 3, sharex=True, sharey=True), panels.items(), strict=True
):
    x, y = plane.transform(matrix).T
    old = np.isin(pages, first.pages)
    section = [sections.index(page.split(":")[0].split("-")[0]) for page in np.array(pages)[old]]
    axes.scatter(x[old], y[old], 14, section, cmap="tab20", linewidths=0)
    axes.scatter(x[~old], y[~old], 22, "black", marker="+", linewidths=0.8, label="new page")
    axes.set(title=title, xticks=[], yticks=[])
    axes.spines[:].set_color("0.8")
figure.axes[1].legend(frameon=False, handletextpad=0)
figure.savefig(sys.argv[1])
