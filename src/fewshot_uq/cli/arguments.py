"""The command line's grammar: the flags that come from the configs, and each command's own."""

import argparse
import re
from pathlib import Path
from typing import Any, get_args

from fewshot_uq.cli.flags import Parser
from fewshot_uq.config.backbone import BACKBONE, BackboneSpec
from fewshot_uq.config.experiment import DATA
from fewshot_uq.config.fewshot import EPISODES, Config
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.config.report import EpisodeSelection, Format, NetworkSelection
from fewshot_uq.version import __version__

_SOURCE = (
    "A SOURCE is a folder, an archive, a data file, a features file or a name from 'fewshot-uq "
    "list'. Add @test, @val, @base, @all or @cat,dog to choose its classes."
)
_READING = ("data_root", "skip_corrupt", "device")


def _add_config(parser: Parser) -> None:
    about = "a YAML file or a ready config's name; flags override it"
    parser.add_argument("config", nargs="?", default=None, metavar="CONFIG", help=about)
    parser.group(DATA, _SOURCE)


def _add_model(parser: Parser) -> None:
    add = parser.group(BACKBONE).add_argument
    add("--checkpoint", metavar="FILE", action="append", help="your weights for the backbone")
    add("--checkpoint-key", metavar="KEY", help="which network, if the checkpoint has several")
    parser.add_options(BackboneSpec)


def _add_run(parser: Parser) -> None:
    _add_config(parser)
    parser.add_options(Config)
    _add_model(parser)
    add = parser.group("spreading out").add_argument
    add("--shard", metavar="I/N", help="compute share I of N, from 0; 'report' joins them")
    add("--ray", metavar="ADDRESS", help="work on a Ray cluster: its address, auto or local")


def _add_network(parser: Parser) -> None:
    _add_config(parser)
    parser.add_options(NetworkConfig)


def _add_pretrain(parser: Parser) -> None:
    _add_config(parser)
    parser.add_options(PretrainConfig)


def _add_report(parser: Parser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="results folders: runs, or the shards of one")
    add("--format", choices=get_args(Format), help="(default: by --out's ending, else terminal)")
    add("--out", metavar="FILE", type=Path, help="(default: standard output)")
    add("--figures", metavar="DIR", type=Path, help="also write the figures as PDF and PNG")
    add("--differences", action="store_true", help="list paired differences and p-values as CSV")
    parser.add_options(EpisodeSelection)
    parser.add_options(
        NetworkSelection, NetworkSelection.model_fields.keys() - EpisodeSelection.model_fields
    )


def _add_tune(parser: Parser) -> None:
    _add_config(parser)
    parser.add_options(Config, episodes="of validation classes, for each setting (default: 500)")
    _add_model(parser)
    about = "Validation data are the @val classes of --id and --ood, unless named."
    add = parser.group("tuning", about).add_argument
    add("--val-id", metavar="SOURCE")
    add("--val-ood", metavar="SOURCE", action="append")
    add("--search", metavar="OPTION=A,B", action="append", help="(default: each head's own list)")
    add("--metrics", metavar="NAME,...", help="to average (default: accuracy,conf_aupr,ood_aupr)")
    add("--per-setting", action="store_true", help="choose for each setting by itself")


def _threshold(text: str) -> float | str:
    if text != "auto" and not re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?", text):
        raise argparse.ArgumentTypeError(f"'{text}' is neither a number nor auto")
    return text if text == "auto" else float(text)


def _add_predict(parser: Parser) -> None:
    add = parser.add_argument
    given = parser.add_mutually_exclusive_group().add_argument
    given("--support", metavar="SOURCE", help="labelled examples: class folders, say")
    given("--load", metavar="DIR", type=Path, help="a classifier that --save wrote")
    add("--query", metavar="SOURCE", help="a folder of new images, or one image")
    add("--out", metavar="FILE.csv", type=Path, help="to write the answers to")
    add("--save", metavar="DIR", type=Path, help="keep the fitted classifier in this new folder")
    add("--classes", metavar="NAME,...", help="for a head that reads names: all of the classes")
    add("--head", help="(default: density)")
    add("--threshold", type=_threshold, help="a number or auto: below it is 'none of these'")
    parser.add_options(
        Config,
        [
            "outliers",
            "base",
            "calibration",
            "steps",
            *_READING,
            "backbone",
            "image_size",
            "prompt",
            "class_names",
            "protocol",
        ],
        outliers="examples of what to reject, for --threshold auto and Prior Networks",
        base="base classes, for the base-center transforms and heads that learn",
        calibration="labelled examples of other classes, for --steps and heads that learn",
        steps="temperature calibrates, and 'conformal(level=0.9)' adds sets of classes",
    )
    _add_model(parser)


def _add_extract(parser: Parser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=_SOURCE)
    parser.add_options(Config, [*_READING, BACKBONE])
    _add_model(parser)
    about = "for OOD data: bring its images down to this source's resolution"
    parser.group(BACKBONE).add_argument("--match", metavar="SOURCE", help=about)


def _add_episodes(parser: Parser) -> None:
    _add_config(parser)
    parser.add_options(Config, [DATA, EPISODES, "seed"])


def _add_list(parser: Parser) -> None:
    kinds = ["heads", "methods", "steps", "metrics", "datasets", "forms", "configs"]
    parser.add_argument("kind", nargs="?", default=None, choices=kinds)


_COMMANDS = {  # what it does, its arguments, and what it must be given as --out
    "run": ("run a benchmark and print its table", _add_run, "DIR"),
    "network": ("train whole networks, test them and print their table", _add_network, "DIR"),
    "pretrain": ("train a backbone on base classes", _add_pretrain, "DIR"),
    "report": ("make tables, figures or a page from results folders", _add_report, ""),
    "tune": ("search heads' options on validation classes", _add_tune, "FILE.yaml"),
    "predict": ("fit on a few labelled images and classify new ones", _add_predict, ""),
    "extract": ("write a backbone's features of a source to a file", _add_extract, "FILE.npz"),
    "episodes": ("write a run's episodes to files, for other code to replay", _add_episodes, "DIR"),
    "list": ("show the heads, methods, steps, data sets, forms and ready configs", _add_list, ""),
}


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="fewshot-uq",
        description="A benchmark suite for few-shot uncertainty.",
        epilog="To try it: fewshot-uq run demo --out runs/demo",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    debug: Any = {"action": "store_true", "help": "show an error's traceback"}
    parser.add_argument("--debug", **debug)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_arguments, out) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize())
        if out:
            command.add_argument("--out", metavar=out, type=Path, required=True, help="to write")
        add_arguments(command)
        command.add_argument("--debug", **debug)
    return parser
