"""The sentences and phrases that every kind of caption uses."""

from collections.abc import Iterable, Iterator

from fewshot_uq.metrics.catalogue import METRICS

_MEANINGS = {
    "nll": "in nats times 100",
    "pooled_ece": "over all episodes' queries at once",
    "open_accuracy": "with the OOD images among the queries",
    "coverage": "how often a prediction set holds the true class",
    "mean_entropy": "of the class probabilities, as a share of its maximum",
    "shift_auroc": "against the shifted images",
}


def distinct(items: Iterable[object], joiner: str = ", ") -> str:
    return joiner.join(dict.fromkeys(map(str, items)))


def commonest(value_of: Iterable[tuple[str, str]]) -> str:
    """The value that most rows have, and the rows that have another."""
    rows: dict[str, dict[str, None]] = {}
    for row, value in value_of:
        rows.setdefault(value, {})[row] = None
    common, *others = sorted(rows, key=lambda value: -len(rows[value]))
    exceptions = "; ".join(f"{distinct(rows[value])}: {value}" for value in others)
    return common + (f" ({exceptions})" if others else "")


def describe_metric(name: str, scores: str, chance: str, title: str = "") -> Iterator[str]:
    """A sentence, if there is anything to say."""
    metric = METRICS[name]
    parts = [scores, f"positive class {metric.positive}"] if metric.positive else []
    parts += ["lower is better"] if metric.higher_is_better is False else []
    parts += [_MEANINGS[name]] if name in _MEANINGS else []
    parts += [f"chance is {chance}"] if chance else []
    if parts:
        yield f"{title or metric.title}: {', '.join(filter(None, parts))}."


def ood_chance(metric: str, inside: int, outside: int) -> str:
    """What a random ranking of this many in-distribution and OOD images scores."""
    positives = outside if METRICS[metric].positive == "OOD" else inside
    is_precision = metric.startswith("ood_aupr")
    return f"{100 * positives / (inside + outside):.3g}" if is_precision else METRICS[metric].chance


def describe_steps(steps_of: Iterable[tuple[str, list[str]]]) -> Iterator[str]:
    """From each row's name and steps."""
    texts = [(row, ", then ".join(steps) or "none") for row, steps in steps_of]
    if any(text != "none" for _, text in texts):
        yield f"Steps before the metrics: {commonest(texts)}."
