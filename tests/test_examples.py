"""The examples and the demo all run. Each checks its own result."""

import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu import demo
from tests.support import bf16, f16, spec

pytestmark = pytest.mark.filterwarnings("error::mosaicgpu.KernelWarning")

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert re.search("agrees with (NumPy|plain JAX)", capsys.readouterr().out)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 1, 1, 128), bf16), ((1, 256, 2, 64), f16), ((1, 600, 1, 128), f16)])
def test_attention_on_other_shapes(shape, dtype):
    example = runpy.run_path(str(ROOT / "examples" / "attention.py"))
    q, k, v = np.random.default_rng(0).normal(size=(3, *shape)).astype(dtype)
    q, error = 4 * q, 4 * float(jnp.finfo(dtype).eps)  # The maximum then moves far from tile to tile.
    found = np.asarray(example["attention"](q, k, v), np.float64)
    np.testing.assert_allclose(found, example["reference"](q, k, v), rtol=error, atol=error)


def test_attention_is_short_and_neither_spills_nor_serialises():
    path, array = ROOT / "examples" / "attention.py", spec((4, 4096, 16, 128), bf16)
    (kernel,) = mg.compile(runpy.run_path(str(path))["attention"], array, array, array, arch="sm_90a")
    assert (kernel.spill_bytes, kernel.warnings) == (0, ())
    assert len(path.read_text().splitlines()) < 150


def test_demo(capsys):
    assert demo.run_demo() == 0
    printed = capsys.readouterr().out
    assert ("times cuBLAS" if jax.default_backend() == "gpu" else "in the PTX simulator") in printed


def test_demo_fails_on_a_wrong_product(simulated, monkeypatch, capsys):
    monkeypatch.setattr(demo, "matmul", lambda a, b: (a @ b).at[5, 7].add(1))
    assert demo.run_demo() == 1
    assert "WRONG" in capsys.readouterr().out
