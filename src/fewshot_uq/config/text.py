"""What a vision-language model is told of the classes: prompts, and names in words."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from fewshot_uq.config.options import Text
from fewshot_uq.runtime.files import read_text

DEFAULT_PROMPTS = ("a photo of a {}.",)
NAME = "{}"


def _templates(given: str) -> list[str]:
    if NAME in given:
        return [given]
    if not (path := Path(given).expanduser()).is_file():
        raise ValueError(f"'{given}' is not a file, nor has it {NAME} where the class's name goes.")
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not lines or any(NAME not in line for line in lines):
        raise ValueError(f"{path} needs one prompt a line, each with {NAME} for the class's name.")
    return lines


def _as_texts(value: Any) -> Any:
    """A comma belongs to the prompt."""
    return list(map(str, value if isinstance(value, list | tuple) else [value]))


def _with_text_keys(value: Any) -> Any:
    return {str(key): x for key, x in value.items()} if isinstance(value, dict) else value


Prompts = Annotated[
    tuple[Text, ...],
    BeforeValidator(_as_texts),
    Field(min_length=1),
    AfterValidator(lambda given: tuple(x for one in given for x in _templates(one))),
]
ClassNames = Annotated[Path | dict[str, Text] | tuple[Text, ...], BeforeValidator(_with_text_keys)]
"""A file; or the words by class, or for each class in order."""
