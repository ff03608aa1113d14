"""Summaries and options of our own heads and steps, read from source: importing needs torch."""

import ast
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]


class Outline(NamedTuple):
    summary: str
    options: list[str]  # the fields, in pydantic's order


@cache
def _statements(module: str) -> list[ast.stmt]:
    path = _PACKAGE.joinpath(*module.split(".")[1:])
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_bytes()).body


def _is_field(node: ast.AnnAssign) -> bool:
    return not ast.unparse(node.target).startswith("_") and "ClassVar" not in ast.dump(node)


def _of_class(module: str, definition: ast.ClassDef) -> Outline:
    options = []
    for base in reversed(definition.bases):
        options += outline(module, ast.unparse(base)).options
    annotated = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
    options += [ast.unparse(node.target) for node in annotated if _is_field(node)]
    summary = (ast.get_docstring(definition) or "").partition("\n")[0]
    return Outline(summary, list(dict.fromkeys(options)))


def outline(module: str, name: str) -> Outline:
    """Of the class that a module defines or imports. It is empty for another package's."""
    for node in _statements(module):
        match node:
            case ast.ClassDef() if node.name == name:
                return _of_class(module, node)
            case ast.ImportFrom(module=str(origin)) if origin.startswith("fewshot_uq."):
                if any(alias.name == name for alias in node.names):
                    return outline(origin, name)
    return Outline("", [])


def step_outlines() -> dict[str, Outline]:
    found = {}
    for file in sorted(_PACKAGE.glob("steps/[!_]*.py")):
        module = f"fewshot_uq.steps.{file.stem}"
        for node in _statements(module):
            if isinstance(node, ast.ClassDef) and "Step" in map(ast.unparse, node.bases):
                found[file.stem.replace("_", "-")] = _of_class(module, node)
    return found
