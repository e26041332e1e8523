"""Products of integers that are narrower than their registers: 24-bit factors, and dot products of bytes."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.instructions.integer import saturate_s32
from mosaicgpu.sim.lanes import WARP_SIZE, Array, integer_dtype


@decodes("mul24", "mad24")
def _multiply_24(d: Decoder) -> Run:
    """The product has 48 bits, so its "hi" 32 overlap its "lo" 32."""
    shift, kind = 16 if d.choice("lo", "hi") == "hi" else 0, d.choice("u32", "s32")

    def product(a: Array, b: Array) -> Array:
        return ((a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> shift).astype(a.dtype)

    if d.name == "mul24":
        return d.lanewise(product, kind, kind, kind)
    if shift and kind == "s32" and d.flag("sat"):
        return d.lanewise(lambda a, b, c: saturate_s32(product(a, b) + c.astype(np.int64)), kind, kind, kind, kind)
    return d.lanewise(lambda a, b, c: product(a, b) + c, kind, kind, kind, kind)


@decodes("dp4a", "dp2a")
def _dot_product(d: Decoder) -> Run:
    a_sign, b_sign = d.choice("u32", "s32")[0], d.choice("u32", "s32")[0]
    a_bits, picked = 8, slice(0, 4)
    if d.name == "dp2a":
        a_bits, picked = 16, slice(0, 2) if d.choice("lo", "hi") == "lo" else slice(2, 4)
    a_dtype, b_dtype = integer_dtype(f"{a_sign}{a_bits}"), integer_dtype(f"{b_sign}8")

    def dot(a: Array, b: Array, c: Array) -> Array:
        left, right = a.view(a_dtype).reshape(WARP_SIZE, -1), b.view(b_dtype).reshape(WARP_SIZE, -1)[:, picked]
        return (left.astype(np.int64) * right).sum(axis=1).astype(np.uint32) + c

    return d.lanewise(dot, "b32", "b32", "b32", "b32")
