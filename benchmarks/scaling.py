"""How the time to reach PTX grows with a kernel's length. It needs no GPU."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp

import mosaicgpu as mg

ROWS = 4096


def arithmetic(i: int, v: mg.Value, x: mg.Ref, s: mg.Ref, out: mg.Ref) -> mg.Value:
    return mg.maximum(v * (1 + i / 1024) + i, -v)


def global_memory(i: int, v: mg.Value, x: mg.Ref, s: mg.Ref, out: mg.Ref) -> mg.Value:
    out[i] = v = v + x[i]
    return v


def shared_memory(i: int, v: mg.Value, x: mg.Ref, s: mg.Ref, out: mg.Ref) -> mg.Value:
    s[i % 8] = v
    return v + s.at[(i + 3) % 8].load(mg.Layout.strided(v.shape)).to_layout(v.layout)


def reductions(i: int, v: mg.Value, x: mg.Ref, s: mg.Ref, out: mg.Ref) -> mg.Value:
    return v - v.max() * i


def control(i: int, v: mg.Value, x: mg.Ref, s: mg.Ref, out: mg.Ref) -> mg.Value:
    return mg.cond(x[i, 0] > 0, lambda: mg.fori_loop(0, mg.block_index(0), lambda j, v: v * v, v), lambda: v + i)


def masks(i: int, v: mg.Value, x: mg.Ref, s: mg.Ref, out: mg.Ref) -> mg.Value:
    out.at[i].store(v, mask=v > i)
    return x.at[i].load(mask=v < i, fill_value=v)


def functions(i: int, v: mg.Value, x: mg.Ref, s: mg.Ref, out: mg.Ref) -> mg.Value:
    return mg.tanh(v + i).astype(jnp.float8_e4m3fn).astype(jnp.float32)


Step = Callable[[int, mg.Value, mg.Ref, mg.Ref, mg.Ref], mg.Value]
STEPS: list[Step] = [arithmetic, global_memory, shared_memory, reductions, control, masks, functions]


def seconds_to_ptx(step: Step, count: int, salt: int = 0) -> float:
    """Processor time to trace and compile `count` steps. Each `salt` gives another kernel, which no cache knows."""
    array = jax.ShapeDtypeStruct((ROWS, 512), jnp.float32)

    @mg.kernel(out_shape=array, grid=2)
    def unrolled(x: mg.Ref, out: mg.Ref) -> None:
        v, s = x[0] + salt, mg.smem(mg.Buffer((8, 512), jnp.float32))
        for i in range(count):
            v = step(i, v, x, s, out)
        out[0] = v

    start = time.process_time()
    assert mg.compile(unrolled, array, arch="sm_90a")[0].ptx
    return time.process_time() - start


def run() -> None:
    print("seconds to reach PTX, for 10, 100 and 1000 unrolled steps")
    for step in STEPS:
        seconds = [min(seconds_to_ptx(step, count, salt) for salt in range(2)) for count in (10, 100, 1000)]
        growth = " ".join(f"{later / earlier:.1f}x" for earlier, later in itertools.pairwise(seconds))
        print(f"  {step.__name__:<28}" + "".join(f"{each:8.2f}" for each in seconds) + f"   {growth}", flush=True)
