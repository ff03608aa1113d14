"""A report replaces its own files, and nobody else's."""

from pathlib import Path

import matplotlib.figure
import pytest
from helpers import snapshot

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.report.written import is_our_report

FORMATS = Path(__file__).parents[1] / "formats"
SHOTS = {"figure": "shots", "metrics": "accuracy", "shift": "none"}
NAME = "shots-accuracy-2way"


@pytest.fixture(scope="module")
def results():
    return fewshot_uq.load_results(FORMATS / "2" / "results")


@pytest.mark.parametrize("name", ["captions.txt", f"{NAME}.pdf", f"{NAME}.png"])
@pytest.mark.parametrize("was_ours", [False, True])
def test_a_users_file_stops_the_figures_before_any_is_written(results, tmp_path, name, was_ours):
    if was_ours:
        results.save_figures(tmp_path, **SHOTS)
    if name == "captions.txt":
        (tmp_path / name).write_text("fig1: My own caption.\n")
    else:
        matplotlib.figure.Figure().savefig(tmp_path / name)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=name):
        results.save_figures(tmp_path, **SHOTS)
    assert snapshot(tmp_path) == before


def test_our_own_figures_are_replaced_whatever_is_left_of_them(results, tmp_path):
    results.save_figures(tmp_path, **SHOTS)
    for deleted in "captions.txt", "shots*":
        for path in tmp_path.glob(deleted):
            path.unlink()
        assert all(path.exists() for path in results.save_figures(tmp_path, **SHOTS))


def test_figures_that_were_saved_unsigned_are_replaced(results, tmp_path):
    figure = results.figures(**SHOTS)[NAME]
    figure.savefig(tmp_path / f"{NAME}.pdf", metadata={"CreationDate": None})
    figure.savefig(tmp_path / f"{NAME}.png")
    (tmp_path / "captions.txt").write_text(f"{NAME}: As it was worded then.\n")
    assert all(b"fewshot-uq" in x.read_bytes() for x in results.save_figures(tmp_path, **SHOTS))


@pytest.mark.parametrize("format", ["terminal", "markdown", "latex", "csv", "html"])
def test_a_report_is_known_again_but_not_a_text_that_it_was_pasted_into(results, tmp_path, format):
    path, networks = tmp_path / "out", fewshot_uq.load_network_results(FORMATS / "2" / "networks")
    for report in results, networks:
        for options in {}, {"caption": "Mine", "notes": False, "wrap": 1}:
            text = report.table(format, figure="shift", **options)
            path.write_text(text, "utf-8")
            assert is_our_report(path)
    path.write_text(f"Results\n\n{text}", "utf-8")
    assert not is_our_report(path)


def test_other_files_are_not_taken_for_reports(cli, results, tmp_path):
    texts = ["| a | b |\n| :-- | --: |\n| 1 | 2 |\n\nMine.\n", "backbone,head\na,b\n", "Notes.\n"]
    texts += [results.table("latex") + "More text.\n", results.table("markdown") + "\n# Mine\n"]
    for text in texts:
        (tmp_path / "mine").write_text(text, "utf-8")
        assert not is_our_report(tmp_path / "mine")
    swept = FORMATS / "1" / "pretraining" / "results"
    assert cli("report", swept, differences=True, out=tmp_path / "d.csv").status == 0
    assert is_our_report(tmp_path / "d.csv")
