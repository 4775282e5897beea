"""A revert: a version that withdraws an earlier one's pages, from the moment it is committed."""

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.results import PageRun, PageScores, Window
from stablevec.runs.client_tables import client_stamps, members
from stablevec.storage.drafts import Draft
from stablevec.storage.history import History
from stablevec.storage.schemas import times


def plan_revert(history: History, version: int) -> Draft[PageRun]:
    if done := next((run for run, _ in history.versions if run.withdraws == version), None):
        return Draft(done.model_copy(update={"repeated": True}))
    refreshes = {entry.run.version: entry for entry in history.standing()[1:]}
    if version not in refreshes:
        raise InputError(
            f"Only a refresh can be reverted, and version {version} of {history.space} is none "
            f"(refreshes: {', '.join(map(str, refreshes)) or 'none'})."
        )
    pages = history.read("pages", [refreshes[version]], ["page"])["page"]
    later = [entry for number, entry in refreshes.items() if number > version]
    withdrawn = set(pages.to_pylist())
    for row in reversed(
        history.read("placements", later, ["version", "page", "sources"]).to_pylist()
    ):
        if withdrawn.intersection(row["sources"]):
            raise InputError(
                f'Version {row["version"]} matched "{row["page"]}" to a page of version {version}. '
                f"Revert version {row['version']} first."
            )

    now, last = history.now(), history.last_run
    run = PageRun(
        kind="revert",
        space=history.space,
        version=history.latest.version + 1,
        window=Window(since=now, until=now),
        reading=last.reading,
        training=last.training,
        admission=last.admission,
        withdraws=version,
        scores=PageScores(
            withdrawn=len(pages), pending=0, unnamed=0, coverage_before=None, coverage_after=None
        ),
    )
    # Null rows, so that Feast finds neither the pages nor the clients built on them.
    tables = {"pages": pa.table({"page": pages, "effective_at": times(now, len(pages))})}
    for pooling in history.poolings:
        served = history.snapshots(pooling)[-1]
        if served.run.version >= version and not history.withdrawn_at(served.run):
            tables[f"clients.{pooling}"] = client_stamps(members(history, [served]), pooling, now)
    return Draft(run, tables)
