"""The command line's grammar. A flag left out is absent, so that the config's value stands."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from fewshot_uq.errors import InputError
from fewshot_uq.version import __version__

_SOURCE = (
    "A SOURCE is a folder, an archive, a data file, a features file or a name from 'fewshot-uq "
    "list'. Add @test, @val, @base, @all or @cat,dog to choose its classes."
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def _add_reading(group: Any) -> None:
    group.add_argument(
        "--data-root", metavar="DIR", help="also look here for data and listed images"
    )
    group.add_argument("--skip-corrupt", action="store_true", help="leave out unreadable images")


def _add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config",
        nargs="?",
        default=None,
        metavar="CONFIG",
        help="a YAML file or a ready config's name; flags override it",
    )
    group = parser.add_argument_group("data", _SOURCE)
    group.add_argument("--id", metavar="SOURCE", help="the in-distribution data")
    group.add_argument(
        "--ood", metavar="SOURCE", action="append", help="OOD data, or held-out; repeat for several"
    )
    _add_reading(group)


def _add_backbone(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("backbone")
    add = group.add_argument
    add(
        "--backbone",
        metavar="NAME",
        action="append",
        help="a timm or Hugging Face name, file.py:factory or package:factory "
        "(default: resnet18.a1_in1k)",
    )
    add("--checkpoint", metavar="FILE", action="append", help="your weights for the backbone")
    add("--checkpoint-key", metavar="KEY", help="which network, if the checkpoint has several")
    add("--image-size", metavar="PX", help="the backbone's input size (default: its own)")
    add(
        "--saw-test-classes",
        choices=["yes", "no", "unknown"],
        help="state whether its pretraining saw the test classes",
    )
    add("--device", help="auto (default), cpu, cuda, cuda:1, ...")
    return group


def _add_episodes(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("episodes")
    add = group.add_argument
    add("--ways", metavar="N,...", help="classes an episode (default: 5,10)")
    add("--shots", metavar="K,...", help="support images a class (default: 1,5,20)")
    add("--queries", metavar="Q", help="query images a class (default: the larger of 15 and K)")
    add("--episodes", metavar="COUNT", help="for each setting (default: 10000)")
    add("--seed", help="(default: 0)")
    add("--sampler", choices=["standard", "learn2learn"], help="(default: standard)")
    return group


def _add_run(parser: argparse.ArgumentParser) -> None:
    _add_data(parser)
    _add_backbone(parser).add_argument(
        "--match-resolution",
        action=argparse.BooleanOptionalAction,
        help="bring OOD images down to the in-distribution resolution (default: on)",
    )
    _add_episodes(parser).add_argument(
        "--episodes-from", metavar="DIR", help="replay episode files"
    )
    add = parser.add_argument_group("fitting").add_argument
    add("--heads", metavar="HEAD,...", help="names, or 'iedl(lambda1=0.05)' (default: edl,iedl)")
    add("--protocol", choices=["paper"], help="(default: paper)")
    add("--solver", choices=["auto", "torch"], help="auto takes the compiled kernel on a CPU")
    add(
        "--precision",
        choices=["float32", "float64"],
        help="of features and weights (default: float32)",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the results folder")


def _add_extract(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=_SOURCE)
    _add_reading(parser)
    _add_backbone(parser).add_argument(
        "--match",
        metavar="SOURCE",
        help="for OOD data: bring its images down to this source's resolution",
    )
    parser.add_argument("--out", metavar="FILE.npz", type=Path, required=True)


def _add_export(parser: argparse.ArgumentParser) -> None:
    _add_data(parser)
    _add_episodes(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True)


def _add_list(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", default=None, choices=["heads", "datasets", "configs"])


_COMMANDS = {
    "run": ("run a benchmark and print its table", _add_run),
    "extract": ("write a backbone's features of a source to a file", _add_extract),
    "episodes": ("write a run's episodes to files, for other code to replay", _add_export),
    "list": ("show the heads, data sets and ready configs", _add_list),
}


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fewshot-uq",
        description="A benchmark suite for few-shot uncertainty.",
        epilog="To try it: fewshot-uq run demo --out runs/demo",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_arguments) in _COMMANDS.items():
        add_arguments(commands.add_parser(name, help=summary, description=summary.capitalize()))
    return parser
