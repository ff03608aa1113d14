"""Validation error against the epoch."""

from matplotlib.ticker import LogLocator, MaxNLocator

from fewshot_uq.report.figures.style import Figure, add_legend, look, new_figure
from fewshot_uq.training.history import Epoch, best_epoch


def learning_curves(title: str, histories: dict[str, list[list[Epoch]]], stop_on: str) -> Figure:
    """One look for each name, and one line for each of its histories, marked at the best epoch."""
    figure = new_figure()
    axes = figure.subplots()
    lines = {}
    for index, (name, its_histories) in enumerate(histories.items()):
        for history in its_histories:
            errors = [100 * (1 - epoch.validation_accuracy) for epoch in history]
            epochs = range(1, len(errors) + 1)
            best = best_epoch(history, stop_on)
            (lines[name],) = axes.plot(epochs, errors, markevery=[best - 1], lw=0.7, **look(index))
    axes.set(xlabel="Epoch", ylabel="Validation error, %", title=title)
    lowest, highest = axes.dataLim.intervaly
    if lowest > 0 and highest > 10 * lowest:  # the first epochs would flatten the rest
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure, list(lines.values()), list(lines))
    return figure
