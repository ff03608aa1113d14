import functools
import io
import itertools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, snapshot, tiny_network
from reading import parsed
from scipy import stats

import fewshot_uq
from fewshot_uq import dirichlet


def test_csv_is_the_summary_and_a_report_changes_nothing(cli, folder):
    before = snapshot(folder)
    assert cli("report", folder, format="csv").out == (folder / "summary.csv").read_text()
    cli("report", folder, format="csv", out=folder / "summary.csv").refused("belongs to")
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("metric", "column", "pick"),
    [("ood_aupr", "ood_aupr:alpha0:far", max), ("ood_fpr95:alpha0", "ood_fpr95:alpha0:far", min)],
)
def test_figures_marks_and_differences(cli, folder, metric, column, pick):
    heads = {"edl": "EDL", "density": "Density"}
    rows = parsed(
        cli(
            "report",
            folder,
            format="markdown",
            metrics=metric,
            shots=4,
            ood="far",
            heads=",".join(heads),
        ).out
    )
    episodes = fewshot_uq.load_results(folder).per_episode(shots=4)
    values = {head: episodes.query("head == @head")[column].to_numpy() for head in heads}
    for head, x in values.items():
        tag = "strong" if x.mean() == pick(v.mean() for v in values.values()) else "ins"
        assert rows[heads[head]] == [f"<{tag}>{x.mean():.2f} ± {1.96 * stats.sem(x):.2f}</{tag}>"]
    difference = values["density"] - values["edl"]
    assert rows["Δ Density"] == [f"{difference.mean():+.2f} ± {1.96 * stats.sem(difference):.2f}"]


def test_a_lead_that_is_not_significant_is_a_tie(cli, folder):
    rows = parsed(
        cli(
            "report",
            folder,
            format="markdown",
            metrics="conf_aupr",
            shots=4,
            heads="prototype,prototype(scale=21)",
        ).out
    )
    assert rows["Prototype"][0].endswith("†")
    assert rows["Prototype (scale=21)"][0].endswith("†")
    assert rows["Δ Prototype (scale=21)"][0].endswith("n.s.")


def test_differences_with_p_values(cli, folder):
    frame = pd.read_csv(
        io.StringIO(
            cli("report", folder, differences=True, baseline="density", interval="groups").out
        )
    )
    assert len(frame) == 3 * 2 * 4
    row = frame.query("head == 'edl' and n_shot == 1 and metric == 'accuracy'").iloc[0]
    episodes = fewshot_uq.load_results(folder).per_episode(shots=1, heads="edl,density")
    test = stats.ttest_rel(*episodes.accuracy.to_numpy().reshape(2, 6, 10).mean(2))
    assert (row.p, row.difference + row.ci95) == pytest.approx(
        (test.pvalue, test.confidence_interval().high), rel=1e-4
    )
    # The family also has the best row against two more, wherever that is not the baseline.
    means = fewshot_uq.load_results(folder).to_dataframe().query("headline")
    leaders = means.loc[means.groupby(["n_shot", "metric", "ood"])["mean"].idxmax(), "head"]
    family = 24 + 2 * (leaders != "density").sum()
    assert frame.p_holm.min() == pytest.approx(family * frame.p.min(), rel=1e-4)


def test_the_caption_says_what_the_figures_mean(folder):
    results = fewshot_uq.load_results(folder)
    caption = " ".join(results.table().split())
    for words in (
        "over 60 episodes",
        "converged protocol",
        "chance is 33.3",
        "positive class in-distribution",
        "saw the test classes",
        "max_cosine",
    ):
        assert words in caption
    assert "share no image" in results.table("markdown", interval="disjoint")


def test_the_disjoint_interval_uses_each_ood_set_while_it_lasts(folder):
    frame = (
        fewshot_uq.load_results(folder)
        .to_dataframe(interval="disjoint", heads="edl", shots=1)
        .query("headline")
    )
    accuracy, _, far, held_out = frame.n_episodes
    assert 24 <= accuracy <= 8 * 60 // 18
    assert 14 <= far <= 8 * 30 // 15
    assert 2 <= held_out <= accuracy // 2
    assert set(frame.interval) == {"disjoint"}
    assert not frame.n_undefined.any()


def test_ood_sets_or_backbones_as_rows(cli, folder, images, tmp_path):
    rows = parsed(cli("report", folder, format="markdown", rows="ood", heads="edl").out)
    assert list(rows) == ["OOD set", "far", "held-out", "Δ held-out"]
    for name in "ab":
        fewshot_uq.run(
            **images | {"backbone": {"model": tiny_network(), "name": name}}, out=tmp_path / name
        )
    outcome = cli(
        "report", tmp_path / "a", tmp_path / "b", format="markdown", rows="backbone", heads="edl"
    )
    assert list(parsed(outcome.out)) == ["Backbone", "a", "b", "Δ b"]


def test_published_figures_stand_apart(cli, features, tmp_path):
    fewshot_uq.run(**features | {"ways": 5, "shots": 1}, out=tmp_path)
    text = cli("report", tmp_path, format="markdown", published=True).out
    assert parsed(text)["I-EDL ‡"] == ["63.82 ± 0.20", "82.00 ± 0.21", "74.76 ± 0.25"]
    assert "another backbone" in text


def test_runs_on_other_episodes_are_told_apart_and_never_paired(cli, folder, settings, tmp_path):
    fewshot_uq.run(**settings, heads="edl", seed=1, out=tmp_path / "other")
    text = cli("report", folder, tmp_path / "other", format="markdown").out
    assert {"EDL [other]", f"EDL [{folder.name}]"} < set(parsed(text))
    assert "Δ" not in text
    cli("report", folder, tmp_path / "other", baseline="density").refused("fingerprints differ")


def test_protocols_on_the_same_episodes_pair(folder, settings, tmp_path):
    fewshot_uq.run(**settings, heads="edl", protocol="paper", out=tmp_path / "paper")
    differences = fewshot_uq.load_results(folder, tmp_path / "paper").differences(heads="edl")
    assert set(differences["head"]) == {"edl [paper]"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"heads": "densty"}, "'density'"),
        ({"metrics": "ood_aupr:alpha"}, "'alpha0'"),
        ({"metrics": "ood_roc"}, "ood_auroc"),
        ({"baseline": "ed"}, "'edl'"),
        ({"rows": "ood", "metrics": "ece"}, "OOD metrics"),
    ],
)
def test_mistaken_options(cli, folder, flags, words):
    cli("report", folder, **flags).refused(words)


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda piece: piece.unlink(), "unfinished"),
        (lambda piece: piece.write_bytes(piece.read_bytes()[:-99]), "damaged"),
        (
            lambda piece: piece.write_bytes(
                piece.read_bytes()[:9000] + b"x" * 8 + piece.read_bytes()[9008:]
            ),
            "damaged",
        ),
        (lambda piece: (piece.parents[2] / "provenance.json").write_text("{"), "damaged"),
        (
            lambda piece: (piece.parents[2] / "provenance.json").write_text(
                '{"format_version": 4}'
            ),
            "newer",
        ),
        (lambda piece: (piece.parents[2] / "provenance.json").unlink(), "not a results folder"),
    ],
)
def test_an_unfinished_or_damaged_folder_is_never_shown(cli, folder, tmp_path, harm, words):
    copy = shutil.copytree(folder, tmp_path / "copy")
    harm(next(copy.glob("metrics/3w4s*edl*/*.npz")))
    for kind in ("markdown", "csv"):
        outcome = cli("report", copy, format=kind)
        outcome.refused(words)
        assert not outcome.out


def test_a_folder_without_per_image_scores_still_gives_its_tables(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    for path in copy.glob("metrics/*/*.npz"):
        np.savez(
            path, **{key: x for key, x in np.load(path).items() if not key.startswith("sample")}
        )
    assert fewshot_uq.load_results(copy).table("latex") == fewshot_uq.load_results(folder).table(
        "latex"
    )
    assert "ROC against" not in fewshot_uq.load_results(copy).table("html", heads="edl", shots=1)


def test_other_features_under_the_same_label_get_a_table_of_their_own(settings, tmp_path):
    for seed, head in enumerate(["edl", "density"]):
        fewshot_uq.run(
            **settings | {"id": blobs(5 + seed, size=60)}, heads=head, out=tmp_path / head
        )
    text = fewshot_uq.load_results(tmp_path / "edl", tmp_path / "density").table()
    assert "features [edl]" in text
    assert "Δ" not in text


def test_a_selection_takes_what_the_run_took(features):
    loss = functools.partial(dirichlet.edl_loss, kl_weight=0.5)
    heads = ["iedl(transform=unit,lambda1=0.05)", {"head": "prototype", "scale": 3}, loss]
    results = fewshot_uq.run(**features, heads=heads)
    names = results.to_dataframe()["head"].unique()
    for head, name in zip(heads, names, strict=True):
        assert set(results.to_dataframe(heads=head, ood=features["ood"])["head"]) == {name}
        assert set(results.differences(baseline=head).baseline) == {name}
    assert results.table(heads=heads) == results.table()


def test_a_tables_ece_is_the_pooled_one(folder):
    results = fewshot_uq.load_results(folder)
    options = {"heads": "edl", "shots": 1}
    means = results.to_dataframe(**options).groupby("metric")["mean"].first()
    assert means["ece"] > means["pooled_ece"] + 1
    for name in ("ece", "pooled_ece"):
        (cell,) = parsed(results.table("markdown", metrics=name, **options))["EDL"]
        assert cell.startswith(f"{means['pooled_ece']:.2f} ±")


def test_a_folder_without_pooled_ece_says_which_it_shows():
    results = fewshot_uq.load_results(Path(__file__).parents[2] / "formats" / "1" / "results")
    rows = parsed(results.table("markdown", metrics="ece"))
    assert rows["Head"][0].endswith("Per-episode ECE ↓")
    assert rows["Prototype"][0].startswith("10.94 ±")


def test_ties_and_insignificant_differences_agree(settings):
    specs = [{"head": "prototype", "scale": x, "name": f"s{x}"} for x in (5, 10, 14, 20, 28, 40)]
    heads = [spec["name"] for spec in specs]
    results, outcomes = fewshot_uq.run(**settings, heads=specs), []
    for baseline in heads:
        text = results.table("markdown", baseline=baseline, metrics="conf_aupr,conf_auroc,aurc,ece")
        rows = parsed(text)
        for head, column in itertools.product(set(heads) - {baseline}, range(8)):
            pair = rows[head][column], rows[baseline][column]
            for best, other in (pair, pair[::-1]):
                if "<strong>" in best and "<strong>" not in other:
                    outcomes.append(
                        (other.endswith("†"), rows[f"Δ {head}"][column].endswith("n.s."))
                    )
    assert set(outcomes) == {(True, True), (False, False)}
