"""From the sources that a config names to the data of an experiment."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.config.networks import (
    FACTOR_ANALYSIS,
    TANH_FACTORS,
    UNIFORM_NOISE,
    ImageSource,
    NetworkConfig,
)
from fewshot_uq.config.shift import Corruption
from fewshot_uq.config.source import Source
from fewshot_uq.data.corruptions import corrupted
from fewshot_uq.data.data_set import DataSet, refuse_mixed_features
from fewshot_uq.data.giveaways import refuse_lookalikes
from fewshot_uq.data.groups import groups_digest
from fewshot_uq.networks import leaks
from fewshot_uq.networks import outliers as synthetic
from fewshot_uq.networks.data import Data, Outliers
from fewshot_uq.networks.loading import ImageFormat, Loaded, format_of, load
from fewshot_uq.results import networks as stored
from fewshot_uq.runtime.errors import InputError, MissingSplitError, listed
from fewshot_uq.runtime.progress import log


def _open(source: ImageSource, config: NetworkConfig, part: str) -> DataSet:
    try:
        data = DataSet.open(source, config.data_root, config.skip_corrupt, part=part)
    except MissingSplitError as error:
        if source is config.id and part == "test":
            raise InputError(f"{error.fact} Name the test images with --test.") from error
        if source is config.id:
            raise
        data = DataSet.open(source, config.data_root, config.skip_corrupt, part="all")
    log.info("%s", data)
    return data


def _at_most(data: DataSet, count: int) -> DataSet:
    """The same random rows on every run."""
    return data.take(
        np.sort(np.random.PCG64(0).random_raw(len(data.pool.labels)).argsort()[:count])
    )


def _test_labels(train: Loaded, test: Loaded) -> Tensor:
    """Numbered as the training classes are."""
    if unknown := [name for name in test.pool.classes if name not in train.pool.classes]:
        raise InputError(
            f"The test data have the class(es) {listed(unknown)}, which the training data lack. "
            f"Those have {listed(train.pool.classes)}."
        )
    return torch.tensor(list(map(train.pool.classes.index, test.pool.classes)))[test.pool.labels]


def _synthetic_outliers(
    config: NetworkConfig, has_images: bool
) -> tuple[Outliers | None, stored.DataSet | None]:
    kind = config.outliers and config.outliers.source.casefold().replace("_", "-")
    if kind == UNIFORM_NOISE:
        return synthetic.uniform_noise, stored.DataSet(name="uniform noise", fingerprint=kind)
    if kind == FACTOR_ANALYSIS:
        name = f"samples of a factor model, spread times {config.inflation:g}"
        record = stored.DataSet(name=name, fingerprint=f"{kind} {config.inflation}")
        return partial(synthetic.factor_analysis, inflation=config.inflation), record
    if kind == TANH_FACTORS:
        if not has_images:
            raise InputError(f"{TANH_FACTORS} is for images. For features use {FACTOR_ANALYSIS}.")
        name = "samples of a factor model of random variance, through tanh"
        return synthetic.tanh_factors, stored.DataSet(name=name, fingerprint=kind)
    return None, None


def _stored_outliers(outliers: Loaded, train: Loaded) -> tuple[Outliers, stored.DataSet]:
    record = outliers.record()
    if leaks.has_opposite_background(train, outliers):
        record.name += ", with the opposite background"
    return lambda _: synthetic.drawn_from(outliers.inputs), record


def _shifted(
    shift: Corruption | Source, test: DataSet, config: NetworkConfig, form: ImageFormat | None
) -> Loaded:
    if isinstance(shift, Corruption):
        data = corrupted(test, shift, is_grey=bool(form and form.is_grey))
    else:
        data = _open(ImageSource.model_construct(**dict(shift)), config, "test")
    return load(data, form)


def _train_record(train: Loaded, form: ImageFormat | None) -> stored.DataSet:
    record = train.record()
    record.commonest_share = float(train.pool.class_sizes.max() / record.rows)
    if form:
        record.grey = form.is_grey
    if train.groups is not None:  # they decide which rows validate
        record.fingerprint += f"-{groups_digest(train.groups)}"
    return record


def load_data(config: NetworkConfig, needs_outliers: bool) -> list[Data]:
    """One for each level of noise."""
    assert config.id is not None
    opened = _open(config.id, config, "base")
    tested = [_open(source, config, "test") for source in (config.test or config.id, *config.ood)]
    if len(opened.pool.classes) < 2:
        raise InputError(f"{opened.label} has one class. Give a folder for each class.")
    refuse_lookalikes(opened)
    if config.equal_ood_size:
        tested = [_at_most(data, len(tested[0].pool.labels)) for data in tested]
    form = format_of(opened, config)
    train, test, *ood = (load(data, form) for data in (opened, *tested))
    shifted = [_shifted(shift, tested[0], config, form) for shift in config.shift]
    outliers, outliers_record = _synthetic_outliers(config, form is not None)
    loaded = None
    if config.outliers and not outliers and needs_outliers:
        loaded = load(_open(config.outliers, config, "base"), form)
        outliers, outliers_record = _stored_outliers(loaded, train)
    if form is None:
        test_apart = replace(test, label="the test data")  # its label may be the training data's
        refuse_mixed_features(filter(None, [train, test_apart, *ood, *shifted, loaded]))

    _test_labels(train, test)  # unknown classes are the plainer fault
    test, *shifted = (leaks.untrained_part(data, train) for data in (test, *shifted))
    ood = [leaks.outside_part(outside, train, [test, *shifted]) for outside in ood]
    if loaded:
        leaks.refuse_tested_outliers(loaded, [train, test, *shifted, *ood])
    for other in test, *ood:
        leaks.refuse_opposite_background(train, other, config)

    record = stored.DataSets(
        train=_train_record(train, form),
        test=test.record(),
        ood={outside.label: outside.record() for outside in ood},
        outliers=outliers_record,
        cautions=list(leaks.remarks(train, test, ood)),
    )
    if shifted:
        record.shift = {x.label: x.record() for x in shifted}
    data = Data(
        title=config.id.label,
        train=train.inputs,
        train_labels=torch.from_numpy(train.pool.labels),
        train_groups=train.groups,
        test=test.inputs,
        test_labels=_test_labels(train, test),
        ood={outside.label: outside.inputs for outside in ood},
        outliers=outliers,
        record=record,
        clean_ood=frozenset(source.label for source in config.ood if not source.noisy),
        pixel_range=config.pixel_range,
        shifted={x.label: (x.inputs, _test_labels(train, x)) for x in shifted},
    )
    return [
        replace(data, noise=noise, title=f"{data.title}, noise {noise:g}" if noise else data.title)
        for noise in config.noise
    ]
