"""Loads, stores and copies put every element in the cell that the buffer's type says."""

import types

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.blackwell.support import SHAPES, compiled, e2m1, e4m3, e8m0, finish, in_tensor_memory, opcodes, run
from tests.support import bf16, examples, f16, f32, fetch, i32, patterns, spec, staged

pytestmark = pytest.mark.blackwell

DTYPES = st.sampled_from([f32, bf16, e4m3, e2m1, i32, f16, np.int8, jnp.int4])


def layout_or_none(buffer, shape, warps=4):
    try:
        return mg.tcgen05.layout(buffer, shape, warps=warps)
    except mg.LayoutError:
        return None


def bits_of(x):
    return x.view(f"u{x.dtype.itemsize}")


def check_cells(buffer, fill, warps=4):
    """`fill(array, ref)` writes the buffer over zeros. Then all columns are read as plain words."""
    raw = mg.TensorBuffer((128, buffer.columns), np.uint32)

    def body(x, out):
        words = mg.tmem(raw)
        words[...] = 0
        fill(x, words.reinterpret(buffer))
        out[...] = words[...]

    x, expected = testing.random_array(buffer.shape, buffer.dtype), np.zeros(raw.shape, np.uint32)
    lane, column, bit = testing.cells(buffer)
    np.bitwise_or.at(expected, (lane, column), bits_of(x).astype(np.uint32) << bit.astype(np.uint32))
    assert_same(run(body, spec(raw.shape, np.uint32), x, warps=warps), expected)


@pytest.mark.parametrize("shape", SHAPES)
@examples(6)
@given(data=st.data(), dtype=DTYPES, warps=st.sampled_from([4, 8]))
def test_a_store_in_any_shape_fills_the_right_cells(shape, data, dtype, warps):
    fitting = testing.tensor_buffers(dtype, max_columns=32).filter(
        lambda b: b.packed and layout_or_none(b, shape, warps)
    )
    check_cells(data.draw(fitting), lambda x, ref: ref.store(x.load(mg.tcgen05.layout(ref, shape))), warps)


@pytest.mark.parametrize("shape", SHAPES)
@examples(6)
@given(data=st.data(), dtype=DTYPES, warps=st.sampled_from([4, 8, 12]))
def test_a_load_in_any_shape_gives_what_was_stored(shape, data, dtype, warps):
    buffer = data.draw(testing.tensor_buffers(dtype, max_columns=32).filter(lambda b: layout_or_none(b, shape, warps)))

    def body(x, out):
        cells = in_tensor_memory(x, buffer)
        out[...] = cells.load(mg.tcgen05.layout(cells, shape))

    x = testing.random_array(buffer.shape, dtype)
    assert_same(run(body, spec(x.shape, dtype), x, warps=warps), x)


@pytest.mark.parametrize(
    ("shape", "packed", "instruction"),
    [
        *zip(SHAPES, [True] * 5, ["32x32b.x16", "16x256b.x2", "16x128b.x4", "16x64b.x8", "16x32bx2.x8"], strict=True),
        *zip(SHAPES[:4], [False] * 4, ["32x32b.x16", "16x256b.x2", "16x128b.x4", "16x64b.x8"], strict=True),
    ],
)
def test_a_layout_takes_the_instruction_that_it_is_named_for(shape, packed, instruction):
    def body(x, out):
        cells = mg.tmem(mg.TensorBuffer((128 if shape == "32x32b" else 64, 32), f16, packed=packed))
        cells[...] = x.load(mg.tcgen05.layout(cells, shape))
        out[...] = cells.load(mg.tcgen05.layout(cells, shape))

    x = patterns((128 if shape == "32x32b" else 64, 32), f16)
    found = opcodes(compiled(body, spec(x.shape, f16), x), ("tcgen05.ld", "tcgen05.st"))
    store, load = ("", "") if packed else (".unpack::16b", ".pack::16b")
    assert found == [
        f"tcgen05.st.sync.aligned.{instruction}{store}.b32",
        f"tcgen05.ld.sync.aligned.{instruction}{load}.b32",
    ]
    assert_same(run(body, spec(x.shape, f16), x), x)


@pytest.mark.parametrize("dtype", [f32, bf16])
def test_a_tile_of_64_rows_moves_in_the_layout_of_wgmma(dtype):
    def body(x, out):
        cells = mg.tmem(mg.TensorBuffer(x.shape, dtype))
        cells[...] = x.load(mg.Layout.wgmma(4))
        out[...] = cells[...] + x.load(mg.Layout.wgmma(4))

    x = np.arange(64 * 32).reshape(64, 32).astype(dtype)
    assert_same(run(body, spec(x.shape, dtype), x), x + x)


@examples(6)
@given(data=st.data(), dtype=st.sampled_from([f32, bf16, np.int8]), dynamic=st.booleans())
def test_slices_of_columns(data, dtype, dynamic):
    word = 4 // np.dtype(dtype).itemsize
    size = data.draw(st.sampled_from([8, 1, 3, 12, 16]))
    start, size = data.draw(st.integers(0, 32 - size)), size * word

    def body(first, x, out):
        cells, window = in_tensor_memory(x), mg.ds((first[...] if dynamic else start) * word, size)
        cells[1, :, window] = cells[0, :, window] + 1
        out[...] = cells[...]

    x = np.random.default_rng(0).integers(0, 100, (2, 128, 32 * word)).astype(dtype)
    expected, window = x.copy(), slice(start * word, start * word + size)
    expected[1, :, window] = x[0, :, window] + 1
    assert_same(run(body, spec(x.shape, dtype), np.int32(start), x), expected)


def test_transposes_bitcasts_constants_and_broadcasts():
    def body(x, out):
        cells = mg.tmem(mg.TensorBuffer((3, 128, 8), i32))
        cells[0] = mg.iota((128, 8), 0) * 8 + mg.iota((128, 8), 1)
        cells[1] = cells[0].sum(axis=1, keepdims=True)
        narrow = cells.at[2].bitcast(np.uint8).T
        narrow[...] = x.load(mg.tcgen05.layout(narrow))
        out[...] = cells[...]

    x, numbers = patterns((32, 128), np.uint8), np.arange(1024, dtype=i32).reshape(128, 8)
    expected = np.stack([numbers, np.repeat(numbers.sum(1, i32, keepdims=True), 8, 1), x.T.copy().view(i32)])
    assert_same(run(body, spec((3, 128, 8), i32), x), expected)


def test_each_copy_of_a_role_has_its_own_columns_and_the_block_sees_what_roles_stored():
    def body(x, out):
        shared = mg.tmem(mg.TensorBuffer((2, 128, 8), f32))

        @mg.role(warps=4, copies=2)
        def double(copy):
            own = in_tensor_memory(x.at[copy])
            shared[1 - copy] = own[...] * 2

        mg.specialize(double)
        out[...] = shared[...]

    x = np.arange(2048, dtype=f32).reshape(2, 128, 8)
    assert_same(run(body, spec(x.shape), x, warps=8), 2 * x[::-1])


@pytest.mark.parametrize(("widths", "columns"), [((8,), 32), ((32, 1), 64), ((128, 64), 256), ((256, 248, 8), 512)])
def test_a_block_allocates_once_gives_up_its_permit_and_releases(widths, columns):
    def body(out):
        for width in widths:
            mg.tmem(mg.TensorBuffer((128, width), f32))[...] = 0

    kernel = compiled(body, spec(()))
    lifetime = [line.split()[-1] for line in kernel.ptx.splitlines() if "tcgen05" in line and "alloc" in line]
    assert lifetime == [f"{columns};", "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;", f"{columns};"]


@pytest.mark.parametrize(("width", "blocks"), [(8, 800), (136, 200), (512, 100)])
def test_no_more_blocks_count_as_resident_than_find_tensor_memory(width, blocks, monkeypatch):
    kernel = compiled(lambda out: mg.tmem(mg.TensorBuffer((128, width), f32)).store(0), spec(()))
    card = types.SimpleNamespace(compute_capability="10.0", core_count=100)
    monkeypatch.setattr("mosaicgpu.runtime.compiled.default_gpu", lambda: card)
    monkeypatch.setattr("mosaicgpu.runtime.ffi.occupancy.resident_blocks", lambda *launch: 800)
    assert kernel.resident_blocks == blocks


def test_a_kernel_with_no_tensor_memory_allocates_none():
    def body(x, out):
        mg.tmem(mg.TensorBuffer((128, 8), f32))
        out[...] = x[...]

    assert opcodes(compiled(body, spec((128,)), spec((128,)))) == []


@pytest.mark.parametrize(
    ("own", "others", "warps", "repeats"), [(64, None, 8, 32), (24, 232, 8, 4), (256, 24, 8, 64), (200, 24, 32, 16)]
)
def test_an_instruction_fits_the_registers_of_its_role_and_of_the_launch(own, others, warps, repeats):
    def body(out):
        cells = mg.tmem(mg.TensorBuffer((128, 128), f32))
        idle = mg.role(warps=warps - 4, registers=others)(lambda: None)
        mg.specialize(mg.role(warps=4, registers=own)(lambda: cells.store(1)), idle)

    kernel = compiled(body, spec(()), warps=warps)
    assert opcodes(kernel, "tcgen05.st") == [f"tcgen05.st.sync.aligned.32x32b.x{repeats}.b32"] * (128 // repeats)
    assert kernel.cubin


def test_a_printed_layout_counts_lanes_and_columns(capsys):
    compiled(lambda out: mg.print_layout(mg.tmem(mg.TensorBuffer((64, 32), bf16, copies=2)).at[:, 4:]), spec(()))
    assert "[64 x 1 lanes, 28 x 0.5 columns], in 2 copies, from a multiple of 2 columns" in capsys.readouterr().out


@examples(10)
@given(data=st.data(), dtype=st.sampled_from([bf16, f32, e4m3, e2m1]), swizzle=st.sampled_from([128, 64, 32, 0]))
def test_a_copy_fills_the_right_cells(data, dtype, swizzle):
    buffer = data.draw(testing.tensor_buffers(dtype).filter(lambda b: b.packed and b.split == 1))
    (m, n), bits = buffer.shape[-2:], jnp.finfo(dtype).bits
    assume(m * buffer.copies == 128 and n * bits % (8 * (swizzle or 16)) == 0)
    tile = mg.Tile(data.draw(st.sampled_from([m, 8])), 8 * (swizzle or 16) // bits)

    def fill(x, ref):
        mg.tcgen05.copy(staged(x, mg.Buffer(x.shape, dtype, (tile, mg.Swizzle(swizzle)) if swizzle else (tile,))), ref)
        finish()

    check_cells(buffer, fill)


@pytest.mark.parametrize(
    ("buffer", "instructions"),
    [
        (mg.TensorBuffer((128, 32), bf16), ["128x256b"] * 2),
        (mg.TensorBuffer((128, 24), bf16), ["128x128b"] * 3),
        (mg.TensorBuffer((64, 32), bf16, split=2), ["128x256b"]),
        (mg.TensorBuffer((64, 16), bf16, copies=2), ["64x128b.warpx2::02_13"] * 2),
        (mg.TensorBuffer((32, 8), bf16, copies=4), ["32x128b.warpx4"]),
        (mg.TensorBuffer.scales((256, 8), e8m0), ["32x128b.warpx4"] * 4),
        (mg.TensorBuffer.scales((256, 4), e8m0, split=2), ["64x128b.warpx2::01_23"]),
    ],
    ids=str,
)
def test_every_shape_of_copy(buffer, instructions):
    def fill(x, ref):
        if buffer.holds_scales:
            tile = staged(x, mg.Buffer.scales(x.shape, x.dtype))
        elif buffer.split > 1:
            tile = staged(x, mg.Buffer(x.shape, x.dtype, (mg.Tile(64, 16), mg.Swizzle(32))))
        else:
            fetch(x, tile := mg.smem(mg.Buffer(x.shape, x.dtype, (mg.Tile(x.shape[0], 8),))))
        mg.tcgen05.copy(tile, ref)
        finish()

    kernel = compiled(lambda x, out: fill(x, mg.tmem(buffer)), spec(()), spec(buffer.shape, buffer.dtype))
    assert opcodes(kernel, "tcgen05.cp") == [f"tcgen05.cp.cta_group::1.{shape}" for shape in instructions]
    check_cells(buffer, fill)


def test_scales_stored_from_registers_fill_the_same_cells():
    check_cells(mg.TensorBuffer.scales((2, 64, 8), e8m0), lambda x, ref: ref.store(x.load(mg.tcgen05.layout(ref))))
