"""Version 1 of a space: trained on events, or imported."""

from typing import Any

import pyarrow as pa

from stablevec.clock import Interval
from stablevec.errors import InputError
from stablevec.events.batch import EXTRAS
from stablevec.events.machine import Machine
from stablevec.events.reader import read_events
from stablevec.exchange.pretrained import embed_words
from stablevec.exchange.reading import read_vectors
from stablevec.keywords import File, ImportOptions, TrainOptions
from stablevec.options import Admission, Reading, Training
from stablevec.placement.decisions import Decisions
from stablevec.placement.place import place_first
from stablevec.results import PageRun
from stablevec.runs import checks, whole_input
from stablevec.runs.evidence import Evidence
from stablevec.runs.job import Job
from stablevec.runs.page_tables import page_tables
from stablevec.storage import forgotten
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History
from stablevec.storage.schemas import to_lists
from stablevec.tables import Source
from stablevec.training import trainers


class Train(Job[Evidence, Decisions, PageRun]):
    def __init__(self, history: History, options: TrainOptions | ImportOptions) -> None:
        self.history = history
        self.reading = Reading.of(options, text=bool(options.get("text") or options.get("model")))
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
        if same := checks.same_run(history, given.window, given.reading, timed, settings):
            return same
        checks.check_new(history)
        return None

    def compute(self, history: History, given: Evidence) -> Decisions:
        return place_first(given.model(history, self.admission, self.training))

    def draft(self, history: History, given: Evidence, computed: Decisions) -> Draft[PageRun]:
        run = PageRun(
            space=history.space,
            version=1,
            window=given.window,
            reading=given.reading,
            scores=computed.scores,
            **self._settings(given),
            **whole_input.record(history, given.events),
        )
        tables = page_tables(run, computed) | {"inputs": given.inputs}
        if (contexts := computed.model.vectors[1]).shape[1]:
            columns = {"page": tables["pages"]["page"], "context": to_lists(contexts)}
            tables["contexts"] = pa.table(columns)
        return Draft(run, tables)

    def _settings(self, given: Evidence) -> dict[str, Any]:
        """What makes this run, beside its events."""
        return {
            "kind": "import" if given.outside else "train",
            "training": self.training,
            "admission": self.admission,
            "vectors": given.vectors,
        }
