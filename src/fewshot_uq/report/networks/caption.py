"""What a reader must know to trust a table of whole networks, in sentences."""

from collections.abc import Iterator

from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.report.entries import grouped
from fewshot_uq.report.names import distinct
from fewshot_uq.report.networks.rows import NetworkEntry, OverSeeds
from fewshot_uq.report.table import ResultTable, commonest
from fewshot_uq.results.networks import DataSet, Training
from fewshot_uq.training.history import best_epoch


def _metrics(table: ResultTable[OverSeeds]) -> Iterator[str]:
    for places in grouped(table.columns, lambda place: place.asked.metric):
        own = commonest([(x.title, x.own_score(places[0].asked.metric)) for x in table.entries])
        scores = "" if all(place.asked.score for place in places) else f"own score is {own}"
        measures = [x for place in places for x in table.columns[place].values()]
        yield from table.describe_metric(measures, scores)
    if any(place.asked.metric.endswith("auroc") for place in table.columns):
        yield "An AUROC is the same with the other class as positive."


def _data(entry: NetworkEntry, oods: list[str]) -> Iterator[str]:
    data = entry.data
    train = entry.data.train
    plan = entry.plan

    def sized(data_set: DataSet) -> str:
        details = [f"{data_set.rows:,}"]
        if data_set.inverted:
            details.append("inverted")
        if data_set.resampling == "nearest":
            details.append("resized by nearest neighbour")
        return f"{entry.titled(data_set.name)} ({', '.join(details)})"

    held = f"{100 * plan.training.validation_share:g}%"
    yield (
        f"Trained on {len(train.classes)} classes of {sized(train)}, with {held} held out to "
        f"choose the epoch by validation {plan.limits.stop_on}. Tested on "
        f"{', '.join(map(sized, [data.test, *(data.ood[ood] for ood in oods)]))}."
    )
    if has_images := len(train.shape) > 1:
        yield f"Images are {train.shape[-1]} px."
    elif train.backbone:
        yield f"The features are those of {train.backbone}."
    if noise := plan.training.noise:
        black, white = plan.training.pixel_range
        clean = distinct(ood for ood in oods if ood in plan.testing.without_noise)
        scale = f", with pixels from {black:g} to {white:g}," if has_images else ""
        yield (
            f"Gaussian noise of standard deviation {noise:g}{scale} is added in training and "
            f"testing{f', except to {clean}' if clean else ''}."
        )


def _rate(training: Training) -> str:
    rate = f"{training.learning_rate:g}"
    if not training.decay_at:
        return rate
    return f"{rate}, times {training.decay:g} after epoch {distinct(training.decay_at)}"


def _training(entries: list[NetworkEntry]) -> Iterator[str]:
    for users in grouped(entries, lambda entry: entry.plan.outliers):
        if outliers := users[0].plan.outliers:
            yield f"OOD training data of {distinct(x.title for x in users)}: {outliers}."
    shared = entries[0].plan.training
    rates = commonest([(entry.title, _rate(entry.plan.training)) for entry in entries])
    augmented = f"; augmented by {distinct(shared.augment)}" if shared.augment else ""
    yield f"Adam at rate {rates}; batches of {shared.batch_size}{augmented}."


def troubles(table: ResultTable[OverSeeds]) -> Iterator[str]:
    yield from table.entries[0].data.cautions
    for entry in table.entries:
        for seed, (_, result) in entry.trained.items():
            best = result.history[best_epoch(result.history, entry.plan.limits.stop_on) - 1]
            if 1 - best.validation_accuracy >= 0.98 * (1 - entry.data.train.commonest_share):
                yield f"{entry.title}, seed {seed}, is no better than a constant answer"
        for column in (measure.column for measure in table.measures if measure.entry is entry):
            if undefined := len(entry.trained) - entry.spread(column).n_seeds:
                title = METRICS[column.metric].title
                yield f"{title} of {entry.title} is undefined for {undefined} seed(s), left out"


def notes(table: ResultTable[OverSeeds]) -> Iterator[str]:
    yield "The deviation has n - 1 in its denominator, and is absent for one seed."
    yield from _metrics(table)
    yield from _data(table.entries[0], list(dict.fromkeys(x.ood for x in table.columns if x.ood)))
    yield from _training(table.entries)
