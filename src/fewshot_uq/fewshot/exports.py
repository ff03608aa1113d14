"""Writing a run's features or episodes to files of their own."""

from dataclasses import replace
from pathlib import Path

from fewshot_uq.backbones.backbone import load_backbone
from fewshot_uq.backbones.extraction import extract
from fewshot_uq.config.backbone import DEFAULT_BACKBONE, BackboneSpec
from fewshot_uq.config.fewshot import Config
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.readers.arrays import write_features
from fewshot_uq.fewshot.episode_plan import episode_sets
from fewshot_uq.fewshot.features import wished_precision
from fewshot_uq.fewshot.inputs import open_data_set, open_inputs
from fewshot_uq.fewshot.text import backbone_specs, embedded_text, refuse_claim_of_unseen
from fewshot_uq.runtime.devices import choose_device
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.executors import Executor, Workers
from fewshot_uq.runtime.files import write_text
from fewshot_uq.runtime.outputs import refuse_writing_into
from fewshot_uq.sampling.files import rows_text, write_episodes


def export_features(config: Config, path: Path | None) -> Pool:
    """The features of `config.id`, no sharper than `config.ood`, which also go to `path`."""
    spec, *others = backbone_specs(config, needs_text=False) or [
        BackboneSpec(model=DEFAULT_BACKBONE)
    ]
    if others or (path and path.suffix != ".npz"):
        raise InputError("extract takes one backbone, and writes one file that ends in .npz.")
    if path:
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists. Delete it, or choose another --out.")
        refuse_writing_into(path, config.input_paths())
    device = choose_device(config.device)
    data = open_data_set(config.id, config)
    if not data.pool.has_images:
        raise InputError(f"{config.id.source} holds features already.")
    resolution = data.screened.resolution
    for matched in (source for source in config.ood if not source.is_held_out):
        resolution = open_data_set(matched, config).screened.resolution
        if resolution is None:
            raise InputError(f"{matched.source} does not record its resolution. Name its images.")
    precision = wished_precision(config, Workers(Executor(), device))
    backbone = load_backbone(spec, config.image_size, resolution, precision=precision)
    if spec.open_clip:
        refuse_claim_of_unseen(config.saw_test_classes or spec.saw_test_classes, spec.label)
    text = embedded_text(backbone, data, config) if config.prompt or config.class_names else None
    pool = extract(backbone, data.screened, device, resolution if config.match_resolution else None)
    pool.origin.saw_test_classes = config.saw_test_classes or pool.origin.saw_test_classes
    pool = replace(pool, text=text)
    if path:
        write_features(path, pool)
    return pool


def export_episodes(config: Config, folder: Path) -> dict[Path, dict[str, str]]:
    """Write one file a setting, and what the row numbers mean. Returns the fingerprints."""
    refuse_writing_into(folder, config.input_paths())
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder as --out.")
    inputs = open_inputs(config.model_copy(update={"shift": ()}))
    sets = [episodes for episodes in episode_sets(config, inputs) if episodes.setting.n_shot]
    if not sets:
        raise InputError("An episode file holds support sets, so it needs --shots of 1 or more.")
    outside = [] if inputs.test else zip(sets[0].ood_keys, inputs.ood.values(), strict=True)
    lists = {}
    for key, data in [("id", inputs.inside), *outside]:
        if key != "held_out":
            names = [Path(x.name).name if data.pool.has_images else "" for x in data.pool.items]
            lists[folder / f"{key}-rows.csv"] = rows_text(inputs.layouts[data], names)
    for path, text in lists.items():
        if path.exists() and path.read_bytes() != text.encode(errors="backslashreplace"):
            raise InputError(f"{path} exists, and lists other rows. Choose another --out.")
    written = {write_episodes(folder, episodes): episodes.fingerprints() for episodes in sets}
    for path, text in lists.items():
        write_text(path, text)
    return written
