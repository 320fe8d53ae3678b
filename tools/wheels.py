"""Collect the wheels that `tools.gpu` needs on a Linux machine with torch, Numba and NumPy, and no network."""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRESENT = {"llvmlite", "numba", "numpy", "torch"}
GLIBC = range(17, 29)  # Minor versions. pip matches a platform's name exactly.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python-version", default="{}.{}".format(*sys.version_info), help="of that machine")
    parser.add_argument("--processor", default="x86_64", choices=["x86_64", "aarch64"], help="of that machine")
    options = parser.parse_args()

    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = ["pytest", *(line for line in declared if re.split(r"[^\w-]", line)[0] not in PRESENT)]
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in GLIBC)]
    target = [f"--platform={name}_{options.processor}" for name in platforms]
    target += [f"--python-version={options.python_version}", "--only-binary=:all:"]

    def pip(*words: object) -> None:
        command = [sys.executable, "-m", "pip", *words, "--quiet", "--constraint", ROOT / "constraints.txt"]
        subprocess.run(list(map(str, command)), check=True)

    with tempfile.TemporaryDirectory() as built:
        pip("wheel", "chess", "--no-deps", "--wheel-dir", built)  # Its releases may come as source only.
        pip("download", *needed, *target, "--find-links", built, "--dest", options.folder)
    for name in PRESENT:
        for wheel in options.folder.glob(f"{name}-*.whl"):
            wheel.unlink()
    wheels = list(options.folder.glob("*.whl"))
    print(f"{options.folder}: {len(wheels)} wheels, {sum(wheel.stat().st_size for wheel in wheels) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
