import numpy as np
import pytest
import torch
from sklearn.metrics import roc_curve

from fewshot_uq.fewshot.counting import ClassNumbers, Verdicts
from fewshot_uq.fewshot.measuring import Answers, Marked
from fewshot_uq.methods.base import Prediction
from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.results.pieces import (
    ANSWERED,
    GROUP,
    OOD_ADMITTED,
    QUERIES_ADMITTED,
    Cell,
    Piece,
    read_counts,
    write_piece,
)
from fewshot_uq.runtime.errors import InputError


@pytest.mark.parametrize("n_queries", [19, 20, 41])
@pytest.mark.parametrize("is_transductive", [False, True])
def test_counts_are_those_of_each_image_at_the_threshold_of_fpr95(n_queries, is_transductive):
    rng = np.random.default_rng(0)
    sizes = [7, 9]

    def prediction(n_others):
        probabilities = torch.tensor(rng.dirichlet([1] * 3, (2, n_queries + n_others)))
        tied = torch.tensor(rng.integers(0, 30, probabilities.shape[:2])).double()
        return Prediction(probabilities, uncertainty={"own": tied})

    mixed = {str(size): prediction(size) for size in sizes} if is_transductive else {}
    usual = prediction(0 if mixed else sum(sizes))
    labels = rng.integers(0, 3, (2, n_queries))
    ways = np.array([[4, 300, 1], [0, 1, 7]])
    classes = ClassNumbers(ways, tuple(rng.integers(0, 4, (2, size)) for size in sizes))
    marked = {name: Marked.of([x], torch.tensor(labels)) for name, x in mixed.items()}
    verdicts = Verdicts.of(Answers(Marked.of([usual], torch.tensor(labels)), marked, {}), "own")
    counts = verdicts.counts(classes, range(10, 12))

    expected = []
    for n in range(2):
        truth = ways[n, labels[n]]
        answers = ways[n, usual.probabilities[n, :n_queries].argmax(1)]
        expected += [(10 + n, ANSWERED, *pair) for pair in zip(truth, answers, strict=True)]
        others = []
        for shown in mixed.values() or [usual]:
            score = -shown.uncertainty["own"][n].numpy()
            is_query = np.arange(len(score)) < n_queries
            _, rates, thresholds = roc_curve(is_query, score, drop_intermediate=False)
            is_in = score >= thresholds[rates >= 0.95][0]
            expected += [(10 + n, QUERIES_ADMITTED, x, is_in[i]) for i, x in enumerate(truth)]
            others += list(is_in[n_queries:])
        for number, own in enumerate(classes.ood):
            expected += [(10 + n, OOD_ADMITTED + number, x, others.pop(0)) for x in own[n]]
    found = counts[:, :4].repeat(counts[:, 4], 0)
    assert sorted(map(tuple, found)) == sorted(expected)


def test_each_sound_episode_is_read_once_from_files_that_overlap(tmp_path):
    cell = Cell("features", "edl", 5, 1)

    def write(episodes, is_counted=True):
        values = np.where(np.array(episodes) == 1, np.nan, 1.0)[:, None]
        counts = np.array([[n, 0, 0, 0, 1] for n in episodes]) if is_counted else None
        write_piece(tmp_path, cell, Piece(episodes, [Column("accuracy")], values, counts=counts))

    write(range(2 * GROUP + 3))
    write(range(GROUP, 4 * GROUP))
    for count in (GROUP, 2 * GROUP + 3, 3 * GROUP):
        found = np.concatenate(list(read_counts([tmp_path], cell, count)))
        assert list(found[:, 0]) == [0, *range(2, count)]
    write(range(4 * GROUP, 5 * GROUP), is_counted=False)
    with pytest.raises(InputError, match=r"before answers were counted.*new --out"):
        list(read_counts([tmp_path], cell, 5 * GROUP))
