"""PTX to a cubin, through NVIDIA's assembler."""

from __future__ import annotations

import base64
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mosaicgpu.disk.cache import cached
from mosaicgpu.disk.files import file_identity
from mosaicgpu.errors import CompileError, Location
from mosaicgpu.targets import Target

OLDEST_RELEASE = (12, 9)  # The first that reads PTX 8.8.
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Assembled:
    cubin: bytes
    registers: int
    spill_bytes: int
    warnings: tuple[str, ...]


def cuda_folders() -> tuple[list[Path], list[Path]]:
    """Where NVIDIA's wheels may be, and where CUDA toolkits may."""
    wheels = [Path(entry, "nvidia", package) for entry in sys.path if entry for package in ("cu13", "cuda_nvcc")]
    named = [Path(root) for root in (os.getenv("CUDA_HOME"), os.getenv("CUDA_PATH")) if root]
    return wheels, named or [Path("/usr/local/cuda")]


@functools.cache
def find_ptxas() -> str | None:
    """The first recent enough ptxas in NVIDIA's wheels, on the PATH, or in a CUDA toolkit."""
    wheels, toolkits = ([str(folder / "bin") for folder in folders] for folders in cuda_folders())
    for folder in (*wheels, os.getenv("PATH", ""), *toolkits):
        if (program := shutil.which("ptxas", path=folder)) and _release(program) >= OLDEST_RELEASE:
            return program
    return None


def _release(program: str) -> tuple[int, ...]:
    return tuple(cached(lambda: ["release", file_identity(program)], lambda: _ask_release(program)) or ())


def _ask_release(program: str) -> list[int] | None:
    try:
        banner = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"release (\d+)\.(\d+)", banner)
    return list(map(int, found.groups())) if found else None


def source_files(ptx: str) -> dict[str, str]:
    """The path of each `.file`, by its number. PTX has escapes for the bytes past ASCII."""
    files = re.findall(r'^\s*\.file\s+(\d+) "(.*)"', ptx, re.M)
    unescaped = ((number, path.encode().decode("unicode_escape", "replace")) for number, path in files)
    return {number: path.encode("latin-1", "replace").decode(errors="replace") for number, path in unescaped}


def _blamed(ptx: str, report: str) -> Location | None:
    """The source line of the first PTX line that ptxas names, which is how a mistake in inline PTX shows."""
    named = re.search(r"kernel\.ptx, line (\d+)", report)
    before = "\n".join(ptx.split("\n")[: int(named[1]) if named else 0])
    places = re.findall(r"^\s*\.loc\s+(\d+) ([1-9]\d*)", before, re.M)
    path = source_files(ptx).get(places[-1][0]) if places else None
    return None if path is None else Location(path, int(places[-1][1]))


def assemble(ptx: str, target: Target) -> Assembled:
    program = find_ptxas()
    if program is None:
        raise CompileError(
            f"A cubin needs ptxas from CUDA {'.'.join(map(str, OLDEST_RELEASE))} or later, and none was found.",
            hint="`pip install nvidia-cuda-nvcc`, or put a CUDA toolkit on the PATH.",
        )
    cubin, registers, spill_bytes, warnings = cached(
        lambda: ["cubin", file_identity(program), target.name, ptx], lambda: _run(program, ptx, target)
    )
    return Assembled(base64.b64decode(cubin), registers, spill_bytes, tuple(warnings))


def _run(program: str, ptx: str, target: Target) -> tuple[str, int, int, list[str]]:
    """The fields of `Assembled`, as the cache holds them."""
    with tempfile.TemporaryDirectory(prefix="mosaicgpu-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
        command = [program, "-v", "-lineinfo", f"-arch={target.name}", "kernel.ptx", "-o", "kernel.cubin"]
        try:
            run = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise CompileError(f"ptxas did not finish within {TIMEOUT_SECONDS} seconds.") from None
        if run.returncode:
            raise CompileError(f"ptxas refused this kernel:\n{run.stderr.strip()}", _blamed(ptx, run.stderr))
        cubin = Path(folder, "kernel.cubin").read_bytes()
    registers, spills = (re.search(p, run.stderr) for p in (r"Used (\d+) registers", r"(\d+) bytes spill stores"))
    if registers is None or spills is None:
        raise CompileError(f"ptxas did not report the kernel's registers:\n{run.stderr.strip()}")
    # Notices such as serialised wgmma or an ignored setmaxnreg come as "info" lines with a code.
    warnings = [line for line in run.stderr.splitlines() if re.search(r"ptxas warning|\(C\d+\)", line)]
    return base64.b64encode(cubin).decode(), int(registers[1]), int(spills[1]), warnings
