import subprocess
import sys
from typing import Literal

import pytest

from fewshot_uq.cli.arguments import build_parser
from fewshot_uq.cli.flags import Parser
from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.config.options import option


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "fewshot_uq", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--episodes-from" in done.stdout
    assert not any(name in done.stderr for name in ("torch", "numpy", "pandas"))


def test_list(cli):
    assert all(
        name in cli("list").out for name in ("iedl", "lambda1", "mini-imagenet", "published")
    )
    assert "iedl" not in cli("list", "datasets").out
    assert "ood_fpr95" in cli("list", "metrics").out


def test_a_field_gives_the_flag_the_key_and_the_help():
    class Extended(Config):
        flavour: Literal["plain", "salted"] = option("how it tastes", "plain")

    (parser := Parser()).add_options(Extended)
    assert "how it tastes (default: plain)" in " ".join(parser.format_help().split())
    given = vars(
        parser.parse_args(
            ["--id", "a", "--ood", "b", "--flavour", "salted", "--no-match-resolution"]
        )
    )
    config = Extended.load(None, given)
    assert (config.flavour, config.match_resolution) == ("salted", False)


@pytest.mark.parametrize(("command", "model"), [("run", Config), ("network", NetworkConfig)])
def test_every_key_is_a_flag(command, model, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--help"])
    shown = capsys.readouterr().out
    assert [key for key in model.model_fields if f"--{key.replace('_', '-')}" not in shown] == [
        "format_version"
    ]
