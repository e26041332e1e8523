"""Makes or updates a venv with the newest JAX that the package allows: `newest_venv.py FOLDER [PYTHON]`."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

OLDEST_PYTHON = (3, 12)  # The newest JAX has no wheels for an older one.
FOR_TESTS = ["flatbuffers", "hypothesis", "pytest"]
PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"


def output_of(*command: str | Path) -> str:
    """Empty if the command is missing or fails, as a shim does whose version is not selected."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def version_of(python: str | Path) -> tuple[int, ...]:
    """Empty unless it runs and can make a venv."""
    return tuple(map(int, output_of(python, "-c", "import ensurepip, sys; print(*sys.version_info[:3])").split()))


def installed_pythons() -> Iterator[str]:
    """This one, those on the PATH that are named for their version, and pyenv's."""
    yield sys.executable
    folders = [Path(folder) for folder in os.get_exec_path()]
    if root := output_of("pyenv", "root"):
        folders += Path(root).glob("versions/3.*/bin")
    for folder in folders:
        for path in folder.glob("python3.*"):
            if (named := re.fullmatch(r"python3\.(\d+)", path.name)) and (3, int(named[1])) >= OLDEST_PYTHON:
                yield str(path)


def main(folder: str, chosen: str | None = None) -> None:
    version, python = max((version_of(python), python) for python in ([chosen] if chosen else installed_pythons()))
    if version < OLDEST_PYTHON:
        wanted = f"a working Python {'.'.join(map(str, OLDEST_PYTHON))} or later with venv"
        problem = f"{chosen} is not one" if chosen else "there is none on the PATH or in pyenv"
        sys.exit(f"The newest JAX needs {wanted}, and {problem}. Name one: make test-newest NEWEST_PYTHON=PATH")
    own_python = Path(folder, "bin", "python")
    if version_of(own_python) != version:
        subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
    # The package itself is not installed, since pytest imports it from the checkout.
    needed = tomllib.loads(PYPROJECT.read_text())["project"]["dependencies"] + FOR_TESTS
    options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--upgrade"]
    subprocess.run([own_python, "-m", "pip", "install", *options, *needed], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
