"""What every command's config has, and how one is put together from a file and keywords."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field

from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.config.files import read_config
from fewshot_uq.config.options import Options, option
from fewshot_uq.config.shift import Shifts
from fewshot_uq.config.source import Source
from fewshot_uq.config.specs import Steps
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.outputs import is_only_output

CONFIG_FORMAT = 2
DATA = "data"
# The keys that show which command a config is for.
_KEYS_OF_COMMAND = {
    "pretrain": {"objective", "optimizer"},
    "network": {"network", "methods"},
    "run": {"heads", "ways", "shots", "episodes", "backbone"},
}


def _readable(version: int) -> int:
    if version > CONFIG_FORMAT:
        raise ValueError("this config is for a newer fewshot-uq. Upgrade to read it.")
    return CONFIG_FORMAT


def source_paths(source: Source, root: Path | None, may_be_output: bool = False) -> list[Path]:
    """Where it may lie. A results folder that only shares a data set's name is not it."""
    given = Path(source.source).expanduser()
    places = [given, root / given] if root else [given]
    return [place for place in places if may_be_output or not is_only_output(place)]


class CommandConfig(Options):
    command: ClassVar[str]

    format_version: Annotated[int, AfterValidator(_readable)] = CONFIG_FORMAT
    id: Source | None = None
    data_root: Path | None = option("also look here for data and listed images", None, "DIR", DATA)
    skip_corrupt: bool = option("leave out unreadable images", False, group=DATA)
    seed: Annotated[int, Field(ge=0, lt=2**63)] = option("of everything that is random", 0)
    device: str = option("cpu, cuda, cuda:1, ...; auto takes a GPU where there is one", "auto")

    def input_paths(self) -> list[Path]:
        """The files and folders that it names to be read. Some may not exist."""
        paths: list[Path] = []
        for key, value in self:
            items = value if isinstance(value, tuple) else [value]
            for item in items:
                if isinstance(item, Source):
                    paths += source_paths(item, self.data_root)
                elif isinstance(item, BackboneSpec):
                    paths += filter(None, [Path(item.model).expanduser(), item.checkpoint])
                elif isinstance(item, Path) and key != "data_root":
                    paths.append(item)
        return paths

    @classmethod
    def upgrade(cls, stored: dict[str, Any], version: str) -> dict[str, Any]:
        """The keys of a file that states an older version, so that it means what it meant."""
        return stored

    @classmethod
    def _overridden(
        cls, stored: dict[str, Any], given: dict[str, Any], where: str
    ) -> dict[str, Any]:
        return stored | given

    @classmethod
    def load(cls, name: str | Path | None, overrides: dict[str, Any]) -> Self:
        """The file's settings, if there is one, under the overrides that are not None."""
        given = {key: value for key, value in overrides.items() if value is not None}
        stored = {} if name is None else read_config(name)
        for command, keys in _KEYS_OF_COMMAND.items():
            if command != cls.command and keys & stored.keys() - cls.model_fields.keys():
                raise InputError(
                    f"{name} is for another command. Use: fewshot-uq {command} {name} --out DIR"
                )
        stored = cls.upgrade(stored, str(stored.get("format_version", CONFIG_FORMAT)))
        where = "Settings" if name is None else f"Config {name}"
        return cls.checked(cls._overridden(stored, given, where), where)


class ExperimentConfig(CommandConfig):
    ood: tuple[Source, ...] = ()
    outliers: Source | None = None
    shift: Shifts = option(
        "also test on corrupted images, as in gaussian-noise:1,3,5, or on a source's",
        (),
        "SHIFT",
        DATA,
        repeats=True,
    )
    steps: Steps | None = option(
        "before the metrics: temperature, 'conformal(level=0.9)'", None, "STEP,...", repeats=True
    )
    show_published: bool = option("add the papers' figures to tables", False)
