"""A persistent block-scaled matmul. TMA brings the operands as they are stored, and `mg.scaled_dot` multiplies them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.scaled_formats import GRANULE, Scaled, has_scaled_mma
from mosaicgpu.kernels.tiling import logical


@dataclass(frozen=True)
class ScaledTiling:
    m: int
    n: int
    k: int
    stages: int
    splits: int  # The parts of K that are summed apart.
    blocks: int  # The most that run at once.
    warps: int = 4


def scaled_matmul(
    a: Scaled,
    b: Scaled,
    out_shape: jax.ShapeDtypeStruct,
    transpose_out: bool,
    tile: ScaledTiling,
    arch: str | None,
    redo: tuple[jax.Array, jax.Array] | None = None,
) -> jax.Array:
    """Gives [splits, M, N], or [splits, N, M]. Ragged tiles need no care on the way in: TMA reads zeros there.

    `redo` is an earlier result and some flags. That result is kept unless a flag is set.
    """
    (m, n), steps = out_shape.shape[1:][:: -1 if transpose_out else 1], mg.cdiv(max(a.k, b.k), tile.k)
    tile_rows, tile_cols, steps_each = mg.cdiv(m, tile.m), mg.cdiv(n, tile.n), mg.cdiv(steps, tile.splits)
    items, layout = tile_rows * tile_cols * tile.splits, mg.Layout.mma((tile.warps, 1))
    if has_scaled_mma(a, b, arch):
        layout = mg.tcgen05.layout(mg.TensorBuffer((128, tile.n), jnp.float32), "16x256b").fit((tile.m, tile.n))

    @mg.kernel(
        out_shape=out_shape,
        grid=min(items, tile.blocks),
        warps=tile.warps + 1,
        arch=arch,
        input_output_aliases=redo and {len(a.arrays + b.arrays): 0},
    )
    def scaled_dot(*refs: mg.Ref) -> None:
        slots = mg.Ring(*_buffers(a, tile.m, tile.k), *_buffers(b, tile.n, tile.k), stages=tile.stages)
        wanted = mg.where(refs[-2][...].any(), items, 0) if redo else items
        for_each_item = mg.loop(mg.block_index(0), wanted, mg.grid_size(0))

        def place(item: mg.Value) -> tuple[mg.Value, mg.Value, mg.Value, tuple[mg.Value, mg.Value]]:
            corner, split = divmod(item, tile.splits)
            row, col = divmod(corner, tile_cols)
            return row * tile.m, col * tile.n, split, (split * steps_each, mg.minimum((split + 1) * steps_each, steps))

        @mg.role(warps=1)
        def load() -> None:
            @for_each_item
            def _(item: mg.Value) -> None:
                row, col, _, own_steps = place(item)

                @mg.loop(*own_steps)
                def step(index: mg.Value) -> None:
                    with slots.produce() as (tiles, full):
                        ends = zip(refs, tiles, strict=False)
                        _fetch(a, ends, row, index * tile.k, full)
                        _fetch(b, ends, col, index * tile.k, full)

        def add_step(index: mg.Value, total: mg.Value) -> mg.Value:
            with slots.consume() as tiles:
                given = iter(tiles)
                (left, left_scale), (right, right_scale) = (_fetched(x, given, index * tile.k) for x in (a, b))
                return mg.scaled_dot(left, left_scale, right.T, right_scale, total)

        @mg.role(warps=tile.warps)
        def multiply() -> None:
            @for_each_item
            def _(item: mg.Value) -> None:
                row, col, split, own_steps = place(item)
                total = mg.fori_loop(*own_steps, add_step, mg.zeros((tile.m, tile.n), layout=layout))
                window = logical(refs[-1].at[split], transpose_out).at[mg.ds(row, tile.m), mg.ds(col, tile.n)]
                edges = [mg.iota(total.shape, d) < left for d, left in enumerate((m - row, n - col))]
                window.store(total.astype(out_shape.dtype), mask=edges[0] & edges[1])

        mg.specialize(multiply, load)

    return scaled_dot(*a.arrays, *b.arrays, *(redo or ()))


def _buffers(x: Scaled, rows: int, k: int) -> list[mg.Buffer]:
    data = mg.Buffer.swizzled((rows, k) if x.k_major else (k, rows), x.data.dtype)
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


def _fetched(x: Scaled, tiles: Iterator[mg.Ref], depth: mg.Value) -> tuple[mg.Ref, mg.Ref | None]:
    data = logical(next(tiles), not x.k_major)
    if x.scale is None:
        return data, None
    return data, next(tiles).at[:, mg.ds(depth // x.block % GRANULE, data.shape[1] // x.block)]
