"""ECE over all episodes' queries at once, kept as a value for each episode.

An episode stores its confidence gap in each bin. Pooled ECE is the sum over bins of the mean gap's
size. Signing each episode's gaps as the means are signed gives values whose mean is exactly that,
and whose spread gives its interval (the delta method), so it is paired like any other metric.
"""

from collections import defaultdict

import numpy as np

from fewshot_uq.metrics.catalogue import ECE_BINS, Column

_GAP = "confidence_gap"
GAP_COLUMNS = [Column(_GAP, str(number)) for number in range(ECE_BINS)]


def with_pooled_ece(columns: list[Column], values: np.ndarray) -> tuple[list[Column], np.ndarray]:
    """In place of the gaps. `values` are (episodes, columns), of a whole cell."""
    places = defaultdict(list)
    for place, column in enumerate(columns):
        is_gap = column.metric == _GAP
        places[column._replace(metric="pooled_ece", score="") if is_gap else column].append(place)
    pooled = values[:, [own[0] for own in places.values()]]
    for number, own in enumerate(places.values()):
        if len(own) > 1:
            pooled[:, number] = values[:, own] @ np.sign(np.nansum(values[:, own], 0))
    return list(places), pooled
