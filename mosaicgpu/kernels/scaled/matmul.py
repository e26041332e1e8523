"""A persistent block-scaled matmul. TMA brings the operands as they are stored, and `mg.scaled_dot` multiplies them."""

from __future__ import annotations

from collections.abc import Iterator

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.padding import GRANULE
from mosaicgpu.kernels.scaled.formats import Scaled, has_scaled_mma
from mosaicgpu.kernels.scaled.tiling import ScaledTiling
from mosaicgpu.kernels.transposed import logical, operand_buffer


def scaled_matmul(
    a: Scaled,
    b: Scaled,
    out_shape: jax.ShapeDtypeStruct,
    transpose_out: bool,
    tile: ScaledTiling,
    arch: str | None,
    redo: tuple[jax.Array, jax.Array] | None = None,
) -> jax.Array:
    """Ragged tiles need no care on the way in: TMA reads zeros there.

    `redo` is an earlier result and some flags. That result is kept unless a flag is set.
    """
    (m, n), k, own_k = out_shape.shape[:: -1 if transpose_out else 1], max(a.k, b.k), tile.k // tile.groups
    tiles, layout = mg.cdiv(m, tile.m) * mg.cdiv(n, tile.n), mg.Layout.mma((tile.warps, 1))
    if has_scaled_mma(a, b, arch):  # Sums then need no conversion on their way from tensor memory.
        layout = mg.tcgen05.layout(mg.TensorBuffer((128, tile.n), jnp.float32), "16x256b")
    grid, warps, aliases = min(tiles, tile.blocks), tile.groups * tile.warps + 1, redo and {len(a.arrays + b.arrays): 0}

    def corner(index: mg.Value) -> tuple[mg.Value, mg.Value]:
        row, col = divmod(index, mg.cdiv(n, tile.n))
        return row * tile.m, col * tile.n

    @mg.kernel(out_shape=out_shape, grid=grid, warps=warps, arch=arch, input_output_aliases=aliases)
    def scaled_matmul(*refs: mg.Ref) -> None:
        operands = mg.Ring(*_buffers(a, tile.m, tile.k), *_buffers(b, tile.n, tile.k), stages=tile.stages)
        sums = mg.smem(mg.Buffer.swizzled((tile.m, tile.n), jnp.float32))  # Those of the groups that had their turn.
        wanted = mg.where(refs[-2][...].any(), tiles, 0) if redo else tiles

        @mg.role(warps=1)
        def load() -> None:
            @mg.loop(mg.block_index(0), wanted, grid)
            def _(index: mg.Value) -> None:
                @mg.loop(0, k, tile.k)
                def _(depth: mg.Value) -> None:
                    with operands.produce() as (slot, full):
                        ends = zip(refs, slot, strict=False)
                        for x, first in zip((a, b), corner(index), strict=True):
                            _fetch(x, ends, first, depth, full)

        @mg.role(warps=tile.warps, copies=tile.groups)
        def multiply(group: mg.Value) -> None:
            turn = mg.Turns() if tile.groups > 1 else None

            def add_step(depth: mg.Value, total: mg.Value) -> mg.Value:
                with operands.consume() as slot:
                    parts = iter(slot)
                    left, right = (_own_part(x, parts, depth, group * own_k, own_k) for x in (a, b))
                    return mg.scaled_dot(*left, right[0].T, right[1], total)

            def store(index: mg.Value, total: mg.Value) -> None:
                row, col = corner(index)
                inside = (mg.iota(total.shape, 0) < m - row) & (mg.iota(total.shape, 1) < n - col)
                window = logical(refs[-1], transpose_out).at[mg.ds(row, tile.m), mg.ds(col, tile.n)]
                window.store(total.astype(out_shape.dtype), mask=inside)

            @mg.loop(mg.block_index(0), wanted, grid)
            def _(index: mg.Value) -> None:
                total = mg.fori_loop(0, k, add_step, mg.zeros((tile.m, tile.n), layout=layout), step=tile.k)
                if turn is None:
                    return store(index, total)
                with turn:
                    total = mg.cond(group > 0, lambda: total + sums.load(layout), lambda: total)
                    mg.cond(group < tile.groups - 1, lambda: sums.store(total), lambda: store(index, total))

        mg.specialize(multiply, load)

    return scaled_matmul(*a.arrays, *b.arrays, *(redo or ()))


def _buffers(x: Scaled, rows: int, k: int) -> list[mg.Buffer]:
    data = operand_buffer(rows, k, x.data.dtype, not x.k_major)
    return [data] if x.scale is None else [data, mg.Buffer((rows, GRANULE), x.scale.dtype)]


def _fetch(x: Scaled, ends: Iterator[tuple[mg.Ref, mg.Ref]], row: mg.Value, depth: mg.Value, full: mg.Barrier) -> None:
    array, tile = next(ends)
    outer, inner = (row, depth) if x.k_major else (depth, row)
    if x.bits == 4:  # TMA moves whole bytes.
        array, tile, inner = array.bitcast(jnp.uint8), tile.bitcast(jnp.uint8), inner // 2
    mg.tma.load(array.at[mg.ds(outer, tile.shape[0]), mg.ds(inner, tile.shape[1])], tile, full)
    if x.scale is not None:  # It also moves at least 16 to a row, though a step may need fewer scales.
        array, tile = next(ends)
        blocks = mg.ds(depth // (x.block * GRANULE) * GRANULE, GRANULE)
        mg.tma.load(array.at[mg.ds(row, tile.shape[0]), blocks], tile, full)


def _own_part(
    x: Scaled, parts: Iterator[mg.Ref], depth: mg.Value, first: mg.Value, k: int
) -> tuple[mg.Ref, mg.Ref | None]:
    data = logical(next(parts), not x.k_major).at[:, mg.ds(first, k)]
    if x.scale is None:
        return data, None
    return data, next(parts).at[:, mg.ds((depth + first) // x.block % GRANULE, k // x.block)]
