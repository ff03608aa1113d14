"""Every metric: its name, its function, its direction and its positive class."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any, NamedTuple

from fewshot_uq.runtime.errors import unknown

ECE_BINS = 15


class Metric(NamedTuple):
    title: str
    function_at: str | None  # `file:name` in this folder. It loads, with torch, when used.
    higher_is_better: bool | None  # None where neither is, and so nothing is ranked
    positive: str = ""  # the positive class of a ranking
    chance: str = ""  # where it does not depend on how many images and classes there are
    in_percent: bool = True

    @property
    def function(self) -> Callable[..., Any] | None:
        """Of a `Ranking`, or else of (probabilities, labels)."""
        return resolve_name(f"{__package__}.{self.function_at}") if self.function_at else None

    @property
    def factor(self) -> int:
        """From what is stored to what is shown."""
        return 100 if self.in_percent else 1

    @property
    def is_ood(self) -> bool:
        """Whether it ranks the queries against an OOD set, and not right against wrong answers."""
        return self.positive in ("in-distribution", "OOD")

    @property
    def direction(self) -> dict[str, Any]:
        """As summaries state it."""
        return {"higher_is_better": self.higher_is_better, "positive": self.positive}

    @property
    def arrow(self) -> str:
        return " ↓" if self.higher_is_better is False else ""


METRICS = {
    "accuracy": Metric("Acc.", "calibration:accuracy", True),
    "ece": Metric("ECE", "calibration:expected_calibration_error", False),
    "brier": Metric("Brier", "calibration:brier_score", False),
    "nll": Metric("NLL", "calibration:negative_log_likelihood", False),
    "conf_aupr": Metric("Conf. AUPR", "ranking:Ranking.aupr", True, "correct", "the accuracy"),
    "conf_auroc": Metric("Conf. AUROC", "ranking:Ranking.auroc", True, "correct", "50"),
    "aurc": Metric("AURC", "ranking:Ranking.aurc", False, "correct", "the error rate"),
    "ood_aupr": Metric("OOD AUPR", "ranking:Ranking.aupr", True, "in-distribution"),
    "ood_aupr_out": Metric("OOD AUPR-out", "ranking:Ranking.aupr_of_negatives", True, "OOD"),
    "ood_auroc": Metric("OOD AUROC", "ranking:Ranking.auroc", True, "in-distribution", "50"),
    "ood_fpr95": Metric(
        "OOD FPR95", "ranking:Ranking.fpr_at_95_tpr", False, "in-distribution", "95"
    ),
    # `fewshot/measuring.py` says when each of the rest applies. Networks have only `OF_SHIFTS`.
    "converged": Metric("Converged", None, True),
    "collapsed": Metric("Collapsed", None, False),
    "pooled_ece": Metric("Pooled ECE", None, False),
    "open_accuracy": Metric("Open-set acc.", None, True),
    "coverage": Metric("Coverage", None, None),
    "set_size": Metric("Set size", None, False, in_percent=False),
    "mean_entropy": Metric("Entropy", None, None),
    "shift_auroc": Metric("Shift AUROC", None, True, "clean", "50"),
}


class Column(NamedTuple):
    """One per-episode quantity. All but `metric` are empty where they do not apply."""

    metric: str
    score: str = ""
    ood: str = ""
    shift: str = ""

    def is_headline(self, own_score: str) -> bool:
        return self.metric in HEADLINE and self.score == own_score and not self.shift


HEADLINE = ("accuracy", "conf_aupr", "ood_aupr")
POOLED = {"ece": "pooled_ece"}  # what a name means over episodes, in tables and in tuning
OF_SHIFTS = ("mean_entropy", "shift_auroc")  # measured only where there is a shift


def own_score(metric: str, confidence_score: str, ood_score: str) -> str:
    """Which of a head's two declared scores a metric ranks by, if either."""
    return {"": "", "correct": confidence_score}.get(METRICS[metric].positive, ood_score)


def check_metrics(metrics: Iterable[str], with_scores: bool = True) -> None:
    """Each is `metric` or `metric:score`."""
    for name in (metric.partition(":")[0] if with_scores else metric for metric in metrics):
        if name not in METRICS:
            raise unknown("metric", name, METRICS)
