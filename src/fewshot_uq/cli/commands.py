"""What each command that computes does with its arguments."""

from pathlib import Path
from typing import Any

import fewshot_uq
from fewshot_uq.api.tuning import trials_folder
from fewshot_uq.cli.flags import as_settings
from fewshot_uq.config.fewshot import Config
from fewshot_uq.fewshot.exports import export_episodes
from fewshot_uq.runtime.devices import keep_freed_memory


def run_command(config: str | None, out: Path, **flags: Any) -> None:
    results = fewshot_uq.run(config, out=out, **as_settings(config, flags))
    if "shard" in flags:
        print(f"Shard {flags['shard']} is in {out}. To join the shards: fewshot-uq report DIR...")
    else:
        print(f"\n{results.table()}\nResults are in {out}.")


def network_command(config: str | None, out: Path, **flags: Any) -> None:
    keep_freed_memory()
    results = fewshot_uq.run_network(config, out=out, **as_settings(config, flags))
    print(f"\n{results.table()}\nResults and figures are in {out}.")


def pretrain_command(config: str | None, out: Path, **flags: Any) -> None:
    keep_freed_memory()
    fewshot_uq.pretrain(config, out=out, **flags)


def tune_command(config: str | None, out: Path, **flags: Any) -> None:
    print(f"\n{fewshot_uq.tune(config, out=out, **as_settings(config, flags))}")
    print(f"Every trial is in {trials_folder(out)}. To test: fewshot-uq run {out} --out DIR")


def extract_command(source: str, out: Path, **flags: Any) -> None:
    features, _ = fewshot_uq.extract(source, out=out, **as_settings(None, flags))
    print(f"Wrote {len(features):,} x {features.shape[1]} features to {out}.")


def episodes_command(config: str | None, out: Path, **flags: Any) -> None:
    for path, fingerprints in export_episodes(Config.load(config, flags), out).items():
        print(path, *(f"{key}={value}" for key, value in fingerprints.items()))
