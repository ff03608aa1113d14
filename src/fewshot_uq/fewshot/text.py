"""Where a run's text embeddings come from: a features file, or the backbone."""

from collections.abc import Sequence

from fewshot_uq.backbones.backbone import Backbone
from fewshot_uq.backbones.class_words import given_words, wording_of
from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.config.fewshot import Config
from fewshot_uq.data.class_text import ClassText
from fewshot_uq.data.data_set import DataSet
from fewshot_uq.fewshot.inputs import Inputs
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.progress import log


def _stored(named: DataSet, inputs: Inputs, config: Config) -> ClassText | None:
    classes = named.pool.classes
    given = given_words(classes, config.class_names, named is inputs.inside)
    for text in filter(None, (data.pool.text for data in inputs.distinct)):
        words = text.wording.words
        has_the_words = set(classes) <= words.keys() and given.items() <= words.items()
        if has_the_words and config.prompt in (None, text.wording.prompts):
            return text.of(classes)
    return None


def stored_text(inputs: Inputs, config: Config) -> list[ClassText] | None:
    """For each of `inputs.named`, if features files have it all in the wording asked for."""
    found = list(filter(None, (_stored(x, inputs, config) for x in inputs.named)))
    is_whole = len(found) == len(inputs.named)
    return found if is_whole and len({x.wording.prompts for x in found}) <= 1 else None


def embedded_text(
    backbone: Backbone, data: DataSet, config: Config, is_tested: bool = True
) -> ClassText:
    assert backbone.text_tower is not None
    wording = wording_of(data.pool.classes, config.prompt, config.class_names, is_tested)
    log.info("%s: the classes' words are %s.", data.label, listed(wording.words.values(), 4))
    return backbone.text_tower.embed(wording)


def backbone_specs(config: Config, needs_text: bool) -> Sequence[BackboneSpec] | None:
    """With their text towers, if the run has any use for text."""
    if not (needs_text or config.prompt or config.class_names):
        return config.backbone
    if not config.backbone:
        raise InputError(
            "Class names need a vision-language model, or features that were extracted with these "
            "--prompt and --class-names. Name one: --backbone vit_base_patch32_clip_224.openai."
        )
    return [spec.with_text() for spec in config.backbone]


def refuse_claim_of_unseen(saw_test_classes: str | None, label: str) -> None:
    if saw_test_classes == "no":
        raise InputError(
            f"{label} knows classes by their names, from web data that nobody has listed, so "
            "saw_test_classes cannot be no. Leave it unknown, or state yes."
        )
