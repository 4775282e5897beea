"""The computation of a refresh, from a space's history and a window's evidence to decisions."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute.arrays import positions
from stablevec.options import Admission, Placing
from stablevec.placement.anchors import choose_anchors
from stablevec.placement.decisions import Decisions, Frozen
from stablevec.placement.lineage import Lineage
from stablevec.placement.period import Period
from stablevec.placement.place import place_new
from stablevec.placement.renames import Declared
from stablevec.placement.successors import find_successors
from stablevec.placement.survey import Survey, events_since
from stablevec.runs.evidence import Evidence, screen_of
from stablevec.runs.page_tables import frozen_space
from stablevec.storage.history import History
from stablevec.training.screen import Screen


@dataclass(frozen=True)
class Placer:
    history: History
    given: Evidence
    admission: Admission
    placing: Placing
    readmit: bool = False

    def place(self) -> Decisions:
        """Settle the renames, train a fresh model with each page under one name, place the rest."""
        declared = Declared({}, [])
        if self.given.renames:
            declared = self.given.renames.declared(self.history, self.frozen, self.readmit)
        lineage = self._declared(declared)
        if survey := self._survey(lineage):
            lineage = self._inferred(lineage, survey)
        screen, anchors = lineage.applied_to(self.screen, self.frozen), lineage.anchors
        model = partial(
            self.given.model,
            self.history,
            self.admission,
            self.history.trained.training,
            period=lineage.period,
        )
        trial = model(anchors.trial(screen)) if anchors and anchors.probes else None
        decisions = place_new(model(screen), self.frozen, self.placing, lineage, trial)
        scores = {
            "skipped_renames": len(declared.skipped),
            "recent_coverage": survey and self._recent_coverage(survey, decisions),
        }
        return replace(
            decisions, scores=decisions.scores.model_copy(update=scores), skipped=declared.skipped
        )

    @cached_property
    def frozen(self) -> Frozen:
        return frozen_space(self.history)

    @cached_property
    def screen(self) -> Screen:
        return screen_of(self.history, self.readmit)

    def _declared(self, declared: Declared) -> Lineage:
        count = 0
        if declared.sources and self.given.events and not self.given.outside:
            shards = self.screen.events(self.given.events.shards)
            new = positions(shards.pages, pa.array([*declared.sources])) >= 0
            count = int(events_since(shards, -(2**62))[new].sum())
        return Lineage.declared(self.frozen, declared.sources, count)

    def _survey(self, lineage: Lineage) -> Survey | None:
        """Only of clicks that the fresh model is trained on: words are not renamed."""
        given = self.given
        if not given.events or given.outside or given.window.text:
            return None
        screen, until = lineage.applied_to(self.screen, self.frozen), given.window.until
        return Survey.of(given.events.shards, clock.micros(until), self.admission, screen)

    def _inferred(self, lineage: Lineage, survey: Survey) -> Lineage:
        """With the successors and the anchors, if there is a page to place."""
        if (survey.stored[survey.rows] >= 0).all():
            return lineage
        frozen, trained, least = self.frozen, self.history.trained, self.placing.min_certainty
        if least < 1:
            successors = find_successors(survey, np.flatnonzero(frozen.errors))
            lineage = lineage.with_successors(frozen, survey, successors, least)
        rows = [frozen.roots[frozen.rows[each.sources[0]]] for each in lineage.renamed]
        names = pa.array([each.page for each in lineage.renamed], pa.string())
        renamed = np.array([*rows, -1])[positions(survey.shards.pages, names)]
        identity, until = np.maximum(survey.stored, renamed), clock.micros(trained.window.until)
        anchors = choose_anchors(
            frozen, survey, identity, until, self.admission.min_count, trained.training.seed
        )
        period = Period.of(survey, identity, frozen.pages, self.admission.min_count)
        return replace(lineage, anchors=anchors, period=period)

    def _recent_coverage(self, survey: Survey, decisions: Decisions) -> float | None:
        recent = survey.recent(self.history.last_run.window.interval)
        placed = pa.array([decision.page for decision in decisions.placed], pa.string())
        covered = (survey.stored >= 0) | (positions(survey.shards.pages, placed) >= 0)
        return float(recent[covered].sum() / recent.sum()) if recent.any() else None
