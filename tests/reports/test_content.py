"""A report speaks in the author's terms: source lines, roles, blocks, the names of buffers and logical elements."""

import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from tests.reports.reading import captions, headline, report_of
from tests.support import bf16, f32, i32, spec


def race_for(element):
    """In the running kernel, one role writes a scalar ref and another reads it."""

    @mg.role(warps=1)
    def writer():
        element[...] = 1  # <- write

    @mg.role(warps=1)
    def reader():
        seen = element[...].astype(f32)  # <- read
        mg.sync_threads()
        mg.debug_print("{}", seen)

    mg.specialize(writer, reader)


@pytest.mark.parametrize("seed", range(2))
def test_a_race_gives_its_kind_lines_roles_block_element_and_fix(seed):
    @mg.kernel(out_shape=spec((), i32), grid=(2, 3), warps=3)
    def hand_over(out):
        mailbox = mg.smem(mg.Buffer((4, 8), i32))
        is_faulty = (mg.block_index(0) == 1) & (mg.block_index(1) == 2)

        @mg.role(warps=1)
        def sender():
            mailbox[2, 5] = 7  # <- write

        @mg.role(warps=1, copies=2)
        def receiver(copy):
            @mg.when(is_faulty & (copy == 1))
            def _():
                out[...] = mailbox[2, 5]  # <- read

        mg.specialize(sender, receiver)

    error = report_of(hand_over, seed=seed)
    assert headline(error).startswith("race in kernel 'hand_over': ")
    assert "element [2, 5] of shared buffer 'mailbox'" in headline(error)
    said = captions(error)
    assert said.keys() == {"write", "read"}
    assert said["write"].startswith("The store, by block (1, 2), role 'sender' (warp 0")
    assert said["read"].startswith("The load, by block (1, 2), role 'receiver[1]' (warp 2")
    assert "arrive on a barrier" in error.hint


def test_a_load_that_is_used_in_one_branch_keeps_its_line():
    @mg.kernel(warps=2)
    def kernel():
        cell = mg.smem(mg.Buffer(1, i32))

        @mg.role(warps=1)
        def writer():
            cell[0] = 1  # <- write

        @mg.role(warps=1)
        def reader():
            mg.debug_print("{}", cell[0])  # <- read

        mg.specialize(writer, reader)

    assert captions(report_of(kernel)).keys() == {"write", "read"}


BUFFERS = {
    "row-major": (mg.Buffer((6, 10), f32), (4, 7)),
    "tiled": (mg.Buffer((32, 48), f32, (mg.Tile(8, 16),)), (19, 37)),
    "tiled twice": (mg.Buffer((32, 64), bf16, (mg.Tile(16, 32), mg.Tile(4, 8))), (27, 45)),
    "in odd tiles": (mg.Buffer((18, 20), i32, (mg.Tile(6, 5),)), (13, 17)),
    "transposed": (mg.Buffer((3, 5, 8), jnp.int8, (mg.Transpose(2, 0, 1),)), (2, 3, 6)),
    "tiled and transposed": (mg.Buffer((32, 32), f32, (mg.Tile(8, 16), mg.Transpose(1, 0, 3, 2))), (21, 11)),
    "swizzled by 32": (mg.Buffer((16, 32), bf16, (mg.Tile(8, 16), mg.Swizzle(32))), (13, 19)),
    "swizzled by 64": (mg.Buffer((16, 32), f32, (mg.Tile(8, 16), mg.Swizzle(64))), (14, 21)),
    "swizzled by 128": (mg.Buffer.swizzled((2, 24, 128), bf16), (1, 21, 77)),
    "of 4 bits": (mg.Buffer.swizzled((8, 256), jnp.int4), (5, 38)),
}


@pytest.mark.parametrize(("buffer", "index"), BUFFERS.values(), ids=BUFFERS)
def test_the_element_is_logical_however_the_buffer_is_stored(buffer, index):
    @mg.kernel(warps=2)
    def kernel():
        mg.smem(mg.Buffer(130, jnp.int8))[...] = 0
        tile = mg.smem(buffer)
        race_for(tile.at[index])

    error = report_of(kernel)
    assert f"element {list(index)} of shared buffer 'tile'" in headline(error)
    assert captions(error).keys() == {"write", "read"}


def test_the_element_of_a_view_is_given_in_the_buffers_own_axes():
    @mg.kernel(warps=2)
    def kernel():
        tile = mg.smem(mg.Buffer.swizzled((16, 64), f32), name="scores")
        race_for(tile.at[8:, 32:].T.at[9, 3])

    assert "element [11, 41] of shared buffer 'scores'" in headline(report_of(kernel))


def test_the_members_of_a_union_that_hold_the_byte_are_named():
    @mg.kernel(warps=2)
    def kernel():
        half = mg.Buffer((8, 64), bf16)
        (_, second), whole = mg.smem_union((half, half), mg.Buffer((16, 32), f32), name="storage")
        whole[...] = 0.0
        race_for(second.at[3, 10])

    said = headline(report_of(kernel))
    assert "element [3, 10] of shared buffer 'storage[0][1]' or element [11, 5] of shared buffer 'storage[1]'" in said


def test_buffers_that_one_statement_assigns_keep_their_names():
    @mg.kernel(warps=2)
    def kernel():
        first, second = mg.smem(mg.Buffer(8, i32)), mg.smem(mg.Buffer(8, i32))
        second[...] = 0
        race_for(first.at[3])

    assert "element [3] of shared buffer 'first'" in headline(report_of(kernel))


def test_a_slot_is_given_with_its_buffer_and_stage():
    @mg.kernel(out_shape=spec((8, 64), bf16), warps=2)
    def kernel(out):
        tiles = mg.Ring(mg.Buffer(24, i32), mg.Buffer.swizzled((8, 64), bf16), stages=3)

        @mg.role(warps=1)
        def fill():
            for step in range(6):
                with tiles.produce() as ((_, tile), _):
                    if step < 3:
                        tile[...] = 1
                    else:
                        tile[6, 41] = 2  # <- write

        @mg.role(warps=1)
        def drain():
            for step in range(6):
                with tiles.consume() as (_, tile):
                    if step == 2:
                        mg.tma.store(tile, out)  # <- read
            mg.tma.store_wait(0)

        mg.specialize(fill, drain)

    error = report_of(kernel)
    assert "element [6, 41] of shared buffer 'tiles[1]' (stage 2)" in headline(error)
    assert captions(error).keys() == {"write", "read"}


def test_a_roles_buffer_is_given_with_its_copy():
    @mg.kernel(warps=3)
    def kernel():
        @mg.role(warps=1, copies=3)
        def work(copy):
            own = mg.smem(mg.Buffer((3, 5), i32))
            mg.when(copy != 2)(lambda: own.store(0))
            mg.debug_print("{}", own[1, 4])

        mg.specialize(work)

    assert "element [1, 4] of shared buffer 'own' (copy 2)" in headline(report_of(kernel, kind=mg.SimulationError))


@pytest.mark.parametrize("dtype", [f32, bf16, jnp.int8])
def test_blocks_that_race_for_a_global_element(dtype):
    @mg.kernel(out_shape=(spec((4,)), spec((3, 5, 7), dtype)), grid=9)
    def kernel(x, unused, table):
        @mg.when(mg.block_index(0) == 1)
        def _():
            table[2, 3, 4] = 1  # <- first

        @mg.when(mg.block_index(0) == 8)
        def _():
            table.at[2].T[4, 3] = 2  # <- second

    error = report_of(kernel, np.zeros(3, f32))
    assert "element [2, 3, 4] of argument 'table'" in headline(error)
    said = captions(error)
    assert "block 1," in said["first"] and "block 8," in said["second"]
    assert "atomics" in error.hint


def test_a_tma_store_through_a_reshaped_view_names_the_arrays_own_element():
    @mg.kernel(out_shape=spec((4, 8, 32)))
    def kernel(out):
        tile = mg.smem(mg.Buffer.swizzled((8, 32), f32))
        tile[...] = 1.0
        mg.tma.store(tile, out.reshape(32, 32).at[16:24])  # <- copy
        out[2, 5, 19] = 0.0  # <- write
        mg.tma.store_wait(0)

    error = report_of(kernel)
    assert "element [2, 5, 19] of argument 'out'" in headline(error)
    assert captions(error).keys() == {"copy", "write"}
    assert "mg.tma.store_wait" in error.hint


def test_a_workspace_is_named_whatever_arguments_come_before_it():
    @mg.kernel(out_shape=spec((4,), i32), warps=2, input_output_aliases={1: 0})
    def kernel(x, y, out):
        mg.workspace((3,), i32)[0] = 1
        parts = mg.workspace((5, 6), bf16)
        race_for(parts.at[3, 5])

    assert "element [3, 5] of argument 'parts'" in headline(report_of(kernel, np.zeros(2, f32), np.zeros(4, i32)))


def test_a_deadlock_says_who_waits_for_what():
    @mg.kernel(out_shape=spec((), i32), warps=8)
    def stuck(out):
        ready = mg.Barrier(arrivals=2)

        @mg.role(warps=1)
        def announce():
            ready.arrive()  # <- arrive

        @mg.role(warps=4)
        def listen():
            ready.wait()  # <- wait
            out[...] = 1

        mg.specialize(announce, listen)

    error = report_of(stuck, kind=mg.DeadlockError)
    assert headline(error).startswith("deadlock in kernel 'stuck'")
    said = captions(error)
    assert list(said) == ["wait", "arrive"]
    assert "block 0, role 'listen' (warps 4-7)" in said["wait"] and "role 'announce'" in said["arrive"]
    assert "ready" in said["wait"] and "1 of 2 arrivals" in said["wait"]


def test_a_block_of_an_input_has_the_name_that_the_body_gives_it():
    def body(x, y, out):
        mg.tma.store(y, out.at[mg.ds(8 * mg.block_index(0), 8)])  # Its slot is refilled with no wait for this.

    rows = mg.BlockSpec((8, 32), lambda i: (i, 0))
    call = mg.block_call(body, out_shape=spec((16, 32)), grid=2, in_specs=rows, stages=1, gpu_blocks=1)
    assert "of shared buffer 'y'" in headline(report_of(call, *np.ones((2, 16, 32), f32)))
