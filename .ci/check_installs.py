"""Installs the last commit as a stranger would, and runs it: `check_installs.py NEWEST_PYTHON`.

A wheel and a git URL each go into new environments, with this Python and the oldest JAX, and with the newest of both.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSIONS = "import jax, platform; print(f'Python {platform.python_version()}, JAX {jax.__version__}')"
WITHOUT_TOOLS = """
import numpy as np, mosaicgpu as mg

def missing(use):
    try:
        use()
    except mg.CompileError as error:
        assert "pip install nvidia-cuda-nvcc" in str(error), error
        return error.message
    raise AssertionError("it was found after all")

x = np.ones((8, 128), np.float32)
assert mg.picture(mg.Layout.wgmma()).svg and np.allclose(mg.kernels.softmax(x), 1 / 128)
print(missing(lambda: mg.compile(mg.kernels.softmax, x)[0].cubin))
print(missing(lambda: mg.kernel(lambda x, out: out.store(mg.exp(x[...])), out_shape=x)(x)))
"""


def main(newest_python: str) -> None:
    oldest_jax = re.findall(r'"(jax|jaxlib)>=([\d.]+)', (ROOT / "pyproject.toml").read_text())
    stacks = {sys.executable: ["==".join(pair) for pair in oldest_jax], os.path.abspath(newest_python): []}
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "PYTHONPATH": "", "MOSAICGPU_CACHE": "off"}

        def run(*command: str | Path, **variables: str) -> None:
            subprocess.run(command, cwd=folder, env=environment | variables, check=True)

        pip = "-m", "pip", "--quiet", "--disable-pip-version-check"
        run(sys.executable, *pip, "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
        sources = {"a wheel": next(Path(folder).glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}
        for base, pins in stacks.items():
            for name, source in sources.items():
                print(f"\nFrom {name}:", flush=True)
                run(base, "-m", "venv", "--clear", "venv")
                run(python := Path(folder, "venv", "bin", "python"), *pip, "install", "--no-compile", source, *pins)
                run(python, "-c", VERSIONS)
                run(python, "-m", "mosaicgpu", "demo")
            print("\nWith no ptxas and no libdevice:", flush=True)
            run(python, *pip, "uninstall", "--yes", "nvidia-cuda-nvcc", "nvidia-nvvm")
            for arguments in (["-m", "mosaicgpu", "demo"], ["-c", WITHOUT_TOOLS]):
                run(python, *arguments, PATH=folder, CUDA_HOME=folder, CUDA_PATH="")


if __name__ == "__main__":
    main(*sys.argv[1:])
