"""A refresh: a fresh model of the window places the pages that the space lacks."""

from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from stablevec import clock, limits
from stablevec.clock import Interval
from stablevec.errors import GateError, InputError
from stablevec.events.machine import Machine
from stablevec.events.reader import FOR_TRAINING, read_events
from stablevec.exchange.reading import read_vectors
from stablevec.keywords import RefreshOptions
from stablevec.options import ALL_DATES, Placing
from stablevec.placement.decisions import Decisions
from stablevec.results import PageRun
from stablevec.runs import checks, dates, whole_input
from stablevec.runs.evidence import Evidence
from stablevec.runs.job import Job
from stablevec.runs.page_tables import decision_table, page_tables
from stablevec.runs.placing import Placer
from stablevec.runs.renames import Renames
from stablevec.storage import forgotten
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History
from stablevec.tables import Source
from stablevec.training import trainers


class Refresh(Job[Evidence, Decisions, PageRun]):
    def __init__(self, history: History, every: str | None, options: RefreshOptions) -> None:
        self.history, self.every, self.options = history, every, options
        checks.check_used(options, history.trained.reading, FOR_TRAINING)
        self.reading = history.trained.reading.updated(options)
        self.admission = history.trained.admission.updated(options)
        self.placing = Placing.of(options)
        self.readmit = bool(options.get("readmit"))
        self.since = self.reading.instant(options.get("since"))
        self.until = self.reading.instant(options.get("until"))
        self.window = clock.canonical(options["window"]) if options.get("window") else None
        if self.window and self.since:
            raise InputError("Give `window` or `since`, not both.")
        if every and options.get("dry_run"):
            raise InputError("`dry_run` shows one refresh, so it takes no `every`.")
        if every and options.get("vectors"):
            raise InputError("`every` cannot replay `vectors`, which may know later events.")

    def read(self, source: Source | None, machine: Machine) -> list[Evidence]:
        table = self.options.get("renames")
        renames = None if table is None else Renames.read(table, self.reading.encoding)
        if source is None and not renames and self.options.get("vectors") is None:
            raise InputError("Give event files, `vectors` or `renames`.")
        return [replace(each, renames=renames) for each in self._windows(source, machine)]

    def _windows(self, source: Source | None, machine: Machine) -> list[Evidence]:
        history, file = self.history, self.options.get("vectors")
        if source is None:
            if self.since:
                raise InputError("`since` has no effect without events.")
            encoding = self.options.get("encoding") or "utf-8"
            outside = None if file is None else read_vectors(file, encoding)
            return [Evidence.of_vectors(outside, self.reading, self.until)]
        if file is None:
            trainers.check(history.trained.training.trainer, machine.distributed)
        vectors = None if file is None else read_vectors(file)

        length = clock.span(self.window) if self.window else dates.refresh_length(history)
        done = history.standing()[-1].run.window.until
        earliest = done if self.every else self.until
        since = self.since or (earliest and earliest - length)
        log = read_events(
            source, self.reading, since, self.until, machine, forgotten=forgotten.clients(history)
        )
        ends = [self.until or log.end]
        if self.every:
            steps = dates.steps(history.trained.effective_at, self.every, self.until, log)
            ends = [end for end in steps if end > done]
        # Text has no usual length: its window is all the dates that it is given.
        since = self.since or (log.first if length == clock.span(ALL_DATES) else None)
        windows = log.cut([Interval(since or end - length, end) for end in ends])
        return [Evidence.of_events(events, vectors) for events in windows]

    def check(self, history: History, given: Evidence) -> PageRun | None:
        timed, settings = bool(self.until), self._settings(given)
        if same := checks.same_run(history, given.window, given.reading, timed, settings):
            return same
        checks.check_forward(history, given.window.until)
        if given.events and not self.options.get("allow_partial"):
            whole_input.check(history, given.events, "`since` or `window`")
        return None

    def compute(self, history: History, given: Evidence) -> Decisions:
        placer = Placer(history, given, self.admission, self.placing, self.readmit)
        with threadpool_limits(1):  # BLAS changes bits with its thread count
            decisions = placer.place()
        remedy = "Raise `min_count`, or train a new space."
        limits.check_vocabulary(
            len(placer.frozen.pages) + len(decisions.placed), history.dim(), remedy
        )
        return decisions

    def draft(self, history: History, given: Evidence, computed: Decisions) -> Draft[PageRun]:
        late = computed.placed and given.window.until < history.latest.effective_at
        run = PageRun(
            kind="refresh",
            space=history.space,
            version=history.latest.version + bool(computed.placed),
            takes_effect=history.now() if late else None,
            window=given.window,
            reading=given.reading,
            training=history.trained.training,
            scores=computed.scores,
            skipped_renames=computed.skipped,
            last_coverage=history.last_run.recent_coverage,
            withheld=self._withheld(history, given, computed),
            **self._settings(given),
            **whole_input.record(history, given.events),
        )
        if self.options.get("dry_run"):
            shown = decision_table(computed.placed + computed.pending, "placements", "pending")
            return Draft(run.model_copy(update={"decisions": shown}))
        if run.gate_failure:
            raise GateError(run.gate_failure)
        return Draft(run, page_tables(run, computed) | {"inputs": given.inputs})

    def _settings(self, given: Evidence) -> dict[str, Any]:
        """What makes this run, beside its events."""
        return {
            "admission": self.admission,
            "placing": self.placing,
            "vectors": given.vectors,
            "renames": given.renames.fingerprint if given.renames else None,
            "refresh_window": self.window,
            "readmit": self.readmit,
        }

    def _withheld(self, history: History, given: Evidence, computed: Decisions) -> int:
        """How many withdrawn pages stay out, although the input may have them."""
        withdrawn = {} if self.readmit else history.withdrawn_pages()
        pages = {
            page for page, end in withdrawn.items() if given.outside or given.window.since < end
        }
        return len(pages - {decision.page for decision in computed.placed})
