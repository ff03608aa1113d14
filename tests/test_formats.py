"""What each format version stored still opens whole. Never regenerate `formats/`: add to it."""

from pathlib import Path

import pandas as pd
import pytest

import fewshot_uq

pytestmark = pytest.mark.parametrize(
    "stored", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda path: path.name
)


def assert_has_the_stored_means(results, stored):
    expected = pd.read_csv(stored / "results" / "summary.csv").fillna({"score": "", "ood": ""})
    both = expected.merge(results.to_dataframe(), "left", ["head", "metric", "score", "ood"])
    assert list(both.mean_y) == pytest.approx(list(both.mean_x), abs=1e-3, nan_ok=True)


def test_a_results_folder(stored):
    results = fewshot_uq.load_results(stored / "results")
    assert_has_the_stored_means(results, stored)
    assert "share no image" in results.table("latex", interval="disjoint")
    assert "ROC against" in results.table("html")


def test_a_config_with_its_features_and_episodes(stored):
    for settings in {}, {"episodes_from": stored / "episodes", "seed": 5}:
        assert_has_the_stored_means(
            fewshot_uq.run(stored / "results" / "config.yaml", **settings), stored
        )
