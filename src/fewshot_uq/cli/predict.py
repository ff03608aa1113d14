"""`fewshot-uq predict`: a support folder and a query folder, to CSV."""

from pathlib import Path
from typing import Any

from fewshot_uq.classifier import FewShotClassifier
from fewshot_uq.config.backbone import DEFAULT_BACKBONE, BackboneSpec
from fewshot_uq.config.experiment import source_paths
from fewshot_uq.config.source import Source
from fewshot_uq.data.examples import open_queries, open_support, rows_of
from fewshot_uq.data.screening import screen
from fewshot_uq.results.store import as_csv
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import write_text
from fewshot_uq.runtime.outputs import refuse_writing_into
from fewshot_uq.runtime.probes import is_same_backbone


def write_predictions(
    support: str,
    query: str,
    out: Path,
    outliers: str | None = None,
    base: str | None = None,
    calibration: str | None = None,
    data_root: str | None = None,
    skip_corrupt: bool = False,
    backbone: list[Any] | None = None,
    image_size: str | None = None,
    **options: Any,
) -> str:
    """Returns a line about what was written."""
    if out.exists():
        raise InputError(f"{out} exists. Delete it, or choose another --out.")
    model, *more = backbone or [DEFAULT_BACKBONE]
    if more:
        raise InputError("predict takes one backbone.")
    size = {"image_size": image_size}
    spec = BackboneSpec.checked(
        (model if isinstance(model, dict) else {"model": model}) | size, "Settings"
    )
    root = Path(data_root) if data_root else None
    given = {"outliers": outliers, "base": base, "calibration": calibration}
    others = {key: text for key, text in given.items() if text}
    for text in (support, query, *others.values()):
        refuse_writing_into(out, source_paths(Source.checked(text, text), root))
    pools = [open_support(support, root), open_queries(query, root)]
    pools += [open_support(text, root) for text in others.values()]
    known, new, *rest = pools = [screen(pool, skip_corrupt).pool for pool in pools]
    if len({pool.items.shape[1:] for pool in pools}) > 1:
        raise InputError("The sources must all be images, or all be features of one width.")

    made = [pool.facts for pool in pools if "fingerprint" in pool.facts]
    if not all(is_same_backbone(made[0], facts) for facts in made):
        raise InputError("The features come from different weights or sizes. Use one backbone.")

    classifier = FewShotClassifier(backbone=dict(spec), **options)
    extras = {
        key: rows_of(pool) if key == "outliers" else (rows_of(pool), pool.class_of_rows)
        for key, pool in zip(others, rest, strict=True)
    }
    classifier.fit(rows_of(known), known.class_of_rows, **extras)
    frame = classifier.predict_uncertainty(rows_of(new))
    frame.insert(0, "image", [x.name for x in new.items] if new.has_images else new.positions)
    write_text(out, as_csv(frame, "%.8g"))
    line = f"Wrote {len(frame):,} predictions to {out}."
    if classifier.threshold_ is None:
        return line
    rejected = frame.none_of_these.sum()
    return f"{line} {rejected:,} score below {classifier.threshold_:.6g}: none of these."
