"""The figures that the two papers give for whole networks, in percent."""

from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.report.networks.rows import NetworkEntry

PRIOR_NETWORKS = "Malinin and Gales (NeurIPS 2018)"
IEDL = "Deng et al. (ICML 2023, Table 3; mean of 5 runs)"

# OOD AUROC of MNIST against Omniglot, by (method, noise).
_ENTROPIES = ("entropy", "mutual_information", "differential_entropy")
_OMNIGLOT: dict[tuple[str, float], tuple[float, ...]] = {
    ("softmax", 0): (98.8,),
    ("softmax", 3): (58.4,),
    ("dropout", 0): (98.8, 99.3),
    ("dropout", 3): (58.4, 79.1),
    ("kl-pn", 0): (100.0, 99.5, 100.0),
    ("kl-pn", 3): (51.8, 22.3, 99.8),
}

# OOD AUPR by max_prob and alpha0, for each of these pairs.
_PAIRS = [("mnist", "kmnist"), ("mnist", "fashionmnist")]
_PAIRS += [("cifar10", "svhn"), ("cifar10", "cifar100")]
_TABLE_3 = {
    "dropout": ((94.00,), (96.56,), (51.39,), (45.57,)),
    "kl-pn": ((92.97, 93.39), (98.44, 98.16), (43.96, 43.23), (61.41, 61.53)),
    "rkl-pn": ((60.76, 53.76), (78.45, 72.18), (53.61, 49.37), (55.42, 54.74)),
    "postnet": ((95.75, 94.59), (97.78, 97.24), (80.21, 77.71), (81.96, 82.06)),
    "edl": ((97.02, 96.31), (98.10, 98.08), (78.87, 79.12), (84.30, 84.18)),
    "iedl": ((98.34, 98.33), (98.89, 98.86), (83.26, 82.96), (85.35, 84.84)),
}

# Measured with Posterior Network's published weights: see results/networks/README.md.
RATIO_CAVEAT = (
    "The published figures of Posterior Network on MNIST fit five OOD images to each test image, "
    "which lowers AUPR, and those of dropout and the Prior Networks may share that."
)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold().removeprefix("torchvision:")))


def published_figure(entry: NetworkEntry, column: Column) -> tuple[str, str] | None:
    """A paper's figure as it prints it, and the paper, if it has one for data of these names."""
    method, noise = entry.plan.training.method, entry.plan.training.noise
    is_their_scale = not noise or entry.plan.training.pixel_range == [-1, 1]
    pair = _letters(entry.data.train.name), _letters(column.ood)
    if column.metric == "ood_auroc" and pair == ("mnist", "omniglot") and is_their_scale:
        figures = dict(zip(_ENTROPIES, _OMNIGLOT.get((method, noise), ()), strict=False))
        return (f"{figures[column.score]:.1f}", PRIOR_NETWORKS) if column.score in figures else None
    if column.metric == "ood_aupr" and pair in _PAIRS and method in _TABLE_3 and not noise:
        values = _TABLE_3[method][_PAIRS.index(pair)]
        figures = dict(zip(("max_prob", "alpha0"), values, strict=False))
        return (f"{figures[column.score]:.2f}", IEDL) if column.score in figures else None
    return None
