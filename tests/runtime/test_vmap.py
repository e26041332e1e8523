"""`jax.vmap` makes one launch, in which each item has a grid of its own."""

import itertools
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.dialect.batch import Batch
from mosaicgpu.runtime.compiled import custom_call_attributes
from mosaicgpu.testing import assert_same
from mosaicgpu.tools.opt import optimize
from tests.support import bf16, fetch, i32, patterns, product, refused, send, small_integers, spec


def numbers(*shape, start=0):
    return np.arange(start, start + np.prod(shape), dtype=np.float32).reshape(shape)


def loops(function, *arguments):
    return "scan[" in str(jax.make_jaxpr(function)(*arguments))


def launched_grid(function, *arguments):
    (kernel,) = mg.compile(function, *arguments)
    return json.loads(custom_call_attributes(kernel, len(arguments), 1)["plan"])["grid"]


@mg.kernel(out_shape=spec((2, 32)), grid=2, warps=1)
def affine(x, scale, bias, out):
    row = mg.block_index(0)
    out[row] = x[row] * scale[...] + bias[...]


def test_an_extra_grid_axis_with_any_operands_mapped_along_any_axis():
    x, scale, bias = numbers(2, 3, 32), numbers(3, start=2), numbers(32)
    mapped = jax.vmap(affine, (1, 0, None), 2)
    assert_same(mapped(x, scale, bias), (x * scale[:, None] + bias).transpose(0, 2, 1))
    assert launched_grid(mapped, x, scale, bias) == [2, 1, 3]


def test_nested_with_each_operand_on_other_levels():
    x, scale, bias = numbers(2, 4, 2, 32), numbers(3, start=1), numbers(3, 4, 32)
    mapped = jax.vmap(jax.vmap(jax.vmap(affine, (0, None, 0)), (None, 0, 0)), (0, None, None))
    assert_same(mapped(x, scale, bias), x[:, None] * scale[:, None, None, None] + bias[:, :, None])
    assert launched_grid(mapped, x, scale, bias) == [2, 1, 24]


def test_the_body_is_not_traced_again():
    amounts = [1]
    add = jax.jit(mg.kernel(out_shape=spec((4,)))(lambda x, out: out.store(x[...] + amounts[0])))
    assert_same(add(numbers(4)), numbers(4) + 1)
    amounts[0] = 100
    assert_same(jax.vmap(add)(numbers(3, 4)), numbers(3, 4) + 1)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 9), (np.int8, 33), (jnp.int4, 66), (jnp.float8_e8m0fnu, 3)])
def test_items_of_odd_sizes_stay_aligned_for_vectors(dtype, size):
    run = size & -size if size < 8 else size // 8 * 8

    @mg.kernel(out_shape=spec((size,), dtype), warps=1, input_output_aliases={1: 0})
    def copy_the_start(x, _, out):
        out[:run] = x.at[:run].load(mg.Layout.blocked((min(run, 8),), (32,), (1,)))

    x, rest = (patterns((2, 3, size), np.uint8, seed) % 7 + 1 for seed in (0, 1))
    x, rest = x.astype(np.float32).astype(dtype), rest[0, 0].astype(np.float32).astype(dtype)
    expected = np.broadcast_to(rest, x.shape).copy()
    expected[..., :run] = x[..., :run]
    assert_same(jax.vmap(jax.vmap(copy_the_start, (0, None)), (0, None))(x, rest), expected)


def test_tma_clips_each_item_at_its_own_edges():
    @mg.kernel(out_shape=(spec((5, 8)), spec((8, 8)), spec((5, 8))), input_output_aliases={2: 2})
    def body(x, rows, _, clipped, whole, short):
        tile, window = mg.smem(mg.Buffer((8, 8), x.dtype)), mg.ds(0, 8)
        fetch(x.at[window], tile)
        send(tile, clipped.at[window])
        send(tile, whole)
        send(tile, short.at[window], rows=rows[...])

    x, rows = numbers(3, 5, 8, start=1), np.array([2, 8, 0], np.int32)
    clipped, whole, short = jax.vmap(body, (0, 0, None))(x, rows, np.full((5, 8), -1, np.float32))
    assert_same(clipped, x)
    assert_same(whole, np.pad(x, ((0, 0), (0, 3), (0, 0))))
    assert_same(short, np.where(np.arange(5)[:, None] < rows[:, None, None], x, np.float32(-1)))


def test_descriptors_and_workspaces_are_each_items_own():
    @mg.kernel(out_shape=(spec((2, 4, 8)), spec((2,), i32)), grid=(1, 1, 2))
    def body(x, rows, out, tickets):
        block = mg.block_index(2)
        encoded = mg.tma.Descriptor(x.at[4:], block_shape=(4, 8))
        made = mg.tma.Descriptor(x.at[mg.ds(4 * block, 4)], shape=(rows[...], 8), block_shape=(4, 8))
        fetch(encoded.at[0, 0], first := mg.smem(encoded.buffer))
        fetch(made.at[0, 0], second := mg.smem(made.buffer))
        out[block] = first[...] + second[...]
        tickets[block] = mg.workspace(1, i32).at[0].atomic_add(1)

    x, rows = numbers(3, 8, 8), np.array([1, 4, 3], np.int32)
    out, tickets = jax.vmap(body)(x, rows)
    kept = np.arange(4)[:, None] < rows[:, None, None, None]
    assert_same(out, x[:, None, 4:] + x.reshape(3, 2, 4, 8) * kept)
    assert_same(np.sort(tickets), np.array([[0, 1]] * 3, np.int32))


def test_the_librarys_matmul():
    a, b = small_integers((2, 136, 64), bf16), small_integers((64, 64), bf16, 1)
    assert_same(jax.vmap(mg.kernels.matmul, (0, None))(a, b), product(a, b, bf16))


def places(grid, cluster):
    @mg.kernel(out_shape=spec((*grid, 8), i32), grid=grid, cluster=cluster, warps=1)
    def body(x, out):
        here = out.at[tuple(map(mg.block_index, range(3)))]
        mg.sync_cluster()
        for axis in range(3):
            here[axis], here[3 + axis] = mg.cluster_index(axis), mg.index_in_cluster(axis)
        here[6], here[7] = x[...], mg.grid_size(2)

    return body


def expected_places(items, grid, cluster):
    item, *block = np.indices((items, *grid), np.int32)
    inside = [index % size for index, size in zip(block, cluster, strict=True)]
    clusters = [index // size for index, size in zip(block, cluster, strict=True)]
    return np.stack([*clusters, *inside, item, np.full_like(item, grid[2])], -1)


def test_a_batch_spills_over_all_axes_of_a_small_limit(monkeypatch):
    """Seven grids go into two by two by two, so the clusters of one leave at once."""
    copies = Batch.copies
    monkeypatch.setattr(Batch, "copies", lambda self, grid, limits: copies(self, grid, (8, 3, 5)))
    grid, cluster = (2, 1, 2), (1, 1, 2)
    mapped, items = jax.vmap(places(grid, cluster)), np.arange(7, dtype=np.int32)
    assert launched_grid(mapped, items) == [4, 2, 4]
    assert_same(mapped(items), expected_places(7, grid, cluster))


@pytest.mark.card
@pytest.mark.parametrize(("items", "grid", "cluster"), [(200_003, (2, 1, 1), (2, 1, 1)), (7, (1, 2, 40000), (1, 2, 2))])
def test_past_cudas_limits(items, grid, cluster):
    found = jax.vmap(places(grid, cluster))(np.arange(items, dtype=np.int32))
    assert_same(found, expected_places(items, grid, cluster))


def test_every_launch_is_within_cudas_limits_and_barely_too_large():
    limits = (2**31 - 1, 65535, 65535)
    for items, *grid in itertools.product((1, 65535, 65536, 10**6 + 3), (1, 1000), (1, 40000), (1, 3, 65535)):
        copies = Batch((items,)).copies(grid, limits)
        assert all(size * n <= limit for size, n, limit in zip(grid, copies, limits, strict=True))
        assert items <= np.prod(copies) < 1.01 * items
    with refused("exceed CUDA's limit", mg.ResourceError):
        vast = mg.kernel(out_shape=spec(()), grid=limits)(lambda x, out: out.store(x[...]))
        jax.vmap(vast)(numbers(2))  # <-


def test_an_empty_batch():
    assert jax.vmap(affine, (0, None, None))(numbers(0, 2, 32), 1.0, numbers(32)).shape == (0, 2, 32)


def waits_for_all(x, out):
    done = mg.workspace(1, i32).at[0]
    done.atomic_add(1, order="release")
    done.atomic_wait(2)
    out[mg.block_index(0)] = x[0, 0, 0, 0, mg.block_index(0)]


def reads_the_hardwares_grid(x, out):
    depth = mg.inline_ptx("mov.u32 $0, %nctaid.z;", i32)
    out[mg.block_index(0)] = x[0, 0, 0, 0, mg.block_index(0)] * depth.astype(x.dtype)


def uses_all_axes_of_tma(x, out):
    fetch(x, tile := mg.smem(mg.Buffer(x.shape, x.dtype)))
    out[mg.block_index(0)] = tile[0, 0, 0, 0, mg.block_index(0)]


@pytest.mark.parametrize("body", [waits_for_all, reads_the_hardwares_grid, uses_all_axes_of_tma])
def test_kernels_that_cannot_share_a_launch_take_turns(body):
    mapped, x = jax.vmap(mg.kernel(out_shape=spec((2,)), grid=2, warps=1)(body)), numbers(3, 1, 1, 1, 1, 4)
    assert_same(mapped(x), x[:, 0, 0, 0, 0, :2])
    assert loops(mapped, x)
    assert not loops(jax.vmap(affine), numbers(3, 2, 32), numbers(3), numbers(3, 32))


def test_a_report_names_the_item(simulated):
    @mg.kernel(out_shape=spec((3,)), grid=2, warps=1)
    def collide(x, out):
        out[x[...] * mg.block_index(0)] = mg.block_index(0).astype(out.dtype)

    with pytest.raises(mg.RaceError, match=re.escape("element [1, 0] of argument 'out'")):
        jax.vmap(collide)(np.array([1, 0, 2], np.int32))


def test_the_dialects_text_keeps_the_batch():
    mapped = jax.vmap(jax.vmap(affine, (0, None, None)), (None, 0, None))
    (kernel,) = mg.compile(mapped, spec((3, 2, 32)), spec((5,)), spec((32,)))
    assert "batch = [5, 3], batch_axes = [[1], [0], [], [0, 1]]" in kernel.dialect
    assert optimize(kernel.dialect, []) == kernel.dialect
    for wrong in ("[[1], [0], []]", "[[2], [0], [], [0, 1]]", "[[1], [0], [], [1, 0]]"):
        with pytest.raises(mg.KernelError, match="batch"):
            optimize(kernel.dialect.replace("[[1], [0], [], [0, 1]]", wrong), [])
