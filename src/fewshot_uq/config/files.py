"""Configs as YAML: the user's own files, and the ready ones by name."""

import re
from pathlib import Path
from typing import Any

import yaml

from fewshot_uq.config.options import Options
from fewshot_uq.config.source import split_off_form
from fewshot_uq.runtime.errors import InputError, suggestion
from fewshot_uq.runtime.files import read_text
from fewshot_uq.runtime.plugins import is_model_folder

_READY = {"run": "*.yaml", "network": "networks/*.yaml", "pretrain": "pretraining/*.yaml"}
_PATH_KEYS = ("data_root", "episodes_from", "checkpoint", "class_names")
_SOURCE_KEYS = ("id", "val", "test", "ood", "outliers", "base", "calibration", "shift", "source")
_MODEL_KEYS = ("backbone", "model")
_CODE_KEYS = (*_MODEL_KEYS, "heads", "head", "methods", "method", "network", "loss", "inner_loss")
_FILE_IN_AN_OPTION = re.compile(r"(?<=[=|])\s*([^=|(),]+\.py)(?=:)")


def list_configs(command: str = "run") -> dict[str, Path]:
    """A command's ready configs, by name."""
    package = Path(__file__).parents[1]
    in_checkout = package.parents[1] / "configs"
    folder = in_checkout if package.parent.name == "src" else package / "configs"
    return dict(sorted((path.stem, path) for path in folder.glob(_READY[command])))


def _config_path(name: str | Path) -> Path:
    """A file wins over a ready config of its name."""
    if (path := Path(name).expanduser()).is_file():
        return path
    ready = list_configs() | list_configs("network") | list_configs("pretrain")
    if str(name) not in ready:
        raise InputError(
            f"'{name}' is neither a file nor a ready config. {suggestion(str(name), ready)}"
        )
    return ready[str(name)]


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for the config's own types: YAML would turn class `010` into 8."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = node.style is None and node.value in ("", "~", "null", "Null", "NULL")
        return None if is_null else super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key_node, value_node in node.value:
            key = re.sub(r"[-\s]+", "_", str(key_node.value).strip().lower())
            if key in mapping:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key}' is given twice", problem_mark=key_node.start_mark
                )
            mapping[key] = self.construct_object(value_node, deep=True)
        return {key: value for key, value in mapping.items() if value is not None}


def _anchored(value: Any, key: str, folder: Path) -> Any:
    """With relative paths read from the config's own folder."""
    if key == "class_names" and not isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {name: _anchored(item, name, folder) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, key, folder) for item in value]
    if not isinstance(value, str):
        return value
    if key in _PATH_KEYS:
        return str(folder / Path(value).expanduser())

    def anchored(text: str, *paths: str) -> str:
        is_beside = any(path and (folder / path).exists() for path in paths)
        return f"{folder}/{text}" if is_beside and not Path(text).is_absolute() else text

    if key in _SOURCE_KEYS:
        form, rest = (None, value) if (folder / value).exists() else split_off_form(value)
        path = anchored(rest, rest, rest.rpartition("@")[0])
        return f"{form}:{path}" if form else path
    if key == "prompt" and "{}" not in value:
        return anchored(value, value)
    if key in _CODE_KEYS and ".py:" in value:
        value = anchored(value, value.partition(".py:")[0] + ".py")
        return _FILE_IN_AN_OPTION.sub(lambda file: anchored(file[1], file[1]), value)
    if key in _MODEL_KEYS and is_model_folder(folder / value):
        return anchored(value, value)
    return value


def read_config(name: str | Path) -> dict[str, Any]:
    """The keys of a config file, or of a ready config, not yet checked."""
    path = _config_path(name)
    try:
        content = yaml.load(read_text(path).expandtabs(2), _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        raise InputError(
            f"{where}: not valid YAML: {getattr(error, 'problem', 'unreadable')}."
        ) from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form 'key: value'.")
    return _anchored(content, "", path.absolute().parent)


def config_text(config: Options, without: set[str] | None = None) -> str:
    content = config.model_dump(exclude=without, mode="json", exclude_none=True)
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
