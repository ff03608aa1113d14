"""What a reader must know to trust a table of whole networks, in sentences."""

from collections import defaultdict
from collections.abc import Iterator

from fewshot_uq.metrics.catalogue import METRICS, Column
from fewshot_uq.report.caption import commonest, describe_metric, distinct
from fewshot_uq.report.networks.rows import MethodRow
from fewshot_uq.results.networks import best_epoch
from fewshot_uq.results.provenance import Facts


def _chance(metric: str, data: Facts, oods: list[str]) -> str:
    if metric in ("ood_aupr", "ood_aupr_out"):
        inside, outsides = data["test"]["rows"], [data["ood"][ood]["rows"] for ood in oods]
        shares = ((inside if metric == "ood_aupr" else n) / (inside + n) for n in outsides)
        return distinct((f"{100 * share:.3g}" for share in shares), " and ")
    return METRICS[metric].chance


def _metrics(rows: list[MethodRow], columns: list[Column]) -> Iterator[str]:
    for name in dict.fromkeys(column.metric for column in columns):
        shown = [column for column in columns if column.metric == name]
        own = commonest((row.label, row.own_score(name)) for row in rows)
        scores = f"own score is {own}" if any(not column.score for column in shown) else ""
        yield from describe_metric(
            name, scores, _chance(name, rows[0].data, [c.ood for c in shown])
        )
    if any(column.metric.endswith("auroc") for column in columns):
        yield "An AUROC is the same with the other class as positive."


def _data(rows: list[MethodRow], oods: list[str]) -> Iterator[str]:
    data, plan = rows[0].data, rows[0].plan

    def sized(facts: Facts) -> str:
        return f"{facts['name']} ({facts['rows']:,}{', inverted' * facts.get('inverted', 0)})"

    held = f"{100 * plan.training['validation_share']:g}%"
    yield (
        f"Trained on {len(data['train']['classes'])} classes of {sized(data['train'])}, with "
        f"{held} held out to choose the epoch by validation {plan.limits.stop_on}. Tested on "
        f"{', '.join(map(sized, [data['test'], *(data['ood'][ood] for ood in oods)]))}."
    )
    if data["train"].get("shape", [])[1:]:
        yield f"Images are {data['train']['shape'][-1]} px."
    elif data["train"].get("backbone"):
        yield f"The features are those of {data['train']['backbone']}."
    if noise := plan.training["noise"]:
        black, white = plan.training["pixel_range"]
        clean = distinct(ood for ood in oods if ood in plan.testing["without_noise"])
        scale = f", with pixels from {black:g} to {white:g}," * (len(data["train"]["shape"]) > 1)
        yield (
            f"Gaussian noise of standard deviation {noise:g}{scale} is added in training and "
            f"testing{f', except to {clean}' if clean else ''}."
        )
    users = defaultdict(list)
    for row in filter(lambda row: row.plan.outliers, rows):
        users[row.plan.outliers].append(row.label)
    for outliers, labels in users.items():
        yield f"OOD training data of {distinct(labels)}: {outliers}."


def _training(rows: list[MethodRow]) -> str:
    settings = rows[0].plan.training
    rates = commonest((row.label, f"{row.plan.training['learning_rate']:g}") for row in rows)
    parts = [f"Adam at rate {rates}", f"batches of {settings['batch_size']}"]
    if settings["augment"]:
        parts.append(f"augmented by {distinct(settings['augment'])}")
    if settings["pretrained"]:
        parts.append("from pretrained weights, which may have seen the OOD classes")
    return f"{'; '.join(parts)}."


def _method_troubles(row: MethodRow, columns: list[Column]) -> Iterator[str]:
    for seed, (_, result) in row.trained.items():
        best = result.history[best_epoch(result.history, row.plan.limits.stop_on) - 1]
        if 1 - best.validation_accuracy >= 0.98 * (1 - row.data["train"]["commonest_share"]):
            yield f"{row.label}, seed {seed}, is no better than a constant answer"
    for column in row.columns:
        undefined = len(row.trained) - row.spread(column).n_seeds
        if undefined and any(column.metric == shown.metric for shown in columns):
            title = METRICS[column.metric].title
            yield f"{title} of {row.label} is undefined for {undefined} seed(s), left out"


def caption(
    title: str, rows: list[MethodRow], columns: list[Column], papers: list[str], absent: list[str]
) -> str:
    oods = list(dict.fromkeys(column.ood for column in columns if column.ood))
    notes = distinct((note.rstrip(".") + "." for row in rows for note in row.notes), " ")
    sentences = [
        f"{title}.",
        notes,
        "Percent; mean ± standard deviation over seeds (n - 1 in the denominator; not a "
        "confidence interval; absent for one seed).",
        *_metrics(rows, columns),
        *_data(rows, oods),
        _training(rows),
    ]
    if absent:
        sentences.append(f"No method here has {distinct(absent)}.")
    if papers:
        sentences.append(f"‡ Published by {distinct(papers, ' and ')}, from their own training.")
    troubles = [*rows[0].data["cautions"]]
    troubles += [text for row in rows for text in _method_troubles(row, columns)]
    if troubles:
        sentences.append(f"Note: {distinct(troubles, '; ')}.")
    return " ".join(filter(None, sentences))
