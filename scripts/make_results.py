"""Regenerate results/leaderboard and results/studies.

    python scripts/make_results.py CONV4.pth [--id mini-imagenet] [--ood cub] [--only PAGE ...]

CONV4.pth is the public checkpoint that results/README.md names. Everything resumes from runs/,
which also gets the pretrained backbones.
"""

import argparse
import logging

import leaderboard
import studies
from experiments import ROOT, Experiments

PAGES = {
    "leaderboard/resnet12": leaderboard.resnet12,
    "leaderboard/conv4": leaderboard.conv4,
    "leaderboard/resnet18": leaderboard.resnet18,
    "leaderboard/maml": leaderboard.maml,
    "leaderboard/protocols": leaderboard.protocols,
    "leaderboard/leads": leaderboard.leads,
    "studies/transduction": studies.transduction,
    "studies/calibration": studies.calibration,
    "studies/shift": studies.shift,
    "studies/precision": studies.precision,
}


def main() -> None:
    options = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    options.add_argument("conv4")
    options.add_argument("--id", default="mini-imagenet")
    options.add_argument("--ood", default="cub")
    options.add_argument("--only", nargs="+", choices=PAGES, default=PAGES, metavar="PAGE")
    arguments = options.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fewshot_uq").setLevel(logging.INFO)
    experiments = Experiments(arguments.conv4, arguments.id, arguments.ood)
    for name in arguments.only:
        sections = PAGES[name](experiments)
        page = "\n".join(f"## {title}\n\n{text.strip()}\n" for title, text in sections.items())
        (ROOT / "results" / f"{name}.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
