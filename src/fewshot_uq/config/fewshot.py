"""Everything that describes a few-shot run."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from fewshot_uq.config.backbone import BACKBONE, DEFAULT_BACKBONE, BackboneSpec, ImageSize, Leakage
from fewshot_uq.config.experiment import DATA, ExperimentConfig
from fewshot_uq.config.options import LIST, as_list, option
from fewshot_uq.config.source import SOURCES, Source
from fewshot_uq.config.specs import HeadSpec, Protocol
from fewshot_uq.config.text import DEFAULT_PROMPTS, ClassNames, Prompts

DEFAULT_WAYS, DEFAULT_SHOTS, DEFAULT_EPISODES = (5, 10), (1, 5, 20), 10_000
FIXED_TEST_SHOTS, FIXED_TEST_EPISODES = (1, 2, 4, 8, 16), 3  # as CoOp has them
CALIBRATION_EPISODES = 1000
EPISODES, FITTING = "episodes", "fitting"

_SEVERAL = LIST, Field(min_length=1)
_BACKBONES = (
    f"a model's name, a folder from pretrain, or file.py:name (default: {DEFAULT_BACKBONE})"
)
_HEAD_FORMS = "names, 'iedl(lambda1=0.05)', a sweep 'iedl(lambda1=0.01|0.1)' or file.py:name"
_HEADS = HeadSpec(head="edl"), HeadSpec(head="iedl")
_DRAWN_QUERIES = ("queries", "query_balance", "ood_share", "calibration_episodes")
_Ways = Annotated[int, Field(ge=2)] | Literal["all"]


def _unless_none(sources: tuple[Source, ...]) -> tuple[Source, ...]:
    """`--ood none` drops a config's sets."""
    is_none = [source.source.casefold() for source in sources] == ["none"]
    return () if is_none and not Path(sources[0].source).exists() else sources


class Config(ExperimentConfig):
    """None means that the run decides."""

    command: ClassVar[str] = "run"

    id: Source = option("the in-distribution data", ..., "SOURCE", DATA)
    test: Source | None = option(
        "a fixed test set of the same classes, all of which are the queries", None, "SOURCE", DATA
    )
    val: Source | None = option(
        "with --test: images of the same classes, for steps and weights", None, "SOURCE", DATA
    )
    ood: Annotated[tuple[Source, ...], *SOURCES, AfterValidator(_unless_none)] = option(
        "OOD data, held-out or none; repeat for several", (), "SOURCE", DATA, repeats=True
    )
    outliers: Source | None = option(
        "OOD training data for Prior Networks (default: --id at @val)", None, "SOURCE", DATA
    )
    base: Source | None = option(
        "for base-center and heads that learn (default: --id at @base)", None, "SOURCE", DATA
    )
    calibration: Source | None = option(
        "for steps and heads that learn (default: --id at @val)", None, "SOURCE", DATA
    )
    equal_class_sizes: bool = option("cut every class to the smallest's size", False, group=DATA)

    backbone: Annotated[tuple[BackboneSpec, ...], *_SEVERAL] | None = option(
        _BACKBONES, None, "NAME,...", BACKBONE, repeats=True
    )
    image_size: ImageSize | None = option("its input size (default: its own)", None, "PX", BACKBONE)
    match_resolution: bool = option(
        "bring images down to the in-distribution resolution", True, group=BACKBONE
    )
    saw_test_classes: Leakage | None = option(
        "state whether its pretraining saw the test classes", group=BACKBONE
    )
    prompt: Prompts | None = option(
        f"or a file of them; several are averaged (default: {DEFAULT_PROMPTS[0]})",
        None,
        "TEXT",
        BACKBONE,
        repeats=True,
    )
    class_names: ClassNames | None = option(
        "the classes' words for prompts", None, "FILE", BACKBONE
    )

    ways: Annotated[tuple[_Ways, ...], *_SEVERAL] | None = option(
        "classes an episode, or all (default: 5,10; with --test, all)", None, "N,...", EPISODES
    )
    shots: Annotated[tuple[NonNegativeInt, ...], *_SEVERAL] | None = option(
        "support images a class (default: 1,5,20; with --test, 1,2,4,8,16)", None, "K,...", EPISODES
    )
    queries: PositiveInt | None = option(
        "query images a class (default: the larger of 15 and K)", None, "Q", EPISODES
    )
    query_balance: Annotated[float, Field(ge=0.1, le=1e6)] | None = option(
        "draw the queries' class shares from this Dirichlet; papers use 2", None, "A", EPISODES
    )
    ood_share: Annotated[float, Field(gt=0, lt=1)] | None = option(
        "of the queries and one OOD set's images (default: 0.5)", None, "SHARE", EPISODES
    )
    episodes: Annotated[int, Field(ge=1, le=9_999_999)] | None = option(
        f"for each setting (default: {DEFAULT_EPISODES}; with --test, {FIXED_TEST_EPISODES})",
        None,
        "COUNT",
        EPISODES,
    )
    sampler: Literal["standard", "learn2learn"] = option("draws them", "standard", group=EPISODES)
    episodes_from: Path | None = option("replay episode files", None, "DIR", EPISODES)

    heads: Annotated[tuple[HeadSpec, ...], *_SEVERAL] = option(
        _HEAD_FORMS, _HEADS, "HEAD,...", FITTING, repeats=True
    )
    calibration_episodes: Annotated[int, Field(ge=1, le=100_000)] | None = option(
        f"that steps are fitted on (default: {CALIBRATION_EPISODES})", None, "COUNT", FITTING
    )
    protocol: Protocol = option(
        "when a fit stops: once solved, or early as published", "converged", group=FITTING
    )
    solver: Literal["auto", "torch"] = option("auto is the quickest engine", "auto", group=FITTING)
    precision: Literal["float32", "float64"] = option("of the features", "float32", group=FITTING)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        self._refuse_repeats("ways", "shots", "heads", "backbone", "ood", "shift")
        others = (
            self.id,
            self.test,
            self.val,
            self.outliers,
            self.base,
            self.calibration,
            *self.shift,
        )
        is_misplaced = any(isinstance(x, Source) and x.is_held_out for x in others)
        if is_misplaced or sum(source.is_held_out for source in self.ood) > 1:
            raise ValueError("held-out can only be an OOD source, and only once.")
        if any(source.is_held_out and source.classes for source in self.ood):
            raise ValueError("held-out takes no classes: they are those outside each episode.")
        if self.episodes_from and self.sampler != "standard":
            raise ValueError("episodes come from episodes_from or from a sampler, not from both.")
        if self.episodes_from and (self.query_balance or self.ood_share):
            raise ValueError("episode files are replayed as they are, with their own shares.")
        return self

    @model_validator(mode="after")
    def _suits_its_queries(self) -> Self:
        takes_all = self.test or "all" in (self.ways or ())
        if takes_all and any(source.is_held_out for source in self.ood):
            raise ValueError(
                "with all ways no class is left to be held-out. List the classes of --id "
                "(SOURCE@a,b,c), and the others as --ood."
            )
        if self.val and not self.test:
            raise ValueError("val goes with test. Validation classes are named with calibration.")
        drawn = [key for key in _DRAWN_QUERIES if getattr(self, key)]
        if self.test and (drawn or self.sampler != "standard"):
            key = drawn[0] if drawn else "sampler"
            raise ValueError(f"a fixed test set is used whole, so no query is drawn. Drop {key}.")
        return self

    @classmethod
    def upgrade(cls, stored: dict[str, Any], version: str) -> dict[str, Any]:
        if version != "1":
            return stored
        heads = [HeadSpec.checked(x, "heads") for x in as_list(stored.get("heads", _HEADS))]
        for n, spec in enumerate(heads):
            if spec.head in ("protonet", "oslo") and "scale" not in spec.options:
                name = spec.name if spec.swept() else spec.label
                heads[n] = spec.with_options({"scale": 1.0}).model_copy(update={"name": name})
        return {"protocol": "paper"} | stored | {"heads": heads}

    @classmethod
    def _overridden(
        cls, stored: dict[str, Any], given: dict[str, Any], where: str
    ) -> dict[str, Any]:
        """A size or a leakage that is given replaces those in each backbone's entry too."""
        for spec in as_list(stored.get("backbone")):
            if isinstance(spec, dict):
                for key in given.keys() & {"image_size", "saw_test_classes"}:
                    spec.pop(key, None)
        return stored | given
