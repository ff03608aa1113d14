"""Two checks on why whole networks differ from the papers. Both read a finished folder.

ratio: OOD AUPR as if there were five OOD images for each test image.
noise: the networks of `mnist-omniglot` that trained without noise, tested with it.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import fewshot_uq
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.networks.job import Job
from fewshot_uq.networks.sources import load_data
from fewshot_uq.networks.testing import measure
from fewshot_uq.report.networks.rows import network_entries
from fewshot_uq.results.networks import SCORES_NAME

OOD_FOR_EACH = 5


def at_the_ratio(folder):
    for row in network_entries([folder]):
        for trained in row.trained.values():
            stored = np.load(trained.folder / SCORES_NAME)
            ends = np.cumsum([len(stored["labels"]), *stored["ood_sizes"]])[:-1]
            for score in ("max_prob", "alpha0"):
                if f"certainty.{score}" not in stored:
                    continue
                inside, *others = np.split(stored[f"certainty.{score}"], ends)
                for ood, outside in zip(stored["ood_names"], others, strict=True):
                    is_inside = np.arange(len(inside) + len(outside)) < len(inside)
                    weights = np.where(is_inside, 1, OOD_FOR_EACH * len(inside) / len(outside))
                    scores = np.concatenate([inside, outside])
                    aupr = average_precision_score(is_inside, scores, sample_weight=weights)
                    yield row.label, f"{ood}, {score}", aupr


def with_noise_in_testing_only(folder):
    config = NetworkConfig.load(folder / "config.yaml", {})
    clean, noisy = load_data(config, needs_outliers=False)
    for spec in config.methods:
        network = fewshot_uq.load_network(folder, spec.label, data=clean.title)
        values, _ = measure(Job(config, noisy, spec, config.seed), network.module)
        for column, value in values.items():
            if f"{column.metric}:{column.score}".rstrip(":") in config.metrics:
                yield spec.label, ", ".join(filter(None, column)), value


def main():
    checks = {"ratio": at_the_ratio, "noise": with_noise_in_testing_only}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    found = pd.DataFrame(checks[arguments.check](arguments.folder), columns=["method", "of", "x"])
    means = found.pivot_table("x", "of", "method", sort=False)
    print((100 * means).to_markdown(floatfmt=".2f"))


if __name__ == "__main__":
    main()
