"""Which classes are taken for which."""

import numpy as np
import pandas as pd

from fewshot_uq.report.figures.style import Plot, new_figure

_MOST_CLASSES = 20  # that stay legible in a column
_MOST_LETTERS = 20


def confusion_plot(mistakes: pd.DataFrame, names: pd.Series) -> Plot:
    """`mistakes` has each `class`, `answer` and `share`, largest first. `names` are by number."""
    involved = pd.unique(mistakes[["class", "answer"]].to_numpy().ravel())
    shown = sorted(involved[:_MOST_CLASSES])
    shares = mistakes.pivot_table("share", "class", "answer").reindex(index=shown, columns=shown)
    matrix = shares.fillna(0).mask(np.eye(len(shown), dtype=bool))
    labels = [x if len(x) <= _MOST_LETTERS else f"{x[: _MOST_LETTERS - 1]}…" for x in names[shown]]
    figure = new_figure(3.1)
    axes = figure.add_subplot(xlabel="Taken for", ylabel="Class", facecolor="0.85")
    image = axes.imshow(matrix, cmap="Blues", vmin=0)
    axes.set_xticks(range(len(shown)), labels, rotation=90, fontsize=6)
    axes.set_yticks(range(len(shown)), labels, fontsize=6)
    figure.colorbar(image, label="% of the class's queries", shrink=0.7)
    some = f", among the {len(shown)} most confused classes" if len(involved) > len(shown) else ""
    return Plot("confusions", f"Wrong answers{some}. Right ones are left out, in grey.", figure)
