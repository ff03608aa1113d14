"""Titles, captions, sweeps and tables across runs, as a paper takes them."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import blobs, pictures, tiny_network
from reading import NAME, parsed

import fewshot_uq

SMALL = {"ways": 3, "shots": [1, 2], "queries": 5, "episodes": 20}


@pytest.fixture(scope="module")
def results(folder):
    return fewshot_uq.load_results(folder)


@pytest.fixture(scope="module")
def swept(settings):
    return fewshot_uq.run(**settings, heads="edl,prototype(scale=30|3|10)")


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Two data sets by two backbones, in a folder each, with a scale chosen for each data set."""
    root, models = tmp_path_factory.mktemp("grid"), {name: tiny_network() for name in "AB"}
    for seed, data in enumerate(["cub", "fc100"]):
        for name, model in models.items():
            fewshot_uq.run(
                id={
                    "source": pictures([f"{data}{n}" for n in range(4)], 8, seed=seed),
                    "name": data,
                },
                backbone={"model": model, "name": name, "saw_test_classes": data == "cub"},
                heads=["protonet", f"prototype(scale={seed + 1})"],
                out=root / f"{data}-{name}",
                **SMALL,
            )
    return fewshot_uq.load_results(*sorted(root.iterdir()))


def rows(results, **options):
    return parsed(results.table("markdown", **options))


def test_tables_show_titles_and_frames_keep_stored_names(cli, folder, results):
    assert {"EDL", "Prototype (scale=21)", "Δ Density"} < rows(results).keys()
    renames = ["prototype=Ours, tuned, edl=Base", "far=CUB"]
    text = cli("report", folder, format="markdown", rename=renames, baseline="Base").out
    assert {"Base", "Ours, tuned", "Δ Ours, tuned (scale=21)"} < parsed(text).keys()
    assert "OOD (CUB)" in text
    assert results.table("csv", rename=renames) == results.table("csv")
    assert set(results.differences(rename=renames).baseline) == {"edl"}
    assert "Ours" in rows(
        results, rename="prototype(scale=21)=Ours", heads="Prototype,prototype(scale=21)"
    )


def test_a_name_of_the_users_is_not_taken_for_a_built_in_head(features):
    heads = [{"head": "protonet", "name": "iedl"}, {"head": "density", "name": "EDL"}, "edl"]
    found = rows(fewshot_uq.run(**features, heads=heads), baseline="none")
    assert list(found) == ["Head", "iedl", "EDL", "edl"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"rename": "densty=Ours"}, "'density'"),
        ({"rename": "edl=A, densty=B"}, "'density'"),
        ({"rename": "Ours"}, "NAME=TITLE"),
        ({"rename": "edl=Density"}, "one place"),
        ({"label": "a}b"}, "a label may hold"),
        ({"figure": "roc"}, "--figures DIR"),
        ({"figure": "rock", "format": "html"}, "'roc'"),
        ({"rows": "backbone", "columns": "backbone"}, "both a row and a column"),
    ],
)
def test_mistakes(cli, folder, flags, words):
    cli("report", folder, **flags).refused(words)


def test_decimals(results):
    mean = results.to_dataframe(heads="edl", metrics="accuracy")["mean"][0]
    for count in (0, 3):
        assert rows(results, decimals=count, heads="edl")["EDL"][0].startswith(
            f"{mean:.{count}f} ±"
        )


def test_notes_can_be_left_out_but_not_warnings(grid):
    options = {"backbone": "A", "columns": "dataset", "caption": "Mine.", "label": "tab:a_b"}
    whole, bare = (grid.table("latex", **options, notes=x) for x in (True, False))
    assert "\\caption{Mine.}\n\\label{tab:a_b}" in bare
    assert "On CUB, A at 12 px: pretraining saw the test classes: yes" in bare
    assert all(words in whole and words not in bare for words in ("positive class", r"95\%"))
    assert re.findall(r"label{(.*)}", grid.table("latex", label="t")) == [
        "t",
        "t-2",
        "t-3",
        "t-4",
    ]


def test_data_sets_and_backbones_side_by_side(grid):
    options = {
        "metrics": "nll",
        "baseline": "none",
        "rename": [f"prototype(scale={x})=Ours" for x in (1, 2)],
    }
    text = grid.table("markdown", columns="dataset,backbone", **options)
    assert text.count("| Head |") == 1
    assert re.findall(r"(\w+, [AB])<br>", text) == ["CUB, A", "CUB, B", "FC100, A", "FC100, B"]
    frame = grid.to_dataframe(metrics="nll").query("head != 'protonet'")
    assert [re.search(r"[0-9.]+", x)[0] for x in parsed(text)["Ours"]] == [
        f"{x:.2f}" for x in frame["mean"]
    ]
    assert "scale of Ours: 1.0 at 3w1s on CUB, A" in text
    for columns, titles in {
        "dataset": "[AB] on CUB and FC100",
        "backbone": "\n(?:CUB|FC100)",
    }.items():
        assert len(re.findall(rf"{titles}\. ", grid.table("markdown", columns=columns))) == 2
    assert len(grid.figures(columns="dataset", figure="shots", metrics="nll")) == 4


def test_features_files_of_one_name_and_size_are_two_data_sets(tmp_path):
    for seed in (0, 1):
        fewshot_uq.run(id=blobs(seed), heads="protonet", **SMALL, out=tmp_path / f"r{seed}")
    text = fewshot_uq.load_results(*sorted(tmp_path.iterdir())).table(columns="dataset")
    assert "features on arrays [r0] and arrays [r1]" in text


def test_a_sweep_has_a_compact_table_in_the_order_of_its_values(swept):
    assert swept.table("markdown").count("| Head |") == 1
    only = {"heads": "prototype(scale=3|10|30)"}
    assert list(found := rows(swept, **only)) == ["scale", "3", "10", "30"]
    mean = swept.to_dataframe(heads="prototype(scale=10)", metrics="conf_aupr:max_prob")["mean"][0]
    assert f"{mean:.2f}" in found["10"][1]
    assert {"EDL", "Δ 30"} < rows(swept, baseline="edl").keys()
    for options in {"sweeps": False}, {"heads": "edl,prototype(scale=3),prototype(scale=10)"}:
        assert "Δ Prototype (scale=3)" in rows(swept, **options)


def test_a_sweeps_figures_show_each_metric_against_the_option(swept):
    figures = swept.figures(figure="sweep", metrics="nll,ood_aupr", ood="far")
    assert list(figures) == ["sweep-prototype-scale-nll", "sweep-prototype-scale-ood_aupr-far"]
    (axes,) = figures["sweep-prototype-scale-nll"].axes
    assert [x.get_text() for x in axes.get_xticklabels()] == ["3", "10", "30"]
    frame = swept.to_dataframe(heads="prototype(scale=3|10|30)", metrics="nll", shots=4)
    line, _, (bars,) = axes.containers[1]
    assert list(line.get_ydata()) == pytest.approx(list(frame["mean"]))
    assert [(x[1, 1] - x[0, 1]) / 2 for x in bars.get_segments()] == pytest.approx(list(frame.ci95))


def test_a_later_command_extends_a_sweep(features, tmp_path):
    for heads in ("prototype(scale=2)", "prototype(scale=2|3)", "prototype(scale=1|4)"):
        fewshot_uq.run(**features, heads=heads, out=tmp_path)
    assert list(rows(fewshot_uq.load_results(tmp_path))) == ["scale", "1", "2", "3", "4"]


def test_a_notebook_shows_the_table(named):
    shown = named._repr_html_()
    assert f"{named.to_dataframe()['mean'][0]:.2f}" in shown
    assert "<script>" not in shown


@pytest.mark.parametrize("layout", ["onecolumn", "twocolumn"])
def test_the_tables_compile_with_captions_of_three_lines(
    results, swept, grid, need, tmp_path, layout
):
    need(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdflatex and pdftotext")
    tables = [
        results.table("latex", label="tab:main", rename={"edl": "λ₁ Σ ϵ ≤ 10⁻³ " + NAME}),
        swept.table("latex", heads="prototype(scale=3|10)", shots=1, ood="far", rename="scale=τ_1"),
        grid.table("latex", columns="dataset,backbone", caption=NAME, wrap=6),
    ]
    body = "\\clearpage\n".join(tables).replace("}\n\\smallskip", "}\nEND\\par\\smallskip")
    start = (
        rf"\documentclass[{layout}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
    )
    (tmp_path / "a.tex").write_text(f"{start}\n{body}\\end{{document}}", "utf-8")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, input=b"")
    assert b"Overfull" not in log
    assert "tab:main" in (tmp_path / "a.aux").read_text()
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "a.pdf", "-"], text=True)
    lines = [caption.count("\n") for caption in re.findall(r"(?s)Table [0-9]:.*?END", text)]
    assert len(lines) == 3
    assert max(lines) <= 3


def test_a_head_stands_in_every_sweep_and_comparison_that_it_was_named_in(features):
    chosen = "prototype(scale=5,transform=center)"
    heads = [
        chosen,
        "protonet",
        chosen.replace("5", "1|5.0"),
        chosen.replace("center", "center|unit"),
    ]
    heads += [{"head": "prototype", "transform": "center", "scale": np.array([5, 9])}]
    text = fewshot_uq.run(**features, heads=heads).table(
        "markdown", caption="Mine", baseline="none"
    )
    main, by_scale, by_transform = (list(parsed(x)) for x in text.split("Mine (")[:-1])
    assert main == ["Head", "Prototype (scale=5, transform=center)", "ProtoNet"]
    assert by_scale == ["scale", "1", "5", "9"]
    assert by_transform == ["transform", "center", "unit"]


def test_a_sweeps_baseline_and_other_figures(swept):
    assert swept.table("markdown", baseline="edl").count("| EDL |") == 1
    assert swept.table(heads="Prototype") == swept.table(heads="prototype(scale=3|10|30)")
    options = {"baseline": "edl", "metrics": "accuracy", "shots": 1}
    by_option, by_head = swept.figures(figure="sweep,shots", **options).values()
    level = swept.to_dataframe(heads="edl", metrics="accuracy", shots=1)["mean"].item()
    assert by_option.axes[0].lines[-1].get_ydata()[0] == level
    assert by_head.axes[0].get_yticklabels()[1].get_text() == "Prototype (scale=3)"


def test_files_that_only_look_like_one_data_set_are_not_joined(tmp_path):
    for seed, name in enumerate("ab"):
        source = {"source": blobs(seed), "name": name}
        fewshot_uq.run(id=source, heads="protonet", **SMALL, out=tmp_path / name)
    results = fewshot_uq.load_results(tmp_path / "a", tmp_path / "b")
    with pytest.raises(fewshot_uq.InputError, match="a and b have the same sizes"):
        results.table("latex", rows="backbone", notes=False)
    assert "In-distribution: X" in results.table("latex", rows="backbone", rename="a=X,b=X")
    assert set(results.to_dataframe(columns="dataset").dataset) == {"a", "b"}


def test_a_saved_figures_caption_has_the_warnings(grid, tmp_path):
    grid.save_figures(tmp_path, figure="shots", metrics="nll", backbone="A")
    lines = (tmp_path / "captions.txt").read_text().splitlines()
    assert ["saw the test classes: yes" in line for line in lines] == [True, False]
