"""What comes back from a call. That of a run or an erasure is also what its manifest records."""

from typing import Annotated

from pydantic import Field

from stablevec.results.clients import Segmentation, Snapshot
from stablevec.results.pages import (
    Alignment,
    Explanation,
    MirrorScore,
    PageRun,
    PageScores,
    SkippedRename,
)
from stablevec.results.reasons import ClientExplanation, PageEffect
from stablevec.results.runs import Gap, Run, Tally, Window
from stablevec.results.upkeep import Erasure, Migration, Rewrite

Change = Annotated[
    PageRun | Snapshot | Segmentation | Erasure | Migration, Field(discriminator="kind")
]

__all__ = [
    "Alignment",
    "Change",
    "ClientExplanation",
    "Erasure",
    "Explanation",
    "Gap",
    "Migration",
    "MirrorScore",
    "PageEffect",
    "PageRun",
    "PageScores",
    "Rewrite",
    "Run",
    "Segmentation",
    "SkippedRename",
    "Snapshot",
    "Tally",
    "Window",
]
