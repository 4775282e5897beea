"""Feast's private names are used in compat.py alone, so that an upgrade has one file to check."""

import ast
from importlib import import_module
from pathlib import Path

import stablevec
from stablevec.feast import compat

PACKAGE = Path(stablevec.__file__).parent


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def private_feast_names(path):
    """Private names that a module takes from Feast, overrides, or reads without defining them."""
    nodes, taken, defined = list(ast.walk(ast.parse(path.read_text()))), set(), {"_replace"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "feast":
            taken |= {*node.module.split("."), *(alias.name for alias in node.names)}
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            defined.add(node.attr)
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    module = import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    for kind in vars(module).values():
        if isinstance(kind, type) and kind.__module__ == module.__name__:
            bases = [base for base in kind.__mro__ if base.__module__.startswith("feast.")]
            taken |= {name for base in bases for name in vars(base) if name in defined}
    return set(filter(is_private, taken | (used - defined)))


def test_only_compat_uses_private_feast_names():
    users = [path for path in PACKAGE.rglob("*.py") if "from feast" in path.read_text()]
    found = {path: names for path in users if (names := private_feast_names(path))}
    in_compat = found.pop(Path(compat.__file__))
    assert {"_mmh3", "_get_client", "_to_arrow_internal"} <= in_compat
    assert found == {}
