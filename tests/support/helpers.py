"""Small data sets and models for the tests."""

import io
import subprocess
import sys

import numpy as np
import torch
from PIL import Image
from torch import nn

import fewshot_uq
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.config.specs import MethodSpec
from fewshot_uq.methods.catalogue import METHODS
from fewshot_uq.methods.registry import build_in_network
from fewshot_uq.networks.runner import run_experiment
from fewshot_uq.sampling.sampler import Layout

NETWORK_METHODS = [name for name, method in METHODS.items() if method.network]
BRIEFLY = {"metaqda": "metaqda(episodes=6)", "meta-density": "meta-density(steps=10)"}
# Those that work on features alone, with little time to learn.
FEATURE_HEADS = [
    BRIEFLY.get(name, name)
    for name, method in METHODS.items()
    if not any(method.head().needs._replace(outliers=False, base=False, calibration=False))
]


def blobs(seed=0, classes=8, size=30, width=24, spread=0.8):
    """Non-negative features in clusters that overlap a little, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), size)
    rows = rng.normal(size=(classes, width))[labels] + spread * rng.normal(
        size=(len(labels), width)
    )
    return np.maximum(rows, 0).astype(np.float32), labels


def pictures(classes, size=5, pixels=12, seed=0):
    """For each class, images (size, pixels, pixels, 3): noise around a colour of its own."""
    rng = np.random.default_rng(seed)
    shape = (size, pixels, pixels, 3)
    return {
        name: (rng.integers(0, 156, 3) + rng.integers(0, 100, shape)).astype(np.uint8)
        for name in classes
    }


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def write_folders(root, by_class):
    for name, images in by_class.items():
        (root / name).mkdir(parents=True)
        for index, image in enumerate(images):
            (root / name / f"{index}.png").write_bytes(encoded(image))
    return root


def tiny_network():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.5))


def flags(settings):
    arguments = []
    for key, value in settings.items():
        for item in value if isinstance(value, list) else [value]:
            arguments += [f"--{key.replace('_', '-')}", *([] if item is True else [str(item)])]
    return arguments


def start(*arguments, **settings):
    """The command line in a process of its own."""
    command = [sys.executable, "-m", "fewshot_uq", *map(str, arguments), *flags(settings)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def snapshot(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def network_arrays(folder):
    """Settings of a small whole-network experiment on features files."""
    rows, labels = blobs(classes=4, size=100, spread=1.5)
    far, groups = blobs(1, classes=2, size=100, spread=1.5)
    files = {
        "train": (rows[::2], labels[::2]),
        "test": (rows[1::2], labels[1::2]),
        "ood": (-far[::2], groups[::2]),
        "outliers": (-far[1::2], groups[1::2]),
    }
    for name, (features, labels) in files.items():
        np.savez(folder / f"{name}.npz", features=features, labels=labels)
    paths = {
        key: folder / f"{name}.npz" for key, name in [("id", "train"), ("test",) * 2, ("ood",) * 2]
    }
    return paths | {"network": "mlp", "methods": "edl", "epochs": 3, "learning_rate": 0.01}


def train_networks(out, settings, **changes):
    """`run_network` without its figures, which take most of its time."""
    run_experiment(NetworkConfig.load(None, settings | changes), out)
    return fewshot_uq.load_network_results(out)


def supports(episodes, n_way, n_shot, width, scale=1.0):
    """Support sets (E, N K, width) in float64, and their labels."""
    sets = [blobs(seed, n_way, n_shot, width)[0] for seed in range(episodes)]
    return scale * torch.tensor(np.stack(sets)).double(), torch.arange(n_way).repeat_interleave(
        n_shot
    )


def torch_optim_fit(features, labels, objective, schedule):
    """The oracle: torch.optim.LBFGS on real weights. Returns them with the bias last."""
    fitted = []
    for group in torch.nn.functional.pad(features, (0, 1), value=1).split(schedule.group_size):
        weight = group.new_zeros(len(group), group.shape[2], labels.max() + 1).requires_grad_()
        optimizer = torch.optim.LBFGS(
            [weight],
            max_iter=schedule.max_iterations,
            max_eval=schedule.max_evaluations,
            history_size=schedule.history,
            tolerance_grad=schedule.gradient_tolerance,
            line_search_fn="strong_wolfe",
        )
        for kl_weight in schedule.kl_weights:

            def closure(group=group, weight=weight, kl_weight=kl_weight):
                weight.grad = None
                loss = objective.per_row(group @ weight, labels, kl_weight).mean()
                loss.backward()
                return loss.detach()

            optimizer.step(closure)
        fitted.append(weight.detach())
    return torch.cat(fitted)


def layout(sizes, shuffle_seed=None):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    if shuffle_seed is not None:
        np.random.default_rng(shuffle_seed).shuffle(labels)
    return Layout("set", labels, tuple(map(str, range(len(sizes)))))


def in_network(spec):
    return build_in_network(MethodSpec.model_validate(spec))
