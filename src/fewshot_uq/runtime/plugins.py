"""Loading the user's own code from `file.py:name` or `package:name`."""

import ast
import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from fewshot_uq.runtime.errors import (
    PLUGIN_PACKAGES,
    InputError,
    first_line,
    is_users_module,
    suggestion,
)
from fewshot_uq.runtime.files import file_digest, text_digest
from fewshot_uq.runtime.outputs import BACKBONE_RECORD

MODULE_PREFIX = "fewshot_uq_plugin_"
_LIBRARIES = {"fewshot_uq", "timm", "torch", "torchvision", "transformers"}
_imported: set[str] = set()  # the user's files, and their own modules that those brought in


def forget_plugins() -> None:
    """So that a run in a notebook, like a new process, sees the edits since the last one."""
    while _imported:
        sys.modules.pop(_imported.pop(), None)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    name = f"{MODULE_PREFIX}{path.stem}_{file_digest(path)[:12]}"
    if getattr(sys.modules.get(name), "__file__", None) != str(path):
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for the file's own neighbours
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        before = set(sys.modules)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Not through the loader: its bytecode cache misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            files = {
                new: getattr(sys.modules[new], "__file__", None)
                for new in sys.modules.keys() - before
            }
            _imported.update(
                new
                for new, file in files.items()
                if str(file).endswith(".py") and is_users_module(new, file)
            )
    return sys.modules[name]


def load_object(reference: str) -> Any:
    place, _, name = reference.rpartition(":")
    try:
        if place.endswith(".py"):
            module = _import_file(Path(place).expanduser().resolve())
        else:
            if str(Path.cwd()) not in sys.path:
                sys.path.append(str(Path.cwd()))
            PLUGIN_PACKAGES.update({place.partition(".")[0]} - _LIBRARIES)
            module = importlib.import_module(place)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Importing {place} failed with {first_line(error)}") from error
    if not hasattr(module, name):
        public = [key for key, x in vars(module).items() if callable(x) and key[0] != "_"]
        raise InputError(f"{place} has no '{name}'. {suggestion(name, public)}")
    return getattr(module, name)


def is_model_folder(reference: str | Path) -> bool:
    """Hugging Face's kind, open_clip's, or that of `pretrain`."""
    records = "config.json", "open_clip_config.json", BACKBONE_RECORD
    return any(Path(reference, name).expanduser().is_file() for name in records)


def absolute_reference(reference: str) -> str:
    """A `file.py:name` or a folder, as it reads from any working directory."""
    file, marker, name = reference.partition(".py:")
    if marker:
        return f"{Path(file).expanduser().absolute()}{marker}{name}"
    return str(Path(reference).expanduser().absolute()) if is_model_folder(reference) else reference


def absolute_code(text: str) -> str:
    """An option's value, with each `file.py:name` of `a|b` as it reads from any directory."""
    return "|".join(absolute_reference(x.strip()) if ".py:" in x else x for x in text.split("|"))


def definition(code: Any) -> Any:
    """The function or class behind a partial, a method or an object."""
    if isinstance(code, functools.partial):
        return definition(code.func)
    if inspect.ismethod(code):
        return code.__func__
    return code if inspect.isroutine(code) or inspect.isclass(code) else type(code)


def code_name(code: Any) -> str:
    return definition(code).__name__


def bound_options(code: Any) -> dict[str, Any]:
    """The keywords of a partial that could have been typed as options."""
    bound = code.keywords if isinstance(code, functools.partial) else {}
    return {key: x for key, x in bound.items() if isinstance(x, bool | int | float | str)}


def source_digest(code: Any) -> str:
    """A fingerprint of the file that defines a function or class, else of its own text."""
    try:
        source = Path(inspect.getfile(code)).read_bytes()
    except (OSError, TypeError):  # typed at a prompt or in a notebook
        members = vars(code).values() if inspect.isclass(code) else [code]
        bodies = [member.__code__ for member in members if inspect.isfunction(member)]
        source = repr([(body.co_code, body.co_consts, body.co_names) for body in bodies]).encode()
    return hashlib.sha256(source).hexdigest()[:24]


def _imported_files(file: Path, package: str | None, found: set[Path]) -> None:
    """Add the user's own modules that this file imports, and those that they import."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
        for name in names:
            path = getattr(sys.modules.get(name), "__file__", None) or ""
            if path.endswith(".py") and is_users_module(name, path) and Path(path) not in found:
                found.add(Path(path))
                _imported_files(Path(path), sys.modules[name].__package__, found)


def whole_source_digest(code: Any) -> str:
    """`source_digest`, and of the user's own modules that its file imports, if there are any."""
    module = inspect.getmodule(code)
    file = Path(getattr(module, "__file__", None) or "")
    imported: set[Path] = set()
    if module and file.suffix == ".py" and file.is_file():
        _imported_files(file, module.__package__, imported)
    own = source_digest(code)
    return text_digest(own, sorted(map(file_digest, imported))) if imported else own
