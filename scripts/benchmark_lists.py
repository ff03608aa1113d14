"""CPU time and memory of reading a list of images, by its length.

    python scripts/benchmark_lists.py [ROWS...]

No column of the list has a known name. Its images lack their endings, and lie in folders that it
does not mention. The files are empty, since opening a source does not read them. Each length is
read in a process of its own, whose peak memory is counted from the end of its imports.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fewshot_uq.config.source import Source
from fewshot_uq.data.opening import open_source

CLASSES, IN_A_FOLDER, OF_A_PATIENT = 100, 10_000, 4


def write_list(folder: Path, count: int) -> Path:
    lines = ["scan,who,finding,weight"]
    for row in range(count):
        part = folder / "raw" / f"part_{row // IN_A_FOLDER}"
        if row % IN_A_FOLDER == 0:
            part.mkdir(parents=True)
        (part / f"scan_{row:07}.jpg").touch()
        patient = row // OF_A_PATIENT
        lines.append(f"scan_{row:07},P{patient},kind {patient % CLASSES},{row / count:.4f}")
    (path := folder / "list.csv").write_text("\n".join(lines))
    return path


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(path: Path) -> str:
    memory, start = peak_megabytes(), time.process_time()
    pool = open_source(Source(source=str(path)))
    seconds, used, rows = time.process_time() - start, peak_megabytes() - memory, len(pool.labels)
    return (
        f"{rows:>9,} rows: {seconds:5.1f} s, {used:5.0f} MB; {1e6 * seconds / rows:.0f} µs and "
        f"{1e3 * used / rows:.2f} kB a row ({pool.form})"
    )


def main(counts: list[int]) -> None:
    for count in counts:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as process:
            process.submit(peak_megabytes).result()  # starts it before the list takes up memory
            print(process.submit(measure, write_list(Path(folder), count)).result(), flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [100_000, 1_000_000])
