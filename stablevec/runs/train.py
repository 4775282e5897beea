"""Version 1 of a space: trained on events, or imported."""

from typing import Any, NamedTuple

import pyarrow as pa

from stablevec.clock import Interval
from stablevec.errors import InputError
from stablevec.events.batch import EXTRAS
from stablevec.events.machine import Machine
from stablevec.events.reader import read_events
from stablevec.exchange.pretrained import embed_words
from stablevec.exchange.reading import read_vectors
from stablevec.keywords import File, ImportOptions, TrainOptions
from stablevec.options import Admission, Placing, Reading, Training
from stablevec.placement.decisions import Decisions
from stablevec.placement.place import place_first
from stablevec.results import PageRun
from stablevec.runs import checks, whole_input
from stablevec.runs.aligning import Aligned, align_to
from stablevec.runs.evidence import Evidence
from stablevec.runs.job import Job
from stablevec.runs.page_tables import page_tables
from stablevec.storage import forgotten
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History
from stablevec.storage.schemas import to_lists
from stablevec.tables import Source
from stablevec.training import trainers


class Trained(NamedTuple):
    decisions: Decisions
    aligned: Aligned | None


class Train(Job[Evidence, Trained, PageRun]):
    def __init__(self, history: History, options: TrainOptions | ImportOptions) -> None:
        self.history, self.align_to = history, options.get("align_to")
        self.placing = Placing.of(options)
        old = self._old(history).trained if self.align_to else None
        if not old and options.get("max_error") is not None:
            raise InputError("`max_error` has no effect without `align_to`.")
        self.reading = Reading.of(options, text=bool(options.get("text") or options.get("model")))
        if old and self.reading.cleaning and not old.reading.cleaning:
            raise InputError("A space of words cannot be aligned to a space of pages.")
        if old:
            self.reading = old.reading.updated(options)
        if (
            history.versions
            and self.reading.source
            and self.reading.source == history.trained.reading.source
        ):
            self.reading = history.trained.reading.updated(options)  # the preset may have changed
        checks.check_used(options, Reading(cleaning=self.reading.cleaning), EXTRAS)
        # Columns that only later runs will read must exist all the same.
        self.named = [role for role in EXTRAS if options.get(f"{role}_column")]
        self.training = Training.of(options, text=bool(self.reading.cleaning))
        self.admission = Admission.of(options, text=bool(self.reading.cleaning))
        if old:
            self.training, self.admission = (
                old.training.updated(options),
                old.admission.updated(options),
            )
        if old and self.training.dim != old.training.dim:
            raise InputError(f"`align_to` keeps that space's `dim`, which is {old.training.dim}.")
        self.since = self.reading.instant(options.get("since"))
        self.until = self.reading.instant(options.get("until") or options.get("effective_at"))

    def read(self, source: Source, machine: Machine) -> Evidence:
        trainers.check(self.training.trainer, machine.distributed)
        log = read_events(
            source,
            self.reading,
            self.since,
            self.until,
            machine,
            forgotten=forgotten.clients(self.history),
            present=self.named,
        )
        (events,) = log.cut([Interval(self.since or log.first, self.until or log.end)])
        return Evidence.of_events(events)

    def read_outside(self, path: File | None, options: ImportOptions) -> Evidence:
        model, words = options.get("model"), options.get("words")
        if path is not None and model is None and words is None:
            outside = read_vectors(path, self.reading.encoding)
        elif path is None and model is not None and words is not None:
            outside = embed_words(model, words, self.reading.encoding)
        else:
            raise InputError("Give either a file of vectors, or `model` and `words`.")
        self.training = self.training.updated({"dim": outside.vectors.shape[1]})
        return Evidence.of_vectors(outside, self.reading, self.until)

    def check(self, history: History, given: Evidence) -> PageRun | None:
        timed, settings = bool(self.until), self._settings(given)
        settings["align_to"] = self.align_to
        if same := checks.same_run(history, given.window, given.reading, timed, settings):
            return same
        checks.check_new(history)
        return None

    def compute(self, history: History, given: Evidence) -> Trained:
        model = given.model(history, self.admission, self.training)
        if not (self.align_to and given.events):
            return Trained(place_first(model), None)
        aligned = align_to(self._old(history), model, given.events, self.placing)
        return Trained(place_first(aligned.model), aligned)

    def draft(self, history: History, given: Evidence, computed: Trained) -> Draft[PageRun]:
        decisions, aligned = computed
        run = PageRun(
            space=history.space,
            version=1,
            window=given.window,
            reading=given.reading,
            scores=decisions.scores,
            alignment=aligned.record if aligned else None,
            **self._settings(given),
            **whole_input.record(history, given.events),
        )
        tables = page_tables(run, decisions) | {"inputs": given.inputs}
        if (contexts := decisions.model.vectors[1]).shape[1]:
            columns = {"page": tables["pages"]["page"], "context": to_lists(contexts)}
            tables["contexts"] = pa.table(columns)
        if aligned and aligned.states:
            tables["states"] = pa.concat_tables(aligned.states)
        return Draft(run, tables)

    def _old(self, history: History) -> History:
        """The space to align to."""
        return checks.check_exists(History(history.layout, history.commits, str(self.align_to)))

    def _settings(self, given: Evidence) -> dict[str, Any]:
        """The settings that, with the events, tell whether a run is a repeat."""
        return {
            "kind": "import" if given.outside else "train",
            "training": self.training,
            "admission": self.admission,
            "vectors": given.vectors,
        }
