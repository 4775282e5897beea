"""What is settled before a fresh model is trained: which names are one page, and the anchors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from stablevec import clock
from stablevec.placement.anchors import Anchors
from stablevec.placement.decisions import Decision, Frozen
from stablevec.placement.period import Period
from stablevec.placement.successors import Successor
from stablevec.placement.survey import Survey
from stablevec.training.screen import Screen


@dataclass(frozen=True)
class Lineage:
    renamed: list[Decision] = field(default_factory=list)
    renamed_events: int = 0  # of the window, under the new names
    doubtful: Mapping[str, Successor] = field(default_factory=dict)  # too unsure to be renamed
    anchors: Anchors | None = None
    period: Period | None = None

    @classmethod
    def declared(cls, frozen: Frozen, sources: Mapping[str, str], events: int = 0) -> Self:
        """`sources` has the old name of each new one, and `events` counts those of the new."""
        renamed = [_renamed(frozen, new, frozen.rows[old], 1.0) for new, old in sources.items()]
        return cls([replace(each, declared=True) for each in renamed], events)

    def with_successors(
        self, frozen: Frozen, survey: Survey, successors: list[Successor], min_certainty: float
    ) -> Self:
        renamed, events, doubtful = [*self.renamed], self.renamed_events, {}
        for found in successors:
            name = survey.shards.pages[found.row].as_py()
            if found.certainty <= min_certainty:
                doubtful[name] = found
                continue
            events += int(survey.events[found.row])
            renamed.append(
                replace(
                    _renamed(frozen, name, found.predecessors[0], found.certainty),
                    events=int(survey.events[found.row]),
                    clients=int(survey.clients[found.row]),
                    first_seen=clock.from_micros(survey.first_seen[found.row]),
                    client_likeness=found.client_likeness,
                    neighbour_likeness=found.neighbour_likeness,
                    name_likeness=found.name_likeness,
                    traffic_ratio=found.traffic_ratio,
                )
            )
        return replace(self, renamed=renamed, renamed_events=events, doubtful=doubtful)

    def applied_to(self, screen: Screen, frozen: Frozen) -> Screen:
        """A screen under which the renamed pages have their first names."""
        firsts = {each.page: frozen.first_name(each.sources[0]) for each in self.renamed}
        return replace(screen, first_names={**screen.first_names, **firsts})


def _renamed(frozen: Frozen, page: str, source: int, certainty: float) -> Decision:
    decision = Decision(-1, page, None, None, None, None, declared=False, certainty=certainty)
    decision.place("renamed", frozen.embeddings[source], certainty, float(frozen.errors[source]))
    decision.sources = [frozen.names[source]]
    return decision
