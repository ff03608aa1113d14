"""Means over runs, OOD sets, shifts and data sets, from real folders."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, tiny_network
from reading import parsed
from scipy import stats

import fewshot_uq
from fewshot_uq import InputError

QUICK = {"heads": "prototype,knn", "ways": 3, "shots": 1, "queries": 5, "episodes": 40}


def data(seed=0, name="blobs", classes="abcdefgh"):
    rows, labels = blobs(seed, len(classes), spread=1.3)
    return {"source": (rows, np.array(list(classes))[labels]), "name": name}


def run(out, **changes):
    oods = [{"source": blobs(9), "name": "far"}, "held-out"]
    return fewshot_uq.run(**QUICK | {"id": data(), "ood": oods} | changes, out=out).folders[0]


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return [run(tmp_path_factory.mktemp("seed"), seed=seed) for seed in range(3)]


def episodes(folder, head, column="accuracy"):
    return fewshot_uq.load_results(folder).per_episode(heads=head).filter(regex=f"^{column}")


def student(values):
    return np.mean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def test_seeds_make_one_row_and_stay_paired(cli, seeds):
    means = {
        x: np.array([episodes(f, x).mean().item() for f in seeds]) for x in ("knn", "prototype")
    }
    text = cli("report", *seeds, mean_over="run", format="markdown", baseline="knn").out
    rows = parsed(text)
    assert len(rows) == 4 and "[" not in "".join(rows)
    assert "{:.2f} ± {:.2f}".format(*student(means["knn"])) in list(rows.values())[2][0]
    assert "Student-t intervals over 3 runs of 40 episodes" in text
    results = fewshot_uq.load_results(*reversed(seeds))
    row = results.to_dataframe(mean_over="run", heads="knn", metrics="accuracy").squeeze()
    assert (row["mean"], row.ci95) == pytest.approx(student(means["knn"]))
    assert (row.n_runs, row.interval) == (3, "runs")
    row = results.differences(mean_over="run", metrics="accuracy", baseline="knn").squeeze()
    assert (row.difference, row.ci95) == pytest.approx(student(means["prototype"] - means["knn"]))


def test_backbones_are_runs_unless_they_are_rows(images, tmp_path):
    nets = [{"model": tiny_network(), "name": name} for name in "ab"]
    results = fewshot_uq.run(**images | {"backbone": nets, "heads": "prototype"}, out=tmp_path)
    each = results.to_dataframe(metrics="accuracy")
    joined = results.to_dataframe(metrics="accuracy", mean_over="run")
    assert list(joined["mean"]) == pytest.approx(list(each.groupby("n_shot")["mean"].mean()))
    assert "a, b on " in results.table("markdown", mean_over="run")
    with pytest.raises(InputError, match="No head was run twice"):
        results.table(mean_over="run", rows="backbone")
    with pytest.raises(InputError, match='network is "resnet18" there and "resnet34" here'):
        results.table(mean_over="run", rename={"a": "resnet18.a1_in1k", "b": "resnet34.a1_in1k"})


def test_features_of_other_weights_pair_with_a_head_that_was_run_once(seeds, tmp_path):
    oods = [{"source": blobs(8), "name": "far-1"}, "held-out"]
    other = run(tmp_path, id=data(1, "blobs-1"), ood=oods, heads="prototype")
    text = fewshot_uq.load_results(seeds[0], other).table("markdown", mean_over="run")
    far = np.mean(
        [episodes(x, "prototype", "ood_aupr:max_cosine:far").mean() for x in (seeds[0], other)]
    )
    assert f"{far:.2f} ±" in list(parsed(text).values())[1][2]
    assert "Δ" in text and "1 to 2 runs" in text and "covers its episodes alone" in text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"queries": 6}, "n_query is 5 there and 6 here"),
        ({"protocol": "paper"}, 'protocol is "converged" there and "paper" here'),
        ({"heads": {"head": "knn", "name": "prototype"}}, "head head is"),
        ({"id": data(classes="stuvwxyz")}, "data is .* of a, b"),
        ({"episodes": 20}, "episodes is 40 there and 20 here"),
    ],
)
def test_folders_that_differ_in_more_are_refused(seeds, tmp_path, changes, words):
    results = fewshot_uq.load_results(seeds[0], run(tmp_path, seed=5, **changes))
    with pytest.raises(InputError, match=words):
        results.table(mean_over="run")


def test_an_average_over_ood_sets_is_that_of_each_episode(cli, seeds):
    each = episodes(seeds[0], "prototype", "ood_aupr:max_cosine").mean(axis=1)
    expected = each.mean(), 1.96 * stats.sem(each)
    options = {"mean_over": "ood", "heads": "prototype", "metrics": "ood_aupr:max_cosine"}
    frame = pd.read_csv(io.StringIO(cli("report", seeds[0], format="csv", **options).out))
    assert list(frame.ood) == ["far", "held-out", "Average"]
    assert tuple(frame.iloc[-1][["mean", "ci95"]]) == pytest.approx(expected)
    header, row = parsed(cli("report", seeds[0], format="markdown", **options).out).values()
    assert "Average" in header[-1] and row[-1] == "{:.2f} ± {:.2f}".format(*expected)
    cli("report", seeds[0], mean_over="ood", ood="far").refused("two OOD sets")

    by_run = [episodes(x, "prototype", "ood_aupr:max_cosine").to_numpy().mean() for x in seeds]
    results = fewshot_uq.load_results(*seeds)
    row = results.to_dataframe(**options | {"mean_over": "ood,run"}).iloc[-1]
    assert (row["mean"], row.ci95) == pytest.approx(student(by_run))
    assert results.figures(mean_over="ood,run", figure="differences,roc", metrics="ood_auroc")


def test_an_average_over_data_sets_needs_all_of_them(seeds, tmp_path):
    other = run(tmp_path, id=data(1, "other", "uvwxyz"), heads="prototype", episodes=80)
    results = fewshot_uq.load_results(seeds[0], other)
    mean = np.mean([episodes(x, "prototype").mean() for x in (seeds[0], other)])
    header, prototype, knn, *_ = parsed(
        results.table("markdown", mean_over="dataset", metrics="accuracy")
    ).values()
    assert header[2].startswith("Average") and f"{mean:.2f} ±" in prototype[2] and knn[2] == "-"
    frame = results.to_dataframe(mean_over="dataset", metrics="accuracy")
    assert frame.query("dataset == 'Average'")["mean"].item() == pytest.approx(mean)


def test_an_average_over_shifts_leaves_out_the_clean_queries(images, tmp_path):
    results = fewshot_uq.run(
        **images | {"heads": "prototype,knn", "shots": 1}, shift="gaussian-noise:1,5"
    )
    each = results.per_episode(heads="knn").filter(regex="^accuracy:").mean(axis=1)
    options = {"mean_over": "shift", "metrics": "accuracy"}
    row = results.to_dataframe(heads="knn", **options).iloc[-1]
    assert row["shift"] == "Average"
    assert (row["mean"], row.ci95) == pytest.approx((each.mean(), 1.96 * stats.sem(each)))
    assert "Average" in results.table("latex", **options)
    assert results.differences(**options)["shift"].iloc[-1] == "Average"


def test_disjoint_episodes_that_share_a_solver_run_count_as_groups(tmp_path):
    rows = {"source": blobs(0, size=120, spread=1.3)}
    folder = run(tmp_path, id=rows, heads="edl", protocol="paper", episodes=10)
    (file,) = (folder / "disjoint").rglob("*.npz")
    values = 100 * np.load(file)["values"][:, 0]
    sums = np.bincount(np.arange(len(values)) // 10, values - values.mean())
    error = np.sqrt(np.square(sums).sum() * len(sums) / (len(sums) - 1)) / len(values)
    ci95 = stats.t.ppf(0.975, len(sums) - 1) * error
    results = fewshot_uq.load_results(folder)
    assert results.to_dataframe(interval="disjoint").ci95[0] == pytest.approx(ci95)
    text = results.table("markdown", interval="disjoint")
    assert f"± {ci95:.2f}" in text and "share a solver run" in text
