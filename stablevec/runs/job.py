"""The shape of a run: settle the options, read, check, compute, draft, commit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Generic, TypeVar

from stablevec.results import PageRun, Snapshot
from stablevec.storage.commits import CommitLog
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History

Input = TypeVar("Input")
Computed = TypeVar("Computed")
Result = TypeVar("Result", PageRun, Snapshot)


class Job(ABC, Generic[Input, Computed, Result]):
    """A run. Its constructor settles the options, and `read` gives one input for each commit.

    The later steps take the history anew, since they are taken again if another writer changes the
    space first.
    """

    history: History  # as it was when the options were settled

    @abstractmethod
    def check(self, history: History, given: Input) -> Result | None:
        """Refuse what may not be done. Returns the earlier run if this one would repeat it."""

    @abstractmethod
    def compute(self, history: History, given: Input) -> Computed: ...

    @abstractmethod
    def draft(self, history: History, given: Input, computed: Computed) -> Draft[Result]:
        """The run's record and its tables."""

    def plan(self, history: History, given: Input) -> Draft[Result]:
        if repeated := self.check(history, given):
            return Draft(repeated)
        return self.draft(history, given, self.compute(history, given))

    def commit(self, commits: CommitLog, inputs: list[Input]) -> Iterator[Result]:
        """Check, compute, draft and commit each input in turn."""
        if not inputs:  # a killed replay may have left only this to do
            commits.publish()
        return commits.commit_each(
            self.history, (partial(self.plan, given=each) for each in inputs)
        )
