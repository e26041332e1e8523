"""The product by Blackwell's block-scaled MMA."""

from __future__ import annotations

import functools
import operator

from mosaicgpu import tcgen05
from mosaicgpu.dialect.types import Space
from mosaicgpu.dtypes import E2M1, E4M3, E5M2, E8M0, F32, I8, DType
from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import next_power_of_two, power_of_two_factor, round_up
from mosaicgpu.language.allocation import smem, tmem
from mosaicgpu.language.barriers import Barrier
from mosaicgpu.language.creation import concatenate
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.sync import async_fence, sync_threads
from mosaicgpu.language.tracing import once_for_group, scope
from mosaicgpu.language.values import Value
from mosaicgpu.layouts import Buffer, Layout, TensorBuffer
from mosaicgpu.layouts.operands import is_k_major, plan_operand
from mosaicgpu.layouts.register import restricted
from mosaicgpu.layouts.tensor_memory import CELL_BYTES, LANES, SCALE_ROWS
from mosaicgpu.layouts.views import bitcast_view
from mosaicgpu.scaled.operands import BLOCK, BLOCKS, LEAST_EXPONENT, Matrix, Operand, hardware_codes, in_layout
from mosaicgpu.targets import WARPGROUP_WARPS

# One product is cut down to these, which bounds the memory that it keeps for the whole kernel.
MAX_COLUMNS, MAX_DEPTH = 128, 256


def has_native_product(a: Operand, b: Operand) -> bool:
    group = scope()
    if "tcgen05" not in group.launch.target.features or group.warps % WARPGROUP_WARPS or group.awaits_split:
        return False
    if a.is_nvfp4 or b.is_nvfp4:
        return all(x.data.dtype == E2M1 and (x.is_nvfp4 or x.scale is None) for x in (a, b))
    return {a.data.dtype, b.data.dtype} <= {E4M3, E5M2, E2M1}


def lacks_scales(a: Operand, b: Operand) -> Value | None:
    """Whether some scale is one that the hardware has no code for, if their types have such values."""
    scales = [in_layout(x.scale) for x in (a, b) if x.scale is not None and x.scale.dtype in (I8, E4M3)]
    found = [(scale == LEAST_EXPONENT if scale.dtype == I8 else scale.bitcast(I8) < 0).any() for scale in scales]
    return found[0] | found[-1] if found else None


def native_product(a: Operand, b: Operand, layout: Layout) -> Value:
    def band(rows: Operand) -> Value:
        tiles = [_tile_product(rows, columns, layout) for columns in b.cut(0, MAX_COLUMNS)]
        return concatenate(tiles, 1, layout=restricted(layout, (rows.data.shape[0], b.data.shape[0])))

    return concatenate([band(rows) for rows in a.cut(0, LANES)], 0, layout=layout)


def _tile_product(a: Operand, b: Operand, layout: Layout) -> Value:
    total = functools.reduce(operator.add, map(_multiply, a.cut(1, MAX_DEPTH), b.cut(1, MAX_DEPTH)))
    shape = a.data.shape[0], b.data.shape[0]
    return total[: shape[0]].to_layout(restricted(layout, shape))


def _multiply(a: Operand, b: Operand) -> Value:
    """Gives 128 rows, with zeros after those of a."""
    n = b.data.shape[0]
    scale_type, types = E4M3 if a.is_nvfp4 or b.is_nvfp4 else E8M0, {a.data.dtype, b.data.dtype}
    k = round_up(a.data.shape[1], 2 * BLOCK if types == {E2M1} else BLOCK)
    sides, blocks = (("a", a, LANES), ("b", b, n)), k // BLOCKS[scale_type]
    left, right = (_in_shared(side, x.data, (rows, k), mixed=types != {E2M1}) for side, x, rows in sides)
    scales = [_staged_scales(side, x, (rows, blocks), scale_type) for side, x, rows in sides]
    cells = TensorBuffer((LANES, next_power_of_two(n)), F32)
    sums = once_for_group(cells, lambda: tmem(cells, name="scaled_dot sums")).at[:, :n]
    done = once_for_group("scaled_dot barrier", lambda: Barrier(name="scaled_dot done"))

    # These are part of the op, so they are here with `auto_barriers=False` too.
    async_fence()
    tcgen05.fence_before_sync()
    sync_threads()
    tcgen05.fence_after_sync()
    for ends in scales:
        tcgen05.copy(*ends)
    a_scale, b_scale = (copied.at[:rows, :blocks] for (_, copied), rows in zip(scales, (LANES, n), strict=True))
    tcgen05.mma(sums, left, right.T, accumulate=False, a_scale=a_scale, b_scale=b_scale)
    tcgen05.commit(done)
    done.wait()
    tcgen05.fence_after_sync()
    return sums.load(tcgen05.layout(sums, "16x256b"))


def _in_shared(side: str, data: Matrix, shape: tuple[int, int], *, mixed: bool) -> Ref:
    """The operand as the tensor cores read it, with zeros up to `shape`."""
    spread = mixed and data.dtype == E2M1
    if isinstance(data, Ref) and data.shape == shape and not spread and _is_readable(data):
        return data
    rows, k = shape
    buffer = Buffer.swizzled((rows, 2 * k if spread else k), data.dtype)
    tile = _padded_tile(f"scaled_dot {side}", buffer, data.shape, None if data.shape == shape else 0)
    if spread:  # Beside an 8-bit operand, every 16 elements take 16 bytes.
        tile = tile.reshape(rows, -1, 2, 16).at[:, :, 0].reshape(shape)
    runs = Layout.strided(data.shape, 16, power_of_two_factor(scope().warps))
    tile[: data.shape[0], : data.shape[1]] = in_layout(data, runs)
    return tile


def _is_readable(ref: Ref) -> bool:
    type = ref_operand(ref).ref
    if type.space is not Space.SHARED or not is_k_major(type.memory, 1):
        return False
    try:
        plan_operand(bitcast_view(type.memory, 8), ref.shape[0], "")
    except LayoutError:
        return False
    return True


def _staged_scales(side: str, operand: Operand, shape: tuple[int, int], dtype: DType) -> tuple[Ref, Ref]:
    """Shared memory that holds the scales, with ones around them, and the tensor memory to copy it to."""
    name, padded = f"scaled_dot {side}_scale", (round_up(shape[0], SCALE_ROWS), round_up(shape[1], CELL_BYTES))
    used = (0, 0) if operand.scale is None else operand.scale.shape
    tile = _padded_tile(name, Buffer.scales(padded, dtype), used, None if used == padded else 1)
    if operand.scale is not None:
        tile[: used[0], : used[1]] = hardware_codes(in_layout(operand.scale))
    buffer = TensorBuffer.scales(padded, dtype)
    return tile, once_for_group((name, buffer), lambda: tmem(buffer, name=name))


def _padded_tile(name: str, buffer: Buffer, used: tuple[int, ...], padding: int | None) -> Ref:
    """Calls that use the same part of it share it, so its padding is written once."""

    def allocate() -> Ref:
        tile = smem(buffer, name=name)
        if padding is not None:
            tile[...] = padding
            sync_threads()
        return tile

    return once_for_group((name, buffer, used, padding), allocate)
