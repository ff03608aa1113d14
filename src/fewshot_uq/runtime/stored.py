"""The project's own JSON files: versioned, checked, and UTF-8."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import write_text


def _plain(value: Any) -> Any:
    """With named tuples as mappings, so that the file explains itself."""
    if isinstance(value, BaseModel):
        value = {key: getattr(value, key) for key in type(value).model_fields}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


class Stored(BaseModel):
    """A JSON file of ours. The default `format_version` is the newest."""

    remedy: ClassVar[str] = "Restore it, or delete it and repeat the command."

    format_version: int = 1

    @classmethod
    def upgrade(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        """A file's content as today's model takes it. Nothing else knows of versions."""
        return content

    @classmethod
    def read(cls, path: Path) -> Self | None:
        if not path.is_file():
            return None
        newest = cls.model_fields["format_version"].default
        try:
            content = json.loads(path.read_text("utf-8-sig"))
            version = content["format_version"]
            if version <= newest:
                return cls.model_validate(
                    cls.upgrade(content, version) | {"format_version": newest}
                )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged. {cls.remedy}") from error
        raise InputError(f"{path} was written by a newer fewshot-uq. Upgrade to read it.")

    def as_json(self) -> dict[str, Any]:
        return _plain(self)

    def write(self, path: Path) -> None:
        write_text(path, json.dumps(self.as_json(), indent=1) + "\n")
