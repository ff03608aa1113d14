"""Tables, pages and figures of whole networks."""

import io
import shutil
import statistics
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import network_arrays, pictures, train_networks
from markdown_it import MarkdownIt

import fewshot_uq
from fewshot_uq import InputError

NAME = "=a_b & 5% <i>|</i> $x^2$ #~{\\} *é*"


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return network_arrays(tmp_path_factory.mktemp("arrays"))


@pytest.fixture(scope="module")
def folder(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    train_networks(folder, settings, methods="edl,softmax(seeds=1, epochs=2)", seeds=3)
    return folder


def cells(markdown):
    """The text of each table row, as a Markdown reader shows it."""
    rows = []
    for token in MarkdownIt("commonmark").enable("table").parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and token.level > 1:
            rows[-1].append("".join(c.content if c.type == "text" else " " for c in token.children))
    return {row[0]: row[1:] for row in rows}


def test_mean_and_standard_deviation_over_seeds(folder):
    results = fewshot_uq.load_network_results(folder)
    values = results.per_seed(methods="edl", metrics="ood_aupr:alpha0").value
    assert values.nunique() == 3
    table = results.table("markdown")
    rows = cells(table)
    assert rows["EDL"][:2] == ["3", "3"] and rows["Softmax"][:2] == ["1", "2"]
    assert rows["EDL"][-1] == f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"
    assert "±" not in "".join(rows["Softmax"])
    for words in (
        "mean ± standard deviation over seeds",
        "own score is alpha0 (Softmax: max\\_prob), positive class in-distribution, chance is 66.7",
    ):
        assert words in table
    assert set(results.to_dataframe().score) == {
        "",
        "max_prob",
        "max_alpha",
        "alpha0",
        "entropy",
        "expected_entropy",
        "mutual_information",
        "differential_entropy",
    }


def test_a_score_that_a_method_lacks_is_a_dash(cli, folder):
    rows = cells(cli("report", folder, format="markdown", metrics="ood_auroc:alpha0").out)
    assert rows["Method"][-1] == "OOD AUROC, ood.npz alpha0" and rows["Softmax"][-1] == "-"


def test_seeds_in_other_folders_join_and_other_settings_stand_apart(settings, folder, tmp_path):
    train_networks(tmp_path / "a", settings, seeds=2)
    train_networks(tmp_path / "b", settings, seed=1, seeds=2, note="Elsewhere")
    joined = fewshot_uq.load_network_results(tmp_path / "a", tmp_path / "b")
    whole = fewshot_uq.load_network_results(folder).per_seed(methods="edl")
    assert joined.per_seed().equals(whole) and "Elsewhere." in joined.table()
    train_networks(tmp_path / "c", settings, seed=2, epochs=1)
    rows = cells(fewshot_uq.load_network_results(tmp_path / "a", tmp_path / "c").table("markdown"))
    assert rows["EDL [a]"][:2] == ["2", "3"] and rows["EDL [c]"][:2] == ["1", "1"]
    train_networks(tmp_path / "d", settings, batch_size=16)
    both = fewshot_uq.load_network_results(tmp_path / "a", tmp_path / "d")
    assert both.table("markdown").count("| Method |") == 2
    assert "rate 0.01; batches of 16" in both.table("markdown")
    assert both.to_dataframe(metrics="accuracy").method.is_unique


def test_methods_gather_in_one_folder_and_old_figures_leave(settings, tmp_path):
    fewshot_uq.run_network(out=tmp_path, **settings)
    results = fewshot_uq.run_network(out=tmp_path, **settings | {"methods": "softmax"})
    assert list(results.to_dataframe(metrics="accuracy").method) == ["edl", "softmax"]
    (tmp_path / "figures" / "mine.png").touch()
    assert (tmp_path / "figures" / "densities-edl.png").exists()
    other = {"methods": "softmax", "ood": settings["ood"].with_name("outliers.npz")}
    fewshot_uq.run_network(out=tmp_path, **settings | other)
    names = {path.stem for path in tmp_path.glob("figures/*.png")}
    assert names == {"learning", "roc-outliers-npz", "mine"}


def test_published_figures_stand_beside_their_own_data_only(tmp_path):
    images = np.stack(list(pictures("abc", 10).values()))

    def source(part, name):
        rows = np.concatenate(part), np.repeat(range(len(part)), part.shape[1])
        return {"source": rows, "name": name}

    settings = {"id": source(images[:2, :6], "mnist"), "test": source(images[:2, 6:], "mnist")}
    settings["ood"] = [source(images[2:], name) for name in ("Fashion-MNIST", "omniglot")]
    settings |= {"network": "mlp", "methods": "iedl,softmax", "epochs": 1, "show_published": True}
    settings["metrics"] = "ood_aupr:max_prob,ood_aupr:alpha0,ood_auroc:entropy"
    results = train_networks(tmp_path / "a", settings, noise=[0, 3], pixel_range=(-1, 1))
    clean, noisy = map(cells, results.table("markdown").split("mlp on MNIST. "))
    assert "mlp on MNIST, noise 3. " in results.table("markdown")
    assert clean["I-EDL ‡"][2:] == ["98.89", "98.86", "-", "-", "-", "-"]
    assert (clean["Softmax ‡"][-1], noisy["Softmax ‡"][-1]) == ("98.8", "58.4")
    assert "I-EDL ‡" not in noisy and "‡" not in results.table(published=False)
    theirs = {"method": "X", "metric": "ood_aupr:alpha0", "ood": "omniglot", "mean": 90, "ci95": 1}
    with pytest.raises(fewshot_uq.InputError, match="column 'noise'"):
        results.table(quoted=pd.DataFrame([theirs]))
    quoted = pd.DataFrame([theirs | {"noise": 3}])
    assert results.table("markdown", quoted=quoted).count("90 ± 1") == 1
    assert results.to_dataframe(quoted=quoted).query("quoted").method.item() == "X"
    assert "‡" not in train_networks(tmp_path / "b", settings, noise=3).table()
    baseline = train_networks(tmp_path / "c", settings, methods="dropout").table("markdown")
    assert "five OOD images" in baseline and "five OOD images" not in results.table("markdown")


def test_names_stay_text_in_every_format(settings, need, tmp_path):
    names = {key: {"source": settings[key], "name": NAME} for key in ("id", "ood")}
    methods = [{"method": "edl", "name": NAME}]
    results = train_networks(tmp_path, settings | names, methods=methods, note=NAME, seeds=2)
    rows = cells(results.table("markdown"))
    assert NAME in rows and NAME in rows["Method"][-1]
    assert set(pd.read_csv(io.StringIO(results.table("csv"))).method) == {f"'{NAME}"}
    page = results.table("html")
    assert "<i>" not in page and page.count("data:image/png") == 3

    need(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdflatex and pdftotext")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(
        f"{preamble}\n{results.table('latex')}\\end{{document}}", "utf-8"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, input=b"")
    text = "".join(
        subprocess.check_output(["pdftotext", tmp_path / "t.pdf", "-"], text=True).split()
    )
    assert text.count("&5%<i>|</i>$x") >= 4
    assert f"{results.to_dataframe()['mean'][0]:.2f}" in text


def test_mistakes_in_a_report(cli, folder, features, tmp_path):
    cli("report", folder, methods="iedl").refused("no method 'iedl'", "'edl'")
    cli("report", folder, metrics="ood_aupr:alpha").refused("Did you mean 'ood_aupr:alpha0'")
    cli("report", folder, tmp_path / "typo").refused("typo is not a results folder")
    cli("report", folder, ood="cub").refused("no OOD set 'cub'")
    cli("report", folder, shots=1).refused("--shots does not apply to whole-network")
    cli("report", folder, differences=True).refused("--differences does not apply")
    cli("report", folder, out=folder / "summary.csv").refused("belongs to a results folder")
    fewshot_uq.run(**features, out=tmp_path)
    cli("report", tmp_path, methods="edl").refused("--methods does not apply to few-shot")
    cli("report", tmp_path, folder).refused("holds whole-network results")
    with pytest.raises(InputError, match="holds few-shot results"):
        fewshot_uq.load_network_results(tmp_path)


def test_the_wording_and_the_figures_can_be_chosen(folder):
    results = fewshot_uq.load_network_results(folder)
    options = {"rename": "edl=Ours", "caption": "Mine.", "decimals": 1, "notes": False}
    text = results.table("markdown", **options)
    assert cells(text)["Ours"][2].startswith(f"{results.to_dataframe()['mean'][0]:.1f} ±")
    assert "|\n\nMine.\n" in text and "Adam" not in text
    (figure,) = results.figures(figure="learning", **options).values()
    assert [x.get_text() for x in figure.legends[0].texts] == ["Ours", "Softmax"]
