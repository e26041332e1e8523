"""Helpers for kernels that run on a Blackwell card if there is one, and else in the simulator.

Either way ptxas assembles each of them for sm_100a.
"""

import functools

import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from tests import support

e2m1, e4m3, e5m2, e8m0 = jnp.float4_e2m1fn, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e8m0fnu
SHAPES = ("32x32b", "16x256b", "16x128b", "16x64b", "16x32bx2")
run = functools.partial(support.run, arch="sm_100a")
compiled = functools.partial(support.compiled, arch="sm_100a")


def finish(**options):
    done = mg.Barrier()
    mg.tcgen05.commit(done, **options)
    done.wait()


def in_tensor_memory(ref, buffer=None):
    cells = mg.tmem(buffer or mg.TensorBuffer(ref.shape, ref.dtype))
    cells[...] = ref.load(mg.tcgen05.layout(cells))
    return cells


def by_parts(ref, parts):
    """[M,N] as [M, parts, N / parts], which has a register layout even where N is split and no power of two."""
    return ref.reshape(ref.shape[0], parts, -1)


def wide(x):
    return np.asarray(x).astype(np.float64)


def opcodes(kernel, start="tcgen05."):
    return [line.split()[0].rstrip(";") for line in kernel.ptx.splitlines() if line.strip().startswith(start)]
