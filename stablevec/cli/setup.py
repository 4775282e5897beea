"""The commands that make a Feast repo: init and demo."""

from pathlib import Path
from typing import Annotated

import typer

Folder = Annotated[Path, typer.Argument(metavar="[DIR]", help="Folder of the Feast repo.")]


def demo(folder: Folder = Path("demo")) -> None:
    """Run the whole job on a generated banking app's log."""
    from stablevec.demo.tour import run_demo

    run_demo(folder)


def init(folder: Folder = Path()) -> None:
    """Make a Feast repo whose store is DIR/store."""
    from stablevec.repo import init_repo

    init_repo(folder)
    print(f"{folder.absolute()} is a Feast repo. In it, run:")
    print("  stablevec train app FILES...\n  stablevec pool app FILES... --as-of TIME")
    print("  feast apply\n  feast materialize-incremental $(date -u +%FT%T)")
