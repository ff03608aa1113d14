"""Data as the user names them: `[FORM:]PATH[@CLASSES,ROLE=COLUMN]`, a name, or an object."""

import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from fewshot_uq.config.options import Options, Text

TORCHVISION_PREFIX = "torchvision:"
HELD_OUT = "held-out"
NO_COLUMN = "none"
FOLDER = "folder"  # as a label: the one that each listed image lies in


class Columns(Options):
    """Which columns of a list, or arrays of a file, hold what. The others are told by content."""

    image: Text | None = None  # or the features
    label: Text | None = None
    split: Text | None = None
    group: Text | None = None


def _split_off_classes(text: str) -> dict[str, Any]:
    """`SOURCE@CLASSES,ROLE=COLUMN`, unless the @ belongs to a path."""
    source, at, choice = text.rpartition("@")
    if not at or not source or {"/", "\\"} & set(choice) or Path(text).expanduser().exists():
        return {"source": text}
    classes: list[str] = []
    columns: dict[str, str] = {}
    for item in choice.split(","):
        role, equals, column = map(str.strip, item.partition("="))
        if not equals or role not in Columns.model_fields:
            classes.append(item)
        elif columns.setdefault(role, column) != column:
            raise ValueError(f"in '{text}', name one column for the {role}.")
    return {"source": source, "classes": ",".join(classes) or None, "columns": columns or None}


def split_off_form(text: str) -> tuple[str | None, str]:
    """`FORM:PATH`, unless the colon belongs to a path or a name."""
    match = re.fullmatch(r"([a-z][-a-z0-9]+):(.+)", text)
    if not match or text.startswith(TORCHVISION_PREFIX) or Path(text).exists():
        return None, text
    return match[1], match[2]


class Source(Options):
    """Where labelled data comes from, and which of its classes to use."""

    source: Text
    form: Text | None = None  # a reader's name, where the path alone would mislead
    classes: str | tuple[Text, ...] | None = None
    columns: Columns | None = None
    name: Text | None = None  # in results; by default the file's or data set's name
    data: Annotated[Any, Field(exclude=True, repr=False)] = None  # set when given as an object

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = _split_off_classes(value.strip())
        if isinstance(value, Path):
            return {"source": str(value)}
        if not (isinstance(value, dict) and set(value) & {"source", "name"}):
            value = {"source": value}
        source = value.get("source")
        if isinstance(source, str) and not value.get("form"):
            return value | dict(zip(("form", "source"), split_off_form(source), strict=True))
        if isinstance(source, str | Path) or source is None:
            return value | ({"source": str(source)} if source else {})
        return value | {"source": f"<{type(source).__name__}>", "data": source}

    @field_validator("classes", mode="before")
    @classmethod
    def _from_commas(cls, value: Any) -> Any:
        if isinstance(value, str) and "," in value:
            return [name.strip() for name in value.split(",") if name.strip()]
        return list(map(str, value)) if isinstance(value, list | tuple | range) else value

    @property
    def chosen_columns(self) -> dict[str, str]:
        return self.columns.model_dump(exclude_none=True) if self.columns else {}

    def column(self, role: str) -> str | None:
        return getattr(self.columns, role, None)

    def _with_choices(self, text: str, columns: dict[str, str]) -> str:
        classes = [self.classes] if isinstance(self.classes, str) else list(self.classes or ())
        choices = classes + [f"{role}={name}" for role, name in columns.items()]
        return f"{text}@{','.join(choices)}" if choices else text

    def typed(self, form: str | None = None, source: str | None = None, **columns: str) -> str:
        """What to type for this source with these changes."""
        columns = self.chosen_columns | columns
        if self.data is not None:
            return f"{{'source': ..., 'columns': {columns}}}"
        text = source or self.source
        if form := form or self.form:
            text = f"{form}:{text}"
        return shlex.quote(self._with_choices(text, columns))

    @property
    def is_held_out(self) -> bool:
        return self.source.casefold().replace("_", "-") == HELD_OUT

    def at_split(self, split: str | None) -> Self:
        return self.model_copy(update={} if self.is_held_out else {"classes": split, "name": None})

    @property
    def label(self) -> str:
        if self.name or self.is_held_out:
            return self.name or HELD_OUT
        if self.data is not None:
            kind = "arrays" if isinstance(self.data, tuple | dict) else self.source.strip("<>")
            return getattr(self.data, "source_name", kind)
        path = Path(self.source).absolute()
        name = path.parent.name if path.name == "images" else path.name
        return self._with_choices(name, self.chosen_columns)


def as_sources(value: Any) -> Any:
    """Commas belong to paths and class lists, and a tuple may be (rows, labels)."""
    is_pair = (
        isinstance(value, tuple) and value and not isinstance(value[0], str | Path | dict | Source)
    )
    return value if isinstance(value, list | tuple) and not is_pair else [value]


def _told_apart(sources: tuple[Source, ...]) -> tuple[Source, ...]:
    """Files with one name go by their whole path, and arrays by their number."""
    labels = Counter(source.label for source in sources if not source.name)
    told = list(sources)
    for n, source in enumerate(sources):
        if labels[source.label] > 1 and not source.name:
            name = source.source if source.data is None else f"{source.label} {n + 1}"
            told[n] = source.model_copy(update={"name": name})
    return tuple(told)


SOURCES = BeforeValidator(as_sources), AfterValidator(_told_apart)
