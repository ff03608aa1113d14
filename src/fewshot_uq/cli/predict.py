"""`fewshot-uq predict`: from a support folder or a saved classifier, and a query folder, to CSV."""

from pathlib import Path
from typing import Any

import numpy as np

from fewshot_uq.classifier.estimator import FewShotClassifier, load_classifier
from fewshot_uq.classifier.storing import refuse_occupied
from fewshot_uq.cli.flags import as_settings
from fewshot_uq.config.backbone import DEFAULT_BACKBONE, BackboneSpec
from fewshot_uq.config.experiment import source_paths
from fewshot_uq.config.source import Source
from fewshot_uq.data.data_set import refuse_mixed_features
from fewshot_uq.data.examples import open_queries, open_support
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.screening import screen
from fewshot_uq.results.store import as_csv
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import write_text
from fewshot_uq.runtime.outputs import refuse_writing_into

_SOURCES = ("support", "query", "outliers", "base", "calibration")
_WITH_LOAD = ("query", "head", "backbone", "device")


def _check_outputs(out: Path | None, save: Path | None, inputs: list[Path]) -> None:
    if out and out.exists():
        raise InputError(f"{out} exists. Delete it, or choose another --out.")
    if save:
        refuse_occupied(save)
    if out and save and (out.resolve() == save.resolve() or out.resolve().parent == save.resolve()):
        raise InputError(f"{save} is for the classifier alone. Choose an --out outside it.")
    for path in filter(None, [out, save]):
        refuse_writing_into(path, inputs)


def _opened(texts: dict[str, str], root: Path | None, skip_corrupt: bool) -> dict[str, Pool]:
    """With their images as they are stored: the classifier decides on the bit depth."""
    pools = {}
    for key, text in texts.items():
        pool = open_queries(text, root) if key == "query" else open_support(text, root)
        if pool.has_images and (skipped := screen(pool, skip_corrupt).skipped):
            pool = pool.take(np.flatnonzero([x.name not in skipped for x in pool.items]))
        pools[key] = pool
    if len({pool.has_images for pool in pools.values()}) > 1:
        raise InputError("The sources must all be images, or all be features of one width.")
    makers = {f"--{k}": (x.items.shape[1], x.origin) for k, x in pools.items() if not x.has_images}
    refuse_mixed_features([], makers)
    return pools


def _backbone(models: list[Any], image_size: str | None) -> BackboneSpec:
    model, *more = models
    if more:
        raise InputError("predict takes one backbone.")
    spec = model if isinstance(model, dict) else {"model": model}
    return BackboneSpec.checked(spec | {"image_size": image_size}, "Settings")


def _write_answers(classifier: FewShotClassifier, query: Pool, out: Path) -> str:
    frame = classifier.predict_uncertainty(query)
    frame.insert(0, "image", [x.name for x in query.items] if query.has_images else query.positions)
    write_text(out, as_csv(frame, "%.8g"))
    line = f"Wrote {len(frame):,} predictions to {out}."
    if classifier.threshold_ is None:
        return line
    rejected = frame.none_of_these.sum()
    return f"{line} {rejected:,} score below {classifier.threshold_:.6g}: none of these."


def predict_command(
    out: Path | None = None,
    load: Path | None = None,
    data_root: str | None = None,
    skip_corrupt: bool = False,
    **options: Any,
) -> None:
    options = as_settings(None, options)
    if load and (fitting := [key for key in options if key not in _WITH_LOAD]):
        flag = fitting[0].replace("_", "-")
        raise InputError(f"--{flag} is for fitting, and --load gives a fitted classifier. Drop it.")
    if not (load or "support" in options or "classes" in options):
        raise InputError("Give examples with --support, names with --classes, or --load DIR.")
    save = options.pop("save", None)
    if ("query" in options) != (out is not None) or not (out or save):
        raise InputError("Give --query with --out, or --save, or all three.")
    if "backbone" in options or "image_size" in options:
        models = options.get("backbone", [DEFAULT_BACKBONE])
        options["backbone"] = _backbone(models, options.pop("image_size", None))
    root = Path(data_root) if data_root else None
    texts = {key: options.pop(key) for key in _SOURCES if key in options}
    inputs = [path for x in texts.values() for path in source_paths(Source.checked(x, x), root)]
    _check_outputs(out, save, [*inputs, load] if load else inputs)
    pools = _opened(texts, root, skip_corrupt)

    if load:
        classifier = load_classifier(load, **options)
    else:
        labelled = {key: (x, x.class_of_rows) for key, x in pools.items()}
        X, y = labelled.get("support", (None, None))
        classifier = FewShotClassifier(**options).fit(
            X,
            y,
            outliers=pools.get("outliers"),
            base=labelled.get("base"),
            calibration=labelled.get("calibration"),
        )
    if save:
        classifier.save(save)
        print(f"Saved the classifier to {save}.")
    if out:
        print(_write_answers(classifier, pools["query"], out))
