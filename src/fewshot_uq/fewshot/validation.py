"""From a benchmark's config to its twin on validation classes, with no test class in it."""

from typing import Any

from fewshot_uq.config.fewshot import Config
from fewshot_uq.data.data_set import refuse_overlap
from fewshot_uq.data.splits import known_test_classes, named_split
from fewshot_uq.fewshot.inputs import Inputs, open_data_set, open_inputs
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.steps import build_steps

TUNING_EPISODES = 500


def validation_config(config: Config, named: dict[str, Any], needs_outliers: bool) -> Config:
    """`named` may hold `id`, `ood` and `episodes`. Other data are the config's, at `@val`."""
    derived = {
        "id": config.id.at_split("val"),
        "ood": [source.at_split("val") for source in config.ood],
        "outliers": config.outliers or (config.id.at_split("base") if needs_outliers else None),
        "base": config.base or config.id.at_split("base"),
        "episodes": TUNING_EPISODES,
        "episodes_from": None,
        "shift": (),
        # Those that are fitted would be measured on the classes that they were fitted on.
        "steps": [spec for spec in config.steps or () if build_steps([spec])[0].is_fitted],
    }
    if config.test:
        if not config.val:
            raise InputError(
                "With --test, options are tuned on validation images. Name them: --val."
            )
        derived |= {"id": config.id, "test": config.val, "val": None, "episodes": config.episodes}
    return Config.checked(dict(config) | derived | named, "Validation settings")


def tested_sources(config: Config, validation: Inputs, named: dict[str, Any]) -> dict[str, Any]:
    """The `id` and `ood` to test on, after making sure that tuning sees none of their classes.

    A key is absent if its source holds validation classes only.
    """
    others = validation.distinct
    if config.test:  # the classes are the same, so it is the images that must differ
        others = [data for data in others if data not in (validation.inside, validation.test)]
        open_inputs(config.model_copy(update={"ood": (), "shift": ()}))
    for data in others:
        if seen := known_test_classes(data.pool.classes):
            raise InputError(f"{data.label} holds test classes: {listed(seen, 3)}. Tune on others.")
    tested: dict[str, Any] = {"id": config.id} if config.test else {}
    by_key = {"ood": config.ood} if config.test else {"id": (config.id,), "ood": config.ood}
    for key, sources in by_key.items():
        kept = []
        for given in sources:
            source = given.at_split(None) if named_split(given.classes) == "val" else given
            if not source.is_held_out:
                test = open_data_set(source, config)
                is_validation = any(
                    test.screened.identities == d.screened.identities for d in validation.distinct
                )
                if is_validation and key not in named:
                    continue
                for data in validation.distinct:
                    refuse_overlap(test, data, "Tuning must not see test classes.")
                    if data.shares_many_with(test):
                        raise InputError(
                            f"{data.is_also_in(test).sum():,} image(s) of {data.label} are also "
                            f"in {test.label}. Tuning must not see test images: remove them."
                        )
            kept.append(source)
        if kept:
            tested[key] = kept[0] if key == "id" else tuple(kept)
    return tested
