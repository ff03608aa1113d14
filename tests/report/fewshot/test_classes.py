"""Errors by class."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from reading import parsed

import fewshot_uq
from fewshot_uq.report.fewshot.classes import shares_by_class
from fewshot_uq.report.written import is_our_report

NAMES = np.array(["a_1", "<i>b&", "c", "d", "e", "f"])


def inside(classes=NAMES):
    """The first two classes lie together, and far from all others."""
    rows, labels = blobs(0, len(classes), 60, spread=0.5)
    rows[labels == 1] = blobs(0, len(classes), 60, spread=0.6)[0][labels == 0]
    return rows, classes[labels]


SETTINGS = {"id": inside(), "ood": {"source": blobs(5), "name": "far"}, "ways": 3, "shots": 2}


@pytest.mark.parametrize(
    "changes", [{"heads": "prototype"}, {"heads": "tim", "query_balance": 2}], ids=str
)
def test_the_classes_add_up_to_the_table_however_the_folder_was_filled(tmp_path, changes):
    settings = SETTINGS | changes | {"queries": 7}
    whole = fewshot_uq.run(**settings, episodes=40)
    frame = whole.to_dataframe(by_class=True)
    means = whole.to_dataframe().set_index(["metric", "score"])["mean"]
    queries, far = frame.query("ood == ''"), frame.query("ood == 'far'")
    assert list(queries.n_images.agg(["sum", "size"])) == [40 * 21, 6]
    accuracy = np.average(queries.accuracy, weights=queries.n_images)
    assert accuracy == pytest.approx(means["accuracy"].item())
    score = whole.provenance["heads"][changes["heads"]]["ood_score"]
    assert np.average(far.let_in, weights=far.n_images) == pytest.approx(means["ood_fpr95"][score])
    assert np.average(queries.taken_for_ood, weights=queries.n_images) == pytest.approx(100 / 21)
    assert dict(queries[["class", "taken_for"]][:2].to_numpy()) == {"a_1": "<i>b&", "<i>b&": "a_1"}

    for count in (13, 60, 40):
        resumed = fewshot_uq.run(**settings, episodes=count, out=tmp_path / "resumed")
    for number in range(2):
        fewshot_uq.run(**settings, episodes=40, shard=f"{number}/2", out=tmp_path / str(number))
    for other in resumed, fewshot_uq.load_results(tmp_path / "1", tmp_path / "0"):
        pd.testing.assert_frame_equal(other.to_dataframe(by_class=True), frame)


def test_every_format_lists_the_classes(cli, tmp_path):
    folder = fewshot_uq.run(**SETTINGS, heads="prototype", episodes=30, out=tmp_path / "r").folders[
        0
    ]
    for suffix in ("txt", "md", "tex", "csv", "html"):
        out = tmp_path / f"classes.{suffix}"
        assert cli("report", folder, by_class=True, out=out).status == 0
        assert is_our_report(out)
    worst = pd.read_csv(tmp_path / "classes.csv").set_index("class").loc["a_1"]
    accuracy, taken_for, _ = parsed((tmp_path / "classes.md").read_text())["a_1"]
    assert accuracy == f"{worst.accuracy:.2f} ± {worst.accuracy_ci95:.2f}"
    assert taken_for == f"&lt;i&gt;b&amp; ({worst.taken_for_share:.2f})"
    assert r"\textless{}i\textgreater{}b\& (" in (tmp_path / "classes.tex").read_text()
    page = (tmp_path / "classes.html").read_text()
    assert "<i>" not in page and page.count("data:image/png") == 1
    (figure,) = fewshot_uq.load_results(folder).figures(by_class=True).values()
    assert figure.axes[0].images[0].get_array().max() >= worst.taken_for_share - 1e-6
    cli("report", folder, by_class=True, mean_over="ood").refused("--by-class")


def test_many_classes_take_several_sheets():
    results = fewshot_uq.run(
        id=blobs(0, 50, 8), ways=10, shots=1, queries=3, heads="knn", episodes=60
    )
    assert results.table("latex", by_class=True, label="x").count(r"\begin{table") == 2


def test_an_old_folder_says_how_to_get_them(cli):
    old = Path(__file__).parents[2] / "formats" / "2" / "results"
    cli("report", old, by_class=True).refused("config.yaml", "new --out")


def test_a_class_interval_covers_its_accuracy():
    """Classes come and go, in unequal numbers, and are harder in some episodes."""
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(2000), range(100)], names=["class", "unit"])
    images = rng.integers(1, 30, len(index))
    units = pd.DataFrame(
        {"hits": rng.binomial(images, rng.beta(3, 2, len(index))), "images": images}, index
    )
    found = shares_by_class(units.sample(frac=0.4, random_state=0), "share")
    assert 0.93 <= (abs(found.share - 60) <= found.share_ci95).mean() <= 0.965
