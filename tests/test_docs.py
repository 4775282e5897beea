"""The docs name every command and option, and their examples run."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow.csv
import pytest
import typer
from logs import complaints

import stablevec.feast
from stablevec import Store
from stablevec.cli import app
from stablevec.demo.tour import run_demo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run(folder, *command):
    path = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(command, cwd=folder, env=path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def commands(group, prefix):
    for name, command in group.commands.items():
        yield f"{prefix} {name}", command
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")


def test_every_command_and_option_is_documented():
    """Each is named in code type, and the docs name no option that does not exist."""
    manual = "".join(page.read_text() for page in PAGES if page.name != "benchmarks.md")
    code = "\n".join(re.findall(r"(?s)```.*?```|`[^`]+`", manual))
    code = re.sub(r"(?m)^(curl|python -m) .*", "", code)  # other programs' options
    found = dict(commands(typer.main.get_command(app), "stablevec"))
    assert len(found) > 20 and [name for name in found if not re.search(rf"{name}\b", code)] == []
    flags = {flag for each in found.values() for param in each.params for flag in param.opts}
    named = {*re.findall(r"(?<![\w-])--[a-z][a-z-]*", code)}
    assert named - {"--help"} == {flag for flag in flags if flag.startswith("--")}


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    names = [*stablevec.__all__, *stablevec.feast.__all__, *vars(Store), *vars(stablevec.Space)]
    assert [
        name for name in names if name[0] != "_" and not re.search(rf"[.`]{name}\b", text)
    ] == []


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]:
        for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
            content = (page.parent / file if file else page).read_text("latin-1")
            headings = [each.lower().replace(" ", "-") for each in re.findall("\n#+ (.*)", content)]
            assert not anchor or anchor in headings, (page.name, file, anchor)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    run_demo(folder := tmp_path_factory.mktemp("demo"))
    rows = complaints().rename_columns(
        ["Complaint ID", "Date received", "Consumer complaint narrative"]
    )
    pyarrow.csv.write_csv(rows, folder / "complaints.csv")
    return folder


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page, "(?:python|sql|sh)") and page != TUTORIAL],
    ids=lambda page: page.name,
)
def test_the_examples_run_in_the_demo_folder(page, demo, tmp_path):
    folder = shutil.copytree(demo, tmp_path / "demo")
    program = "\n".join(examples(page, "python"))
    run(folder, sys.executable, "-c", program)
    run(folder, "bash", "-ec", "".join(examples(page, "sh")))
    for query in examples(page, "sql"):
        assert len(Store(folder / "store").sql(query))


def test_the_tutorial_ends_in_a_served_model(demo, tmp_path):
    """Its commands run in one shell. A block that starts with a file's name is saved as that."""
    steps = ["trap 'kill $(jobs -p) || true' EXIT\n"]
    for block in examples(TUTORIAL, "(?:python|bash|sh)"):
        file = re.match(r"# (\S+)\n", block)
        steps += [f"cat > {file[1]} <<'SAVED'\n{block}SAVED\n" if file else block]
    with socket.create_server(("localhost", 0)) as free:
        script = "".join(steps).replace("8000", str(free.getsockname()[1]))
    shutil.copy(demo / "events.parquet", tmp_path)
    output = run(tmp_path, "bash", "-ec", script)
    assert "20,000 rows, 0 without a vector" in output and "Materializing" in output
    assert float(re.search(r"AUC on later labels: (.*)", output)[1]) > 0.52
    assert 0 < float(re.search(r'{"returns":(.*)}', output)[1]) < 1
