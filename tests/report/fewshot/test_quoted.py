"""Rows from other papers."""

import pandas as pd
import pytest
from reading import NAME, parsed

import fewshot_uq
from fewshot_uq import InputError

HEADER = "head,n_way,n_shot,metric,mean,ci95"
CLEAN = f"""{HEADER},ood,cite
Theirs,3,1,accuracy,99.90,0.20,,lee_2020
Theirs,3,4,ood_aupr,70.25,,far,
"""


@pytest.fixture(scope="module")
def results(folder):
    return fewshot_uq.load_results(folder)


def saved(tmp_path, text, encoding="utf-8"):
    (tmp_path / "q.csv").write_bytes(text.encode(encoding))
    return tmp_path / "q.csv"


def test_quoted_rows_are_marked_cited_and_never_ranked(cli, folder, results, tmp_path):
    path = saved(tmp_path, CLEAN)
    text = cli("report", folder, quoted=path, format="markdown").out
    rows = parsed(text)
    assert rows.pop("Theirs ‡") == ["99.90 ± 0.20", *["-"] * 5, "70.25", "-"]
    assert rows == parsed(results.table("markdown")) and "‡ Quoted" in text
    latex = results.table("latex", quoted=path, decimals=3)
    assert r"Theirs $\ddagger$~\cite{lee_2020} & $99.90{\scriptstyle\,\pm\,0.20}$" in latex
    frame = results.to_dataframe(quoted=path).query("quoted")
    assert frame[["head", "n_shot", "ood", "mean"]].to_numpy().tolist() == [
        ["Theirs", 1, "", 99.9],
        ["Theirs", 4, "far", 70.25],
    ]
    assert cli("report", folder, quoted=path, out=path).status != 0
    assert path.read_text() == CLEAN


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("n_way,n_shot", "N-way,K-shot"), "utf-8"),
        ("Table 2, as printed\n\n" + CLEAN.replace(",", "\t") + "\t\t\n", "utf-16"),
        (
            "Year, Method, Ways, Shots, Metric, Mean, CI95, OOD, Citation\n"
            "2020, Theirs, 3-way, 1.0, Acc., 99.9%, ± 0.2, n/a, lee_2020\n"
            "2020, Theirs, 3, 4-shot, OOD AUPR, 70.25, -, Far\n",
            "cp1252",
        ),
    ],
)
def test_a_file_as_people_save_it(results, tmp_path, text, encoding):
    expected = results.table("latex", quoted=saved(tmp_path, CLEAN))
    assert results.table("latex", quoted=pd.read_csv(tmp_path / "q.csv")) == expected
    assert results.table("latex", quoted=saved(tmp_path, text, encoding)) == expected


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("A,5,1,accuracy,60,1", "line 3: accuracy of 'A' fits no column.*3-way 1-shot"),
        ("A,3,1,brier,60,1", "line 3: brier of 'A' fits no column.*--metrics"),
        ("A,3,1,ood_aupr,60,1", "line 3.*far or held-out.*'ood'"),
        ("A,3,1,acuracy,60,1", "line 3.*'accuracy'"),
        ("A,3,1,accuracy,0.6,0.01", "line 3.*in percent"),
        ("A,3,1,accuracy,sixty,1", "line 3: mean"),
        ("A,3,1,accuracy,,1", "line 3: 'mean' is missing"),
        ("A,3,1,accuracy,60,5,0,2", "line 3: more cells"),
        ("B,3,1,accuracy,61,1", "line 3: 'B' already has"),
    ],
)
def test_a_row_at_fault_is_named(results, tmp_path, row, words):
    with pytest.raises(InputError, match=words):
        results.table(quoted=saved(tmp_path, f"{HEADER}\nB,3,1,accuracy,60,1\n{row}\n"))


def test_a_users_words_stay_text(results):
    row = {"head": NAME, "n_way": 3, "n_shot": 1, "metric": "accuracy", "mean": 50, "ci95": 1}
    assert "<i>" not in "".join(parsed(results.table("markdown", quoted=pd.DataFrame([row]))))
    with pytest.raises(InputError, match="cite"):
        results.table("latex", quoted=pd.DataFrame([row | {"cite": r"a}\input{b"}]))
