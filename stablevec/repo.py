"""A new Feast repo, from the template in feature_repo/."""

from importlib import resources
from pathlib import Path

from stablevec.errors import InputError
from stablevec.storage.commits import CommitLog

TEMPLATE = ("feature_store.yaml", "features.py")


def init_repo(folder: Path) -> None:
    """Write the template and an empty store to `folder`. Nothing that exists is overwritten."""
    template = resources.files("stablevec.feature_repo")
    contents = {folder / name: template.joinpath(name).read_bytes() for name in TEMPLATE}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(
                f"{path} exists and is not stablevec's. Name another folder, or add stablevec "
                "to that repo as docs/feast.md shows."
            )
    log = CommitLog(folder / "store")
    log.migrate()
    log.publish()
    for path, content in contents.items():
        if not path.exists():
            path.write_bytes(content)
