import numpy as np
import pytest
from PIL import Image

import fewshot_uq
from fewshot_uq.report.figures import curves


def test_curves_have_the_areas_that_the_table_shows(folder):
    results = fewshot_uq.load_results(folder)
    (entry,) = results._selected({"heads": "edl", "shots": 1}).entries
    sample, means = (
        entry.sample(),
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


def test_only_the_chosen_kinds_are_written_and_captions_add_up(cli, folder, tmp_path):
    for kinds in ("reliability,roc", "risk-coverage"):
        assert cli("report", folder, figures=tmp_path, figure=kinds, ood="far").status == 0
    names = ["reliability", "roc-far", "risk-coverage"]
    assert {path.stem for path in tmp_path.glob("*.pdf")} == set(names)
    assert [x.partition(":")[0] for x in (tmp_path / "captions.txt").open()] == names
    cli("report", folder, figures=tmp_path, figure="sweep").refused("nothing to draw as sweep")


def test_one_shot_count_gives_a_dot_for_each_row(folder):
    results, options = fewshot_uq.load_results(folder), {"shots": 4, "metrics": "accuracy"}
    (axes,) = results.figures(figure="shots", **options)["shots-accuracy-3way"].axes
    assert [x.get_text() for x in axes.get_yticklabels()][::3] == ["EDL", "Density"]
    means = [dot.get_xdata()[0] for dot, *_ in axes.containers]
    assert means == pytest.approx(list(results.to_dataframe(**options)["mean"]))


def test_equal_means_do_not_hide_each_other(folder):
    (figure,) = fewshot_uq.load_results(folder).figures(figure="shots", metrics="accuracy").values()
    figure.draw_without_rendering()
    (axes,) = figure.axes
    first, second = (axes.transData.transform(x[0].get_xydata()[0]) for x in axes.containers[1:3])
    assert first[1] == second[1]
    assert (second[0] - first[0]) * 72 / figure.dpi > axes.lines[0].get_markersize()


def test_a_returned_figure_keeps_its_style_when_the_user_saves_it(named, tmp_path):
    (figure,) = named.figures(figure="reliability").values()
    figure.savefig(tmp_path / "a.pdf")
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()
    assert figure._repr_png_().startswith(b"\x89PNG")
