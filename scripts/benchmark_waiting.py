"""How long the commands that compute nothing take, beside importing torch.

    python scripts/benchmark_waiting.py [--results DIR] [--networks DIR] [--repeats 7]

Each is a new process. They take turns, after one round that warms the caches, and the table has
the medians. The folders are by default the small ones of the tests.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

SAMPLES = Path(__file__).parents[1] / "tests" / "formats" / "2"
YARDSTICK = "import torch"


class Command(NamedTuple):
    arguments: list[str]  # of Python
    status: int = 0


def commands(results: str, networks: str, out: str) -> dict[str, Command]:
    ours = ["-m", "fewshot_uq"]
    found = {YARDSTICK: Command(["-c", YARDSTICK]), "run --help": Command([*ours, "run", "--help"])}
    mistyped = [*ours, "run", "demo", "--heads", "iedll", "--out", out]
    found["run, a mistyped head"] = Command(mistyped, status=2)
    found["list"] = Command([*ours, "list"])
    for kind in ("heads", "methods", "steps", "datasets", "forms", "configs"):
        found[f"list {kind}"] = Command([*ours, "list", kind])
    for name, folder in (("few-shot", results), ("networks", networks)):
        for form in ("terminal", "markdown", "latex", "csv"):
            found[f"report, {name}, {form}"] = Command([*ours, "report", folder, "--format", form])
    return found


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(command: Command) -> tuple[float, float]:
    """On the clock, and of CPU time."""
    start = time.perf_counter()
    cpu_start = cpu_seconds_of_children()
    done = subprocess.run([sys.executable, *command.arguments], capture_output=True, text=True)
    if done.returncode != command.status:
        sys.exit(f"{' '.join(command.arguments)} failed:\n{done.stderr}")
    return time.perf_counter() - start, cpu_seconds_of_children() - cpu_start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--results", default=str(SAMPLES / "results"))
    parser.add_argument("--networks", default=str(SAMPLES / "networks"))
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        timed = commands(options.results, options.networks, out)
        rounds = [
            {name: seconds(command) for name, command in timed.items()}
            for _ in range(1 + options.repeats)
        ]
    clock = {name: statistics.median(x[name][0] for x in rounds[1:]) for name in timed}
    cpu = {name: statistics.median(x[name][1] for x in rounds[1:]) for name in timed}
    rows = [
        [name, clock[name], clock[name] / clock[YARDSTICK], cpu[name], cpu[name] / cpu[YARDSTICK]]
        for name in timed
    ]
    header = ["Command", "Seconds", "Times torch's", "CPU seconds", "Times torch's"]
    print(tabulate(rows, header, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
