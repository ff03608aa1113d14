"""A fitted classifier as a folder. A folder never says what code to run: the caller does."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, PositiveInt, ValidationError

from fewshot_uq.classifier.encoder import Encoder, Label
from fewshot_uq.classifier.fitting import FittedHead
from fewshot_uq.classifier.rejection import JunkFilter
from fewshot_uq.config.backbone import BackboneSpec, is_code
from fewshot_uq.config.specs import HeadSpec, Protocol, Steps
from fewshot_uq.data.class_text import ClassText, Wording
from fewshot_uq.data.feature_origin import BackboneIdentity
from fewshot_uq.methods.catalogue import METHODS
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import file_digest, replacing
from fewshot_uq.runtime.plugins import is_model_folder
from fewshot_uq.runtime.probes import are_same_outlines
from fewshot_uq.runtime.stored import Stored
from fewshot_uq.steps import build_steps

if TYPE_CHECKING:
    from fewshot_uq.classifier.estimator import FewShotClassifier

_RECORD, _TENSORS = "classifier.json", "tensors.safetensors"
_LEARNED = "learned."
_ARRAYS = ("support", "labels", "outliers", "base_mean")  # of a FittedHead


class Images(BaseModel):
    backbone: BackboneSpec
    image_size: PositiveInt
    resolution: tuple[PositiveInt, PositiveInt] | None
    white: int


class Text(BaseModel):
    wording: Wording
    scale: float


class Parameters(BaseModel):
    """The estimator's, as they were given."""

    threshold: float | Literal["auto"] | None
    none_label: Label | None
    steps: Steps | None


class ClassifierRecord(Stored, ser_json_inf_nan="constants"):
    remedy: ClassVar[str] = "Restore it, or fit and save the classifier again."

    classes: list[Label]
    head: HeadSpec
    protocol: Protocol
    mixes_episodes: bool
    answers: list[float] | None  # an outline, by which a user's own head is known again
    threshold: float | None
    junk_filter: tuple[float, float] | None  # its gamma and offset
    steps: Steps  # fitted
    images: Images | None
    text: Text | None = None
    identity: BackboneIdentity
    feature_names: list[str] | None
    parameters: Parameters
    tensors_sha256: str

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def refuse_occupied(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists. Delete it, or save the classifier to another folder.")


def _head_record(fitted: FittedHead) -> HeadSpec:
    """With all of a built-in head's options, since their defaults may change."""
    spec = fitted.spec
    if spec.head in METHODS:
        return HeadSpec(head=spec.head, options=fitted.head.model_dump(mode="json"))
    plain = {key: x for key, x in spec.options.items() if isinstance(x, Label | list | None)}
    return HeadSpec(head=spec.head, options=plain)


def _tensors(fitted: FittedHead, junk: JunkFilter | None) -> bytes:
    arrays = {name: getattr(fitted, name) for name in _ARRAYS}
    if fitted.text:
        arrays["text"] = fitted.text.embeddings
    if junk:
        arrays |= {"junk.centres": junk.centres, "junk.weights": junk.weights}
    tensors = {name: torch.tensor(x.copy()) for name, x in arrays.items() if x is not None}
    return safetensors.torch.save(tensors | {_LEARNED + k: x for k, x in fitted.learned.items()})


def save(classifier: "FewShotClassifier", folder: Path) -> None:
    refuse_occupied(folder)
    fitted = classifier.fitted_
    encoder = classifier.encoder_
    junk = classifier.junk_filter_
    content = _tensors(fitted, junk)
    answers = fitted.try_answers("cpu")
    is_repeatable = are_same_outlines(answers, fitted.try_answers("cpu"))
    images = None
    if backbone := encoder.backbone:
        images = Images(
            backbone=backbone.spec,
            image_size=backbone.image_size,
            resolution=encoder.resolution,
            white=encoder.white,
        )
    parameters = classifier.get_params(deep=False)
    record = {
        "classes": classifier.classes_.tolist(),
        "head": _head_record(fitted),
        "protocol": fitted.protocol,
        "mixes_episodes": fitted.mixes_episodes,
        "answers": answers if is_repeatable else None,
        "threshold": classifier.threshold_,
        "junk_filter": junk and (junk.gamma, junk.offset),
        "steps": list(map(str, classifier.steps_)),
        "images": images,
        "text": fitted.text and Text(wording=fitted.text.wording, scale=fitted.text.scale),
        "identity": encoder.identity,
        "feature_names": getattr(classifier, "feature_names_in_", None),
        "parameters": parameters | {"none_label": np.array(classifier.none_label).tolist()},
        "tensors_sha256": hashlib.sha256(content).hexdigest(),
    }
    try:
        checked = ClassifierRecord.model_validate(record)
    except ValidationError as error:
        raise InputError("Only labels that are text or numbers can be saved.") from error
    with replacing(folder / _TENSORS) as file:
        file.write(content)
    checked.write(folder / _RECORD)


def _head_spec(stored: HeadSpec, given: Any) -> HeadSpec:
    if given is not None:
        spec = HeadSpec.checked(given, "head").absolute()
        return spec.with_options(stored.options | spec.options)
    if stored.head not in METHODS:
        raise InputError(
            f"This classifier's head, {stored.head}, is your own. Name it again with --head, "
            "since loading runs no code that a folder names."
        )
    if METHODS[stored.head].head.needs_images:  # none is ever saved, and its loss may name code
        raise InputError(f"No classifier has the head {stored.head}. {ClassifierRecord.remedy}")
    return stored


def _encoder(images: Images, identity: BackboneIdentity, given: Any) -> Encoder:
    spec = images.backbone
    if given is not None:
        named = BackboneSpec.checked(given, "backbone").absolute()
        spec = spec.model_copy(update={key: x for key, x in named if x is not None})
    elif spec.model.startswith("<") or (is_code(spec.model) and not is_model_folder(spec.model)):
        raise InputError(
            f"This classifier's backbone, {spec.model}, is your own. Name it again with "
            "--backbone, since loading runs no code that a folder names."
        )
    remedy = "Say where the one that it was fitted with is now, by --backbone and --checkpoint."
    try:
        encoder = Encoder.loaded(spec, images.image_size, images.resolution, images.white)
    except InputError as error:
        raise InputError(f"This classifier's backbone does not load: {error} {remedy}") from error
    if not identity.is_same_backbone(encoder.identity):
        raise InputError(
            f"{spec.model} has other weights, code or preprocessing than this classifier's "
            f"backbone. {remedy}"
        )
    return encoder


def _read(folder: Path) -> tuple[ClassifierRecord, dict[str, torch.Tensor]]:
    record = ClassifierRecord.read(folder / _RECORD)
    if record is None:
        raise InputError(
            f"{folder} has no {_RECORD}. Give a folder that a classifier was saved to."
        )
    path = folder / _TENSORS
    if not path.is_file() or file_digest(path) != record.tensors_sha256:
        raise InputError(f"{path} is missing or changed. {record.remedy}")
    tensors = safetensors.torch.load(path.read_bytes())
    n_way = len(tensors["text"]) if "text" in tensors else int(tensors["labels"].max()) + 1
    has_its_classes = len(record.classes) == n_way and bool(record.text) == ("text" in tensors)
    has_its_filter = bool(record.junk_filter) == ("junk.centres" in tensors)
    has_its_steps = all(step.is_fitted for step in build_steps(record.steps))
    if not (has_its_classes and has_its_filter and has_its_steps):
        raise InputError(f"{folder / _RECORD} is damaged. {record.remedy}")
    return record, tensors


def restore(classifier: "FewShotClassifier", folder: Path, head: Any, backbone: Any) -> None:
    record, tensors = _read(folder)
    arrays = {key: x.numpy() for key, x in tensors.items() if not key.startswith(_LEARNED)}
    text = None
    if record.text:
        text = ClassText(record.text.wording, arrays["text"], record.text.scale)
        classifier.set_params(
            classes=record.classes, prompt=text.wording.prompts, class_names=text.wording.words
        )
    fitted = FittedHead(
        _head_spec(record.head, head),
        record.protocol,
        text=text,
        learned={key.removeprefix(_LEARNED): x for key, x in tensors.items() if key not in arrays},
        mixes_episodes=record.mixes_episodes,
        **{name: arrays[name] for name in _ARRAYS if name in arrays},
    )
    is_checked = head is not None and record.answers is not None
    if is_checked and not are_same_outlines(record.answers or [], fitted.try_answers("cpu")):
        raise InputError(
            f"{fitted.spec.label} does not compute what this classifier's head did. "
            "Name the one that it was fitted with, or fit it again."
        )
    classifier.set_params(head=fitted.spec, protocol=fitted.protocol, **dict(record.parameters))

    width = fitted.support.shape[1]
    if images := record.images:
        classifier.encoder_ = _encoder(images, record.identity, backbone)
        assert classifier.encoder_.backbone is not None
        spec = classifier.encoder_.backbone.spec
        classifier.set_params(backbone=spec, image_size=images.image_size)
    elif backbone is None:
        classifier.encoder_ = Encoder(record.identity, width)
    else:
        raise InputError("This classifier is fitted on features, so it takes no backbone.")

    classifier.fitted_ = fitted
    classifier.classes_ = np.array(record.classes)
    classifier.n_features_in_ = width
    if record.feature_names:
        classifier.feature_names_in_ = np.array(record.feature_names, object)
    classifier.steps_ = build_steps(record.steps)
    classifier.junk_filter_ = record.junk_filter and JunkFilter(
        arrays["junk.centres"], arrays["junk.weights"], *record.junk_filter
    )
    classifier.threshold_ = record.threshold
