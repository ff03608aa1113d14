"""Pretraining into a folder, or finishing what it holds."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch
from filelock import Timeout

from fewshot_uq.backbones.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from fewshot_uq.backbones.pretrained import (
    BackboneRecord,
    Environment,
    Recipe,
    TrainedEpoch,
    save_backbone,
)
from fewshot_uq.config.files import config_text
from fewshot_uq.config.pretraining import CLASSIFYING, MAML, PretrainConfig
from fewshot_uq.data.data_set import DataSet
from fewshot_uq.data.groups import groups_digest
from fewshot_uq.data.opening import located
from fewshot_uq.methods.registry import code_digest
from fewshot_uq.pretraining.data import decoded, open_data
from fewshot_uq.pretraining.objectives import inner_head
from fewshot_uq.pretraining.training import BackboneTrainer, limits_of
from fewshot_uq.results.store import (
    CHECKPOINT_NAME,
    CONFIG_NAME,
    PRETRAINING,
    check_usable,
    locked,
    refuse_other_training,
)
from fewshot_uq.runtime.devices import environment
from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.files import write_text
from fewshot_uq.runtime.outputs import refuse_writing_into
from fewshot_uq.runtime.progress import log
from fewshot_uq.training.checkpoint import Checkpoint, read_checkpoint
from fewshot_uq.training.history import Epoch, best_epoch
from fewshot_uq.training.processes import Processes, joined_processes

PRETRAINING_REVISION = 1  # raise it when a correction changes the course of training
_LARGEST_DEFAULT_SIZE = 84
_NOT_OF_THE_RECIPE = {
    "format_version",
    "id",
    "val",
    "data_root",
    "skip_corrupt",
    "device",
    "precision",
    "patience",
}


def describe(config: PretrainConfig, base: DataSet, val: DataSet) -> BackboneRecord:
    side = config.image_size or min(*base.screened.resolution or (), _LARGEST_DEFAULT_SIZE)
    left_out = _NOT_OF_THE_RECIPE.union(config.unused_keys)
    left_out |= {"decay"} if config.decay_at is None else {"epochs"}  # a cosine spans the epochs
    settings = config.model_dump(mode="json", exclude=left_out)
    recipe = Recipe(
        **settings | {"image_size": side, "learning_rate": config.rate},
        revision=PRETRAINING_REVISION,
        data=base.screened.fingerprint,
        validation_data=val.screened.fingerprint,
    )
    if config.objective == MAML and (loss := inner_head(config).evidential):
        recipe.inner_code = code_digest(loss)
    if config.objective != CLASSIFYING and base.groups is not None:
        recipe.groups = groups_digest(base.groups)
    return BackboneRecord(
        network=config.network,
        widths=config.widths,
        image_size=side,
        crop=None if config.crop == "none" else config.crop,
        interpolation="bicubic",
        mean=IMAGENET_MEAN,
        std=IMAGENET_STD,
        recipe=recipe,
        classes=list(base.pool.classes),
        validation_classes=list(val.pool.classes),
    )


def _try_sizes(record: BackboneRecord, train_size: int) -> None:
    with torch.random.fork_rng([]), torch.no_grad():
        body, _ = record.architecture(train_size).body()
        try:
            body(torch.zeros(1, 3, record.image_size, record.image_size))
        except Exception as error:
            raise InputError(
                f"{record.network} cannot train at {train_size} px and test at "
                f"{record.image_size} px ({first_line(error)}). Drop --train-size."
            ) from error


def _refuse_around_images(out: Path, *sets: DataSet) -> None:
    """Its figures would be read as a class or a split, and deleting it would delete the data."""
    if (out / PRETRAINING.record).is_file():
        return
    folders = {Path(image.name).parent for data in sets for image in data.pool.items}
    for folder in filter(Path.is_absolute, folders):
        if folder.resolve().is_relative_to(out.resolve()):
            raise InputError(f"{out} holds data that are trained on. Choose another --out.")


def _claim(
    out: Path, config: PretrainConfig, record: BackboneRecord, held: ExitStack
) -> Checkpoint | None:
    """Take the folder for this process, and return what it may go on from."""
    try:
        held.enter_context(locked(out, waits=False))
    except Timeout:
        raise InputError(f"Another process is training in {out}.") from None
    stored = BackboneRecord.read(out / PRETRAINING.record)
    earlier = read_checkpoint(out / CHECKPOINT_NAME)
    if earlier:
        recipe = record.recipe.as_json()
        refuse_other_training(earlier, recipe, limits_of(config), config.network, out)
    elif stored and stored.best_epoch:
        raise InputError(f"{out} holds a backbone but not its checkpoint. Choose another --out.")
    if not (stored and stored.best_epoch):  # else it stays usable until it is replaced
        record.write(out / PRETRAINING.record)
    write_text(out / CONFIG_NAME, config_text(config))
    return earlier


def _train(
    config: PretrainConfig,
    out: Path,
    processes: Processes,
    device: torch.device,
    on_epoch: Callable[[list[Epoch]], object],
) -> None:
    base, val = open_data(config)
    _refuse_around_images(out, base, val)
    record = describe(config, base, val)
    _try_sizes(record, config.train_size or record.image_size)
    images = decoded(base, record), decoded(val, record)
    trainer = BackboneTrainer(config, record, images, processes, device, on_epoch)
    with ExitStack() as held:
        earlier = processes.by_the_first(lambda: _claim(out, config, record, held))
        history = trainer.train(out / CHECKPOINT_NAME, earlier)
        record.history = [TrainedEpoch(**epoch._asdict()) for epoch in history]
        record.best_epoch = best_epoch(history, "accuracy")
        record.environment = Environment.model_validate(environment(device))
        seen = [x for data in (base, val) for x in data.screened.digests + data.screened.identities]
        processes.by_the_first(lambda: save_backbone(out, record, trainer.network.body, seen))
        if processes.is_first:
            on_epoch(history)


def run_pretraining(
    config: PretrainConfig, out: Path, on_epoch: Callable[[list[Epoch]], object]
) -> None:
    refuse_writing_into(out, config.input_paths())
    check_usable(out, PRETRAINING)
    with joined_processes(config.device) as (processes, device):
        _train(located(config), out, processes, device, on_epoch)
        log.info("To use it: fewshot-uq run --backbone %s ...", out)
