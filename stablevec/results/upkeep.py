"""The records of upkeep: erasures and migrations."""

from typing import Any, Literal

from pydantic import Field

from stablevec.options import Record
from stablevec.wording import counted


class Rewrite(Record):
    """A file of an earlier commit that an erasure wrote again."""

    commit: str
    key: str
    clients: int  # the vectors that a snapshot has left
    removed: int  # rows
    # Since format 3, the events of the clients that `forget` took from a snapshot, and of the rest.
    events: tuple[int, int] | None = None


class Erasure(Record):
    """A `forget`, `prune` or `drop`, or the revert of a snapshot. It records no client or page."""

    kind: Literal["forget", "prune", "drop", "withdraw"]
    space: str | None = None  # that is dropped, or whose snapshots are withdrawn
    clients: int = 0  # newly forgotten
    pages: int = 0  # newly forgotten
    unseen: int = 0  # of the given ids and names, those that no row had
    snapshots: list[str] = Field(default_factory=list)  # the commits whose snapshots are withdrawn
    lacks_null_rows: bool = False  # since it pruned a file that was too damaged to be read
    # Each rewrite is this commit's file `<table>.<its place here>`, and each commit that is
    # amended gets the file `manifest.<its place here>` as its manifest.
    rewrites: list[Rewrite] = Field(default_factory=list)
    amended: list[str] = Field(default_factory=list)
    orphans: list[str] = Field(default_factory=list)  # files in data/ that belonged to no commit
    deleted: list[str] = Field(default_factory=list)  # all that leave data/
    unpublished: list[str] = Field(default_factory=list)  # all that leave tables/
    # Never stored: whether there was nothing to do, whether this is only a plan, a pyarrow.Table
    # with a row for each file, the damaged files that could not be erased from, the pages that
    # are erased, and the Feast views that are erased from online.
    repeated: bool = Field(default=False, exclude=True)
    dry_run: bool = Field(default=False, exclude=True)
    files: Any = Field(default=None, exclude=True, repr=False)
    damaged: list[str] = Field(default_factory=list, exclude=True)
    erased_pages: list[str] = Field(default_factory=list, exclude=True, repr=False)
    views: list[str] | None = Field(default=None, exclude=True)

    def __str__(self) -> str:
        if self.kind == "withdraw":
            return (
                f"{self.space}: {counted(len(self.snapshots), 'snapshot')} reverted. Reads now "
                "give the snapshot before; online, they do after the next materialization."
            )
        rows = [count for count in self.files["rows"].to_pylist() if count is not None]
        lines = [
            f"{'Would delete' if self.dry_run else 'Deleted'} {counted(sum(rows), 'row')} of "
            f"{counted(len(rows), 'file')}, and {counted(len(self.orphans), 'stray file')}."
        ]
        counts = {
            "clients newly kept out": self.clients,
            "pages newly kept out": self.pages,
            "pages erased": len(self.erased_pages),
            "manifests that named them": len(self.amended),
            "ids and names that no row had": self.unseen,
        }
        lines += [f"  {what}: {count:,}" for what, count in counts.items() if count]
        lines += [f'  damaged, and not erased from: "{path}"' for path in self.damaged]
        if self.kind != "prune":
            online = "not reached without `repo`; its next materialization erases them"
            online = online if self.views is None else ", ".join(self.views) or "no view of them"
            lines += [f"  online store: {online}"]
        return "\n".join(lines)


class Migration(Record):
    """A step from one store format to the next."""

    kind: Literal["migrate"] = "migrate"
    step: str
