"""The docs' examples run, and their links and lists are true."""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pytest
from helpers import NETWORK_METHODS

import fewshot_uq
from fewshot_uq import dirichlet
from fewshot_uq.backbones.families import FAMILIES
from fewshot_uq.cli.arguments import build_parser
from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.files import list_configs
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.config.shift import CORRUPTIONS
from fewshot_uq.data.catalogue import NAMED_SETS
from fewshot_uq.metrics.catalogue import METRICS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "episodes/README.md", *ROOT.glob("docs/*.md")]
PAGES += ROOT.glob("results/**/README.md")
WALKTHROUGH = ROOT / "docs" / "walkthrough.md"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page != WALKTHROUGH],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(block, names)
    assert "±" in capsys.readouterr().out


def test_the_walkthrough_ends_in_a_paper(cli, need, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(WALKTHROUGH, "(?:python|yaml|csv)"):
        Path(block.split()[1]).write_text(block)  # its first line is a comment with its name
    for command in "".join(blocks(WALKTHROUGH, "sh")).splitlines():
        outcome = cli(*shlex.split(command)[1:])
        assert outcome.status == 0, outcome.err
    need(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdflatex and pdftotext")
    Path("paper.tex").write_text(*blocks(WALKTHROUGH, "latex"))
    for _ in range(2):
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, input=b"")
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True)
    seeds = [fewshot_uq.load_results(path) for path in Path("runs").glob("seed*")]
    ours = sum(x.to_dataframe(heads="log_loss")["mean"][0] for x in seeds) / 3
    for words in ("Ours by λ", "I-EDL", f"{ours:.1f}", "3 runs", "Average", "[1]", "78.4"):
        assert words in " ".join(text.split())
    assert ours > 60


@pytest.mark.slow
def test_the_notebook_shows_tables_and_a_figure(need, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "walkthrough.ipynb", 4)
    nbclient.NotebookClient(notebook).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [kind for output in outputs for kind in output.get("data", ())]
    assert (shown.count("text/html"), shown.count("image/png")) == (3, 1)
    need(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdflatex and pdftotext")
    paper = tmp_path / "runs" / "walkthrough" / "paper.pdf"
    text = subprocess.check_output(["pdftotext", paper, "-"], text=True)
    assert all(words in text for words in ("Ours", "Theirs", "Average"))


def test_commands_parse_and_configs_load(tmp_path):
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if re.match(r"\S*fewshot-uq ", line)
    ]
    assert len(commands) > 10
    for command in commands:
        assert build_parser().parse_args(command).command == command[0]
    for block in (block for page in PAGES for block in blocks(page, "yaml")):
        (tmp_path / "c.yaml").write_text(block)
        if "network:" in block:
            assert NetworkConfig.load(tmp_path / "c.yaml", {}).methods
        else:
            assert Config.load(tmp_path / "c.yaml", {"id": "a", "ood": "b"}).heads
    assert [NetworkConfig.load(name, {}).network for name in list_configs("network")] == [
        "vgg16_dropout",
        "mlp",
        "convnet",
        "convnet",
    ]
    assert all(Config.load(name, {}).heads for name in list_configs())


@pytest.mark.parametrize("script", sorted(ROOT.glob("scripts/*.py")), ids=lambda path: path.name)
def test_scripts_find_what_they_import(script, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    assert runpy.run_path(str(script))["__doc__"]


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
                assert anchor in [h.lower().replace(" ", "-").replace("`", "") for h in headings], (
                    page,
                    anchor,
                )


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("configuration", Config.model_fields),
        ("heads", fewshot_uq.list_heads()),
        ("networks", [*NetworkConfig.model_fields, *NETWORK_METHODS, *list_configs("network")]),
        ("pretraining", [*PretrainConfig.model_fields, *list_configs("pretrain")]),
        ("backbones", [family.name for family in FAMILIES]),
        ("data", NAMED_SETS),
        ("conditions", CORRUPTIONS),
        ("reports", fewshot_uq.Results._figure_kinds),
        ("protocol", METRICS),
        ("python", dirichlet.__all__),
    ],
)
def test_pages_list_everything(page, names):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    assert [name for name in names if f"`{name}`" not in text] == []
