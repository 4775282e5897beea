"""The docs name every command and option, and their examples run."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from stablevec import Store
from stablevec.cli import app
from stablevec.demo.tour import run_demo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(group, prefix):
    for name, command in group.commands.items():
        yield f"{prefix} {name}", command
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")


def test_every_command_and_option_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    for name, command in commands(typer.main.get_command(app), "stablevec"):
        flags = [flag for each in command.params for flag in each.opts if flag.startswith("--")]
        assert [each for each in (name, *flags) if not re.search(rf"{each}\b(?!-)", text)] == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    run_demo(folder := tmp_path_factory.mktemp("demo"))
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "(?:python|sql)")], ids=lambda page: page.name
)
def test_the_examples_run_in_the_demo_folder(page, demo, tmp_path):
    folder = shutil.copytree(demo, tmp_path / "demo")
    program = "\n".join(examples(page, "python"))
    result = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    for query in examples(page, "sql"):
        assert len(Store(folder / "store").sql(query))
