"""Install learn2learn into the Python that runs this script. It needs a C compiler.

A plain `pip install learn2learn` fails on Python 3.11 and later, because the C files that it
ships are stale, and its dependency qpth would force NumPy below 2. So it is built from its
Cython sources, without its declared dependencies.
"""

import subprocess
import sys

BUILD_AND_IMPORT_NEEDS = ["pip", "setuptools", "wheel", "cython", "gym", "requests", "scipy"]


def is_installed() -> bool:
    check = [sys.executable, "-c", "import learn2learn.data"]
    return subprocess.run(check, capture_output=True).returncode == 0


def pip_install(*arguments: str) -> None:
    if subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *arguments]).returncode:
        sys.exit("learn2learn could not be installed. Check that a C compiler is on the PATH.")


if __name__ == "__main__":
    if not is_installed():
        pip_install("--upgrade", *BUILD_AND_IMPORT_NEEDS)
        rebuild = "--config-settings=--global-option=build_ext"
        pip_install("--no-deps", "--no-build-isolation", rebuild, "learn2learn==0.2.0")
    print("learn2learn is installed.")
