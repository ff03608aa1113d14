"""Every metric's name, direction and positive class."""

from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    higher_is_better: bool
    positive: str = ""  # the positive class of a ranking


METRICS = {
    "accuracy": Metric("Acc.", True),
    "ece": Metric("ECE", False),
    "brier": Metric("Brier", False),
    "nll": Metric("NLL", False),
    "conf_aupr": Metric("Conf. AUPR", True, "correct"),
    "conf_auroc": Metric("Conf. AUROC", True, "correct"),
    "aurc": Metric("AURC", False, "correct"),
    "ood_aupr": Metric("OOD AUPR", True, "in-distribution"),
    "ood_aupr_out": Metric("OOD AUPR-out", True, "OOD"),
    "ood_auroc": Metric("OOD AUROC", True, "in-distribution"),
    "ood_fpr95": Metric("OOD FPR95", False, "in-distribution"),
    "converged": Metric("Converged", True),
}


class Column(NamedTuple):
    """One per-episode quantity. `score` and `ood` are empty where they do not apply."""

    metric: str
    score: str = ""
    ood: str = ""


HEADLINE = ("accuracy", "conf_aupr", "ood_aupr")


def own_score(metric: str, confidence_score: str, ood_score: str) -> str:
    """Which of a head's two declared scores a metric ranks by, if either."""
    if metric.startswith("ood_"):
        return ood_score
    return confidence_score if METRICS[metric].positive else ""
