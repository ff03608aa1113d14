"""From the sources that a config names to the data of an experiment."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.data.data_set import DataSet
from fewshot_uq.errors import InputError, MissingSplitError, listed
from fewshot_uq.networks import outliers as synthetic
from fewshot_uq.networks.config import FACTOR_ANALYSIS, UNIFORM_NOISE, ImageSource, NetworkConfig
from fewshot_uq.networks.data import Data
from fewshot_uq.networks.leaks import count_shared, has_opposite_background, refuse_same_classes
from fewshot_uq.networks.loading import ImageFormat, Loaded, format_of, load
from fewshot_uq.progress import log


def _open(source: ImageSource, config: NetworkConfig, part: str) -> DataSet:
    try:
        data = DataSet.open(source, config.data_root, config.skip_corrupt, part=part)
    except MissingSplitError as error:
        if source is config.id and part == "test":
            raise InputError(f"{error.fact} Name the test images with --test.") from error
        if source is config.id:
            raise
        data = DataSet.open(source, config.data_root, config.skip_corrupt)
    log.info("%s", data)
    return data


def _at_most(data: DataSet, count: int) -> DataSet:
    """The same random rows on every run."""
    digests = data.screened.digests
    rows = np.sort(np.random.PCG64(0).random_raw(len(digests)).argsort()[:count])
    kept = replace(data.screened, pool=data.pool.take(rows), digests=[digests[r] for r in rows])
    return replace(data, screened=kept)


def _check_width(train: Loaded, other: Loaded) -> None:
    if (width := other.inputs.shape[1]) != train.inputs.shape[1]:
        raise InputError(
            f"{other.label} has {width} features, but {train.label} has {train.inputs.shape[1]}."
        )


def _test_labels(train: Loaded, test: Loaded) -> Tensor:
    """Numbered as the training classes are."""
    if unknown := [name for name in test.pool.classes if name not in train.pool.classes]:
        raise InputError(
            f"The test data have the class(es) {listed(unknown)}, which the training data lack. "
            f"Those have {listed(train.pool.classes)}."
        )
    return torch.tensor(list(map(train.pool.classes.index, test.pool.classes)))[test.pool.labels]


def _outliers(
    config: NetworkConfig, form: ImageFormat | None, others: list[Loaded]
) -> tuple[Any, dict[str, Any] | None]:
    source = config.outliers
    if source is None or not any(spec.build().needs_outliers for spec in config.methods):
        return None, None
    if source.source == UNIFORM_NOISE:
        return synthetic.uniform_noise, {"name": "uniform noise", "fingerprint": UNIFORM_NOISE}
    if source.source == FACTOR_ANALYSIS:
        name = f"samples of a factor model, spread times {config.inflation:g}"
        facts = {"name": name, "fingerprint": f"{FACTOR_ANALYSIS} {config.inflation}"}
        return partial(synthetic.factor_analysis, inflation=config.inflation), facts
    loaded = load(_open(source, config, "base"), form)
    _check_width(others[0], loaded)
    for other in others:
        remedy = "OOD training data must be of classes that are not tested: change --outliers."
        refuse_same_classes(other, loaded, remedy, is_strict=True)
    return lambda _: synthetic.drawn_from(loaded.inputs), loaded.facts()


def load_data(config: NetworkConfig) -> list[Data]:
    """One for each level of noise."""
    assert config.id is not None
    opened = _open(config.id, config, "base")
    tested = [_open(source, config, "test") for source in (config.test or config.id, *config.ood)]
    if len(opened.pool.classes) < 2:
        raise InputError(f"{opened.label} has one class. Give a folder for each class.")
    if config.equal_ood_size:
        tested = [_at_most(data, len(tested[0].pool.labels)) for data in tested]
    form = format_of(opened, config)
    train, test, *ood = (load(data, form) for data in (opened, *tested))
    for other in (test, *ood):
        _check_width(train, other)
    test_labels, shared = _test_labels(train, test), count_shared(train, test)
    for outside in ood:
        for inside in (train, test):
            refuse_same_classes(inside, outside, "Choose other classes (SOURCE@a,b,c).", False)
    outliers, outlier_facts = _outliers(config, form, [train, test, *ood])
    sizes = train.pool.class_sizes
    data = Data(
        config.id.label,
        train.pool.classes,
        train.inputs,
        torch.from_numpy(train.pool.labels),
        test.inputs,
        test_labels,
        {outside.label: outside.inputs for outside in ood},
        outliers,
        {
            "train": train.facts() | {"commonest_share": float(sizes.max() / sizes.sum())},
            "test": test.facts() | {"also_in_train": shared},
            "ood": {
                o.label: o.facts() | {"opposite_background": has_opposite_background(train, o)}
                for o in ood
            },
            "outliers": outlier_facts,
        },
        clean_ood=frozenset(source.label for source in config.ood if not source.noisy),
        pixel_range=config.pixel_range,
    )
    return [
        replace(data, noise=noise, title=data.title + f", noise {noise:g}" * any(config.noise))
        for noise in config.noise
    ]
