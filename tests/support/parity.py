"""Against the means that the I-EDL authors' own code gives on fixed features and episodes."""

import pandas as pd

import fewshot_uq

KEYS = ["head", "n_way", "n_shot", "metric", "score"]


def assert_parity(shared, cells, **settings):
    """Each mean is within 0.6 points of the interval between their float32 and float64 runs."""
    reference = shared / "reference"
    results = fewshot_uq.run(
        id=reference / "mini-imagenet-test.npz",
        ood=reference / "cub-novel.npz",
        episodes_from=reference / "episodes",
        protocol="paper",
        **settings,
    )
    expected = pd.read_csv(reference / "expected.csv", keep_default_na=False)
    both = results.to_dataframe().query("headline").merge(expected, on=KEYS)
    theirs = both[["float32", "float64"]]
    assert len(both) == 3 * cells
    assert (both.n_episodes == 500).all()
    misses = both[~both["mean"].between(theirs.min(axis=1) - 0.6, theirs.max(axis=1) + 0.6)]
    assert misses.empty, misses[[*KEYS, "mean", "float32", "float64"]]
