import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, pictures, snapshot, tiny_network, write_folders
from markdown_it import MarkdownIt
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import stats

import fewshot_uq
from fewshot_uq.report.figures import curves
from fewshot_uq.report.samples import read_sample

NAME = "=a_b & 5% <i>|</i> $x^2$ #~{\\} *é*"
HEADS = ["edl", "prototype", "prototype(scale=21)", "density"]


@pytest.fixture(scope="module")
def settings():
    hard = {
        "id": blobs(0, size=60, spread=1.3),
        "ood": [{"source": blobs(1), "name": "far"}, "held-out"],
    }
    return hard | {"ways": 3, "shots": [1, 4], "queries": 5, "episodes": 60}


@pytest.fixture(scope="module")
def folder(settings, tmp_path_factory):
    return fewshot_uq.run(**settings, heads=HEADS, out=tmp_path_factory.mktemp("run")).folders[0]


def parsed(markdown):
    """The HTML of each table cell, by row name."""
    html = MarkdownIt("js-default", {"html": True}).render(markdown)
    rows = [
        re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row)
        for row in re.findall(r"(?s)<tr>.*?</tr>", html)
    ]
    return {row[0]: row[1:] for row in rows}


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
    heads = ["edl", "density"]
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
        assert rows[head] == [f"<{tag}>{x.mean():.2f} ± {1.96 * stats.sem(x):.2f}</{tag}>"]
    difference = values["density"] - values["edl"]
    assert rows["Δ density"] == [f"{difference.mean():+.2f} ± {1.96 * stats.sem(difference):.2f}"]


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
    assert rows["prototype"][0].endswith("†")
    assert rows["prototype(scale=21)"][0].endswith("†")
    assert rows["Δ prototype(scale=21)"][0].endswith("n.s.")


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
    assert frame.p_holm.min() == pytest.approx(24 * frame.p.min(), rel=1e-4)


def test_the_caption_says_what_the_figures_mean(folder):
    results = fewshot_uq.load_results(folder)
    caption = " ".join(results.table().split())
    for words in (
        "over 60 episodes",
        "paper protocol",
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
    assert parsed(text)["iedl ‡"] == ["63.82 ± 0.20", "82.00 ± 0.21", "74.76 ± 0.25"]
    assert "another backbone" in text


def test_runs_on_other_episodes_are_told_apart_and_never_paired(cli, folder, settings, tmp_path):
    fewshot_uq.run(**settings, heads="edl", seed=1, out=tmp_path / "other")
    text = cli("report", folder, tmp_path / "other", format="markdown").out
    assert {"edl [other]", f"edl [{folder.name}]"} < set(parsed(text))
    assert "Δ" not in text
    cli("report", folder, tmp_path / "other", baseline="density").refused("fingerprints differ")


def test_protocols_on_the_same_episodes_pair(folder, settings, tmp_path):
    fewshot_uq.run(**settings, heads="edl", protocol="converged", out=tmp_path / "converged")
    differences = fewshot_uq.load_results(folder, tmp_path / "converged").differences(heads="edl")
    assert set(differences["head"]) == {"edl [converged]"}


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
                '{"format_version": 2}'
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


def test_curves_have_the_areas_that_the_table_shows(folder):
    results = fewshot_uq.load_results(folder)
    (entry,), _ = results._entries({"heads": "edl", "shots": 1})
    sample, means = (
        read_sample(entry),
        results.per_episode(heads="edl", shots=1).mean(numeric_only=True) / 100,
    )
    assert curves.precision_recall(sample, "held-out")[1].mean() == pytest.approx(
        means["ood_aupr:alpha0:held-out"], abs=0.005
    )
    assert np.trapezoid(*curves.receiver_operating(sample, "far")[::-1]) == pytest.approx(
        means["ood_auroc:alpha0:far"], abs=0.005
    )
    assert curves.risk_coverage(sample)[1].mean() == pytest.approx(
        means["aurc:max_alpha"], abs=1e-4
    )


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """A run on images in which every name that a user supplies is awkward."""
    root = tmp_path_factory.mktemp("named")
    inside = write_folders(root / "id", pictures(["<b>ant", "b&e", "c_t"], 8))
    return fewshot_uq.run(
        id={"source": inside, "name": NAME},
        ood={"source": write_folders(root / "ood", pictures("xyz", 8, seed=1)), "name": NAME},
        backbone={"model": tiny_network(), "name": NAME},
        heads=[
            "edl",
            {"head": "iedl", "name": NAME},
            {"head": "softmax", "name": "[_x</pre><script>"},
        ],
        ways=3,
        shots=[1, 2],
        queries=4,
        episodes=20,
        out=root / "run",
    )


def test_names_stay_text_in_markdown_and_csv(named):
    escaped = NAME.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert len(parsed(named.table("markdown"))[escaped]) == 6
    frame = pd.read_csv(io.StringIO(named.table("csv")))
    assert frame.backbone[0] == frame.ood.iloc[-2] == f"'{NAME}"


def test_latex_compiles_and_keeps_names_as_text(named, need, tmp_path):
    need(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdflatex and pdftotext")
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    tables = named.table("latex") + named.table("latex", metrics="ece,ood_fpr95", interval="groups")
    (tmp_path / "paper.tex").write_text(
        preamble + "\n" + tables + r"\end{document}", encoding="utf-8"
    )
    log = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert log.returncode == 0, log.stdout[-1500:]
    assert b"Overfull" not in log.stdout
    text = "".join(
        subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True).split()
    )
    assert "&5%<i>|</i>$x" in text
    assert f"{named.to_dataframe()['mean'][0]:.2f}" in text


def test_every_figure_is_a_column_wide_in_both_formats(named, tmp_path):
    paths = named.save_figures(tmp_path)
    kinds = {
        "shots",
        "differences",
        "precision",
        "roc",
        "reliability",
        "risk",
        "densities",
        "simplex",
    }
    assert {path.stem.partition("-")[0] for path in paths} == kinds
    for path in tmp_path.glob("*.png"):
        assert Image.open(path).width == pytest.approx(3.3 * 250, abs=1)
        assert b"/Type3" not in path.with_suffix(".pdf").read_bytes()


def test_the_page_works_offline_in_a_browser(cli, named, need, tmp_path):
    need(shutil.which("chromium"), "needs chromium on the PATH")
    assert cli("report", *named.folders, out=tmp_path / "report.html").status == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(
            offline=True,
            permissions=["clipboard-read", "clipboard-write"],
            viewport={"width": 400, "height": 800},
        )
        page, events = context.new_page(), []
        page.on("pageerror", events.append)
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:")) or events.append(request.url)
            ),
        )
        page.goto((tmp_path / "report.html").as_uri())
        assert page.get_by_role("rowheader", name=NAME, exact=True).count() == 1
        assert page.locator("script").count() == 1
        assert page.locator(".pictures b").all_inner_texts()[:3].count("<b>ant") == 1
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        page.get_by_role("button").click()
        page.get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == named.table("latex").rstrip()
        assert not events


def test_changed_images_are_not_pictured(images):
    results = fewshot_uq.run(**images, heads="prototype")
    assert "Support set" in results.table("html")
    shutil.copy(images["ood"] / "x" / "0.png", images["id"] / "ant" / "0.png")
    assert "not at hand" in results.table("html")


def test_other_features_under_the_same_label_get_a_table_of_their_own(settings, tmp_path):
    for seed, head in enumerate(["edl", "density"]):
        fewshot_uq.run(
            **settings | {"id": blobs(5 + seed, size=60)}, heads=head, out=tmp_path / head
        )
    text = fewshot_uq.load_results(tmp_path / "edl", tmp_path / "density").table()
    assert "features [edl]" in text
    assert "Δ" not in text
