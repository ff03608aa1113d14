import json
import subprocess
import sys
from pathlib import Path

from fewshot_uq.cli.outlines import outline, step_outlines
from fewshot_uq.data.catalogue import NAMED_SETS
from fewshot_uq.data.named import named_reader
from fewshot_uq.methods.catalogue import METHODS
from fewshot_uq.steps import step_classes

FORMATS = Path(__file__).parents[1] / "formats"
PROGRAM = """
import json, sys
from fewshot_uq.cli import main

for arguments, status, unwanted in json.load(sys.stdin):
    assert main(arguments) == status, arguments
    assert not sys.modules.keys() & unwanted, (arguments, sys.modules.keys() & unwanted)
"""
TO_COMPUTE = ["torch", "numba", "timm"]
TO_DRAW = ["matplotlib", "sklearn", "scipy.stats"]


def test_what_computes_nothing_loads_no_torch(tmp_path):
    mistakes = [
        ["run", "demo", "--heads", "iedll"],
        ["run", "demo", "--steps", "temprature"],
        ["run", "demo", "--ways", "many"],
        ["run", "dmeo"],
        ["network", "gaussians", "--methods", "knn"],
        ["network", "gaussians", "--metrics", "acuracy"],
        ["pretrain", "conv"],
    ]
    folders = [FORMATS / version / kind for version in "12" for kind in ("results", "networks")]
    formats = ["terminal", "markdown", "latex", "csv"]
    tables = [["report", str(folder), "--format", x] for folder in folders for x in formats]
    pages = [["report", str(folder), "--format", "html"] for folder in folders[:2]]
    cases = [([*x, "--out", str(tmp_path)], 2, [*TO_COMPUTE, "numpy"]) for x in mistakes]
    cases += [(x, 0, [*TO_COMPUTE, *TO_DRAW, "fewshot_uq.data.readers"]) for x in tables]
    cases.append((["list"], 0, [*TO_COMPUTE, *TO_DRAW]))
    cases += [(x, 0, TO_COMPUTE) for x in pages]
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, input=json.dumps(cases), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "There is no head 'iedll'. Did you mean 'iedl'?" in done.stderr


def of_imported(kind):
    return kind.__doc__.partition("\n")[0], list(kind.model_fields)


def test_what_is_read_from_source_is_what_the_classes_say():
    for method in METHODS.values():
        for kind in filter(None, [method.head, method.network]):
            assert outline(kind.__module__, kind.__name__) == of_imported(kind)
    assert step_outlines() == {name: of_imported(kind) for name, kind in step_classes().items()}


def test_every_listed_data_set_has_a_reader():
    assert [name for name in NAMED_SETS if named_reader(name) is None] == []
