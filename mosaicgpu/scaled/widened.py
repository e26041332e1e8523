"""The product by `mma.sync`, one block of K at a time. Each block's float32 sums take what is left of the scales."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from mosaicgpu.dtypes import BF16, F16
from mosaicgpu.language.creation import zeros
from mosaicgpu.language.functions import fma
from mosaicgpu.language.products import mma
from mosaicgpu.language.values import Value
from mosaicgpu.layouts.fragments import operand_layouts
from mosaicgpu.scaled.blocks import blocks_of, finite
from mosaicgpu.scaled.operands import Operand
from mosaicgpu.scaled.powers import halves


def widened_product(a: Operand, b: Operand, total: Value) -> Value:
    dtype = BF16 if BF16 in (a.data.dtype, b.data.dtype) else F16
    left, right = operand_layouts(total.layout)
    interleaved = dtype == BF16 and (a.is_mxfp4 or b.is_mxfp4)
    sides = (blocks_of(x, fragments, dtype, interleaved) for x, fragments in ((a, left), (b, right.T)))
    for x, y in zip(*sides, strict=True):
        rests = [rest for rest in (x.rest, None if y.rest is None else y.rest.T) if rest is not None]
        sums = zeros(like=total) if rests else total
        for (i, p), (j, q) in itertools.product(enumerate(x.terms), enumerate(y.terms)):
            # An infinity counts once, with the other side's first term. Times a second term of 0 it would be NaN.
            sums = mma(finite(p) if j else p, (finite(q) if i else q).T, sums)
        factors = [rest.to_layout(total.layout.fit(rest.shape)) for rest in rests]
        total = _scaled_sum(sums, factors, total) if factors else sums
    return total


def _scaled_sum(sums: Value, factors: Sequence[Value], total: Value) -> Value:
    if len(factors) == 1:
        return fma(sums, factors[0], total)
    # The product of two scales may lie beyond float32, but each of two equal halves of it is within.
    (a_low, a_high), (b_low, b_high) = map(halves, factors)
    return fma(sums * (a_low * b_high), a_high * b_low, total)
