"""Helpers for tests that run kernels on whichever backend is present."""

import contextlib
import itertools
import linecache
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing

STORED = Path(__file__).parent / "released" / "stored"  # What releases wrote. Never change a file there: add one.
bf16, f16, f32, i32 = jnp.bfloat16, jnp.float16, jnp.float32, jnp.int32
WHOLE_WORDS = testing.shapes(ranks=(2, 1, 3, 4)).filter(lambda shape: math.prod(shape) % 8 == 0)  # In any type.
WARPS = st.sampled_from([4, 1, 2, 8, 16, 32])
ARCHS = ["sm_90a", pytest.param("sm_100a", marks=pytest.mark.blackwell)]
ALL_FLAGS = list(itertools.product([False, True], repeat=3))
EACH_PAIR_OF_FLAGS = [flags for flags in ALL_FLAGS if sum(flags) % 2 == 0]  # Any two of the three meet in every way.


def spec(shape, dtype=f32):
    return jax.ShapeDtypeStruct(shape, dtype)


def run(body, out_shape, *arguments, **options):
    return jax.tree.map(np.asarray, mg.kernel(out_shape=out_shape, **options)(body)(*arguments))


def compiled(body, out_shape, *arguments, arch="sm_90a", **options):
    (kernel,) = mg.compile(mg.kernel(out_shape=out_shape, **options)(body), *arguments, arch=arch)
    return kernel


def sized(on_cpu, *, on_card):
    """A size, count or list of cases that is smaller on the CPU, where CI has little time."""
    return on_card if jax.default_backend() == "gpu" else on_cpu


def examples(count, on_card=None):
    """How many cases a property test draws. MOSAICGPU_EXAMPLES multiplies it, for a longer run."""
    count = sized(count, on_card=on_card or count)
    return settings(max_examples=count * int(os.environ.get("MOSAICGPU_EXAMPLES", "1")))


def with_gradients(function):
    """Takes the result's cotangent after the function's arguments, and gives the result before their gradients."""

    def both(*arguments):
        out, pull_back = jax.vjp(function, *arguments[:-1])
        return out, *pull_back(arguments[-1])

    return both


def python(code, *arguments):
    """Runs it in a new process, and gives the words that it prints."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def fetch(source, destination, **options):
    landed = mg.Barrier()
    mg.tma.load(source, destination, landed, **options)
    landed.wait()


def send(source, destination, **options):
    mg.tma.store(source, destination, **options)
    mg.tma.store_wait(0)


def coalesced(ref):
    """A load that keeps its layout, whatever it meets."""
    return ref.load(ref[...].layout)


def staged(ref, buffer=None):
    tile = mg.smem(buffer or mg.Buffer.swizzled(ref.shape, ref.dtype))
    tile[...] = ref[...]
    return tile


def product(a, b, dtype=f32):
    return (a.astype(np.float64) @ b.astype(np.float64) + 0.0).astype(dtype)


def op_names(kernel, *wanted):
    """The kernel's ops of the wanted kinds, in program order."""
    return [name for name in re.findall(r"(?:^ *|= )mg\.([\w.]+)", kernel.dialect, re.M) if name in wanted]


@st.composite
def reshapes(draw, shape):
    """Shapes with as many elements."""
    left, new = math.prod(shape), []
    for _ in range(draw(st.integers(0, 3))):
        new.append(draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= new[-1]
    return (*new, left)


def small_integers(shape, dtype, seed=0):
    """Data whose products and sums are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def patterns(shape, dtype, seed=0):
    """Random bits, short of those of infinities and NaNs."""
    raw = np.random.default_rng(seed).integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
    raw[..., -1] &= 0xBF
    return raw[..., 0] > 100 if dtype is bool else raw.view(dtype)[..., 0]


def converted(x, dtype, saturate=False):
    """What XLA's conversion gives. NumPy's differs for floats beyond an integer type, and for NaN in e2m1."""
    dtype, from_float = np.dtype(dtype), jnp.issubdtype(x.dtype, jnp.floating)
    with np.errstate(all="ignore"):
        if dtype.kind == "b":
            return x.astype(np.float64) != 0
        if jnp.issubdtype(dtype, jnp.integer):
            info, numbers = jnp.iinfo(dtype), np.nan_to_num(x.astype(np.float64)) if from_float else x
            numbers = [int(n) for n in numbers.ravel()]
            if from_float or saturate:
                numbers = [max(int(info.min), min(n, int(info.max))) for n in numbers]
            return np.array([n % 2**64 for n in numbers], np.uint64).astype(dtype).reshape(x.shape)
        wide = x.astype(f32)
        if saturate:
            wide = np.clip(wide, np.float32(jnp.finfo(dtype).min), np.float32(jnp.finfo(dtype).max))
        if dtype == jnp.float8_e8m0fnu:  # ml_dtypes changed its rounding between the two least codes.
            wide = np.where((wide > 0) & (wide < 1.5 * 2.0**-127), np.float32(2.0**-127), wide)
        return (np.where(np.isnan(wide), np.float32(-0.0), wide) if dtype == jnp.float4_e2m1fn else wide).astype(dtype)


@contextlib.contextmanager
def refused(match, kind=mg.KernelError):
    """Expects an error that shows the line of the test which ends in `# <-`."""
    with pytest.raises(kind, match=match) as caught:
        yield caught
    location = caught.value.location
    line = linecache.getline(location.file, location.line).strip()
    assert line.endswith("# <-"), str(caught.value)
    assert line in str(caught.value)
