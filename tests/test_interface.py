"""What an editor and `help()` show of the Python interface."""

import inspect
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import pytest
import typer

import stablevec
from stablevec import InputError, Space, Store, keywords, options
from stablevec.cli import app

METHODS = [
    member
    for kind in (Store, Space)
    for name, member in vars(kind).items()
    if inspect.isfunction(member) and name[0] != "_"
]
TAKEN = {
    Space.train: ("Reading", "Cleaning", "Training", "Admission", "Resources"),
    Space.import_vectors: ("Reading", "Cleaning", "Admission"),
    Space.refresh: ("Reading", "Admission", "Placing", "Resources"),
    Space.pool: ("Reading", "Pooling", "Resources"),
    Space.pool_at: ("Reading", "Resources"),
}


def alternatives(kind):
    """The types of a union, without their validators."""
    if get_origin(kind) is Annotated:
        return alternatives(get_args(kind)[0])
    if "Union" in str(get_origin(kind)):
        return {each for part in get_args(kind) for each in alternatives(part)}
    return {int if isinstance(kind, type) and kind.__name__ == "ByteSize" else kind}


@pytest.mark.parametrize("method", TAKEN, ids=lambda method: method.__name__)
def test_the_typed_keywords_agree_with_the_models(method):
    (typed,) = get_args(method.__annotations__["options"])
    plain = {n: k for n, k in typed.__annotations__.items() if get_origin(k) is not Annotated}
    fields = {n: f for group in TAKEN[method] for n, f in getattr(options, group).options().items()}
    assert plain.keys() == fields.keys()
    for name, field in fields.items():
        assert alternatives(field.annotation) - {type(None)} <= alternatives(plain[name]), name


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.__qualname__)
def test_help_explains_each_parameter_and_nothing_is_any(method):
    signature = inspect.signature(method)
    kinds = [each.annotation for each in signature.parameters.values()][1:]
    assert not {Any, "Any", signature.empty} & {*kinds, signature.return_annotation}
    names = [name for name in signature.parameters if name not in ("self", "options")]
    assert [name for name in names if f"`{name}`" not in method.__doc__] == []
    if "options" in signature.parameters:
        listed = re.findall(r"^    (\w+): \w", method.__doc__, re.MULTILINE)
        assert listed == [*keywords.keywords_of(method)]


def test_an_unknown_option_is_refused_by_name(space, events):
    with pytest.raises(InputError, match=r'no option "dim" here .*min_count'):
        space.refresh(events, dim=8)


def test_dir_lists_the_public_names():
    assert {"Space", "Store", "InputError", "__version__"} <= {*dir(stablevec)}
    assert all(hasattr(stablevec, name) for name in dir(stablevec))


def test_only_the_command_line_and_the_report_know_flags():
    """The report lists commands to run, so its flags must exist."""
    root, commands = Path(stablevec.__file__).parent, typer.main.get_command(app).commands
    found = defaultdict(set)
    for path in root.rglob("*.py"):
        found[path.parent.name] |= {*re.findall(r"[ \"](--[a-z-]+)", path.read_text())}
    flags = {flag for command in commands.values() for each in command.params for flag in each.opts}
    assert found.pop("cli") and found.pop("reports") <= flags
    assert set().union(*found.values()) == {"--help"}
