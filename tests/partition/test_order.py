"""Barrier counts, effects that must happen once, and memory that passes between groups."""

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.partition.support import A, B, C, after_product, meetings, multiplied, ops, role_bodies, run_and_parse
from tests.support import compiled, f16, f32, fetch, i32, product, run, send, small_integers, spec, staged

A3, B3 = small_integers((3, *A.shape), f16), small_integers((3, *B.shape), f16, seed=1)


def tiles():
    return mg.smem(mg.Buffer.swizzled(A.shape, f16)), mg.smem(mg.Buffer.swizzled(B.shape, f16))


def consumer(a_tile, b_tile, full, empty, out):
    @mg.role(groups=2)
    def work():
        @mg.loop(3)
        def _(step):
            full.wait()
            out[step] = multiplied(a_tile, b_tile)
            empty.arrive()

    return work


def counts(kernel):
    return {op["name"]: op["arrivals"] for op in ops(kernel, "barrier")}


@pytest.mark.parametrize("announced", [False, True])
def test_a_pipeline_on_the_authors_barriers(announced):
    def body(a, b, out):
        (a_tile, b_tile), full, empty = tiles(), mg.Barrier(1 if announced else 2), mg.Barrier(2)

        @mg.role(warps=1)
        def load():
            @mg.loop(3)
            def _(step):
                if announced:
                    full.arrive(expect_bytes=A.nbytes + B.nbytes)
                mg.tma.load(a.at[step], a_tile, full, arrive=not announced)
                mg.tma.load(b.at[step], b_tile, full, arrive=not announced)
                empty.arrive()
                empty.wait()

        mg.specialize(load, consumer(a_tile, b_tile, full, empty, out))

    found, kernel = run_and_parse(body, spec((3, *C.shape)), A3, B3, warps=12)
    assert_same(found, product(A3, B3))
    assert (counts(kernel), meetings(kernel)) == ({"full": 1 if announced else 4, "empty": 4}, 1)


@pytest.mark.parametrize("loader", ["plain", "tma", "cp.async", "ring"])
def test_a_role_that_loads_for_itself(loader):
    """Each group loads its part of A. The first loads B, once all are done with the last."""

    def body(a, b, out):
        @mg.role(groups=2)
        def work():
            buffers, landed = tiles(), mg.Barrier(2)
            ring = mg.Ring(*(mg.Buffer.swizzled(x.shape, f16) for x in (A, B)), stages=1)

            @mg.loop(3)
            def _(step):
                sources = a.at[step], b.at[step]
                if loader == "ring":
                    with ring.produce() as (slot, full):
                        slot[0][...] = sources[0][...]
                        mg.tma.load(sources[1], slot[1], full)
                    with ring.consume() as slot:
                        out[step] = multiplied(*slot)
                    return
                for source, buffer in zip(sources, buffers, strict=True):
                    if loader == "tma":
                        mg.tma.load(source, buffer, landed)
                    elif loader == "cp.async":
                        mg.cp_async.load(source, buffer)
                    else:
                        buffer[...] = source[...]
                if loader == "tma":
                    landed.wait()
                elif loader == "cp.async":
                    mg.cp_async.commit()
                    mg.cp_async.wait(1)
                out[step] = multiplied(*buffers)

        mg.specialize(work)

    found, kernel = run_and_parse(body, spec((3, *C.shape)), A3, B3, warps=8)
    assert_same(found, product(A3, B3))
    assert counts(kernel) == ({"landed": 4} if loader == "tma" else {})
    if loader == "cp.async":
        groups = role_bodies(kernel).values()
        assert [(len(ops(g, "cp_async.load")), len(ops(g, "cp_async.commit"))) for g in groups] == [(2, 1), (1, 2)]


def test_groups_meet_before_a_loop_and_not_on_each_trip():
    def body(a, b, out):
        @mg.role(groups=2)
        def work():
            a_tile, b_tile = staged(a), staged(b)
            zeros = mg.zeros(C.shape, layout=mg.Layout.wgmma())
            out[...] = mg.fori_loop(0, 3, lambda _, total: total + multiplied(a_tile, b_tile), zeros)

        mg.specialize(work)

    found, kernel = run_and_parse(body, spec(C.shape), A, B, warps=8)
    assert_same(found, 3 * C)
    assert [op.scope.depth for op in ops(kernel, "named_barrier.wait")] == [0, 0]


def test_the_parts_of_a_copy_are_one_commit_group():
    def body(a, b, out):
        a_tile, b_tile = tiles()
        mg.cp_async.load(a, a_tile)
        mg.cp_async.load(b, b_tile)
        mg.cp_async.wait(0)
        mg.specialize(mg.role(groups=2)(lambda: out.store(multiplied(a_tile, b_tile))))

    found, kernel = run_and_parse(body, spec(C.shape), A, B, warps=8)
    assert_same(found, C)
    assert [op["commit"] for op in ops(kernel, "cp_async.load")] == [False, True, True]


def test_a_named_barrier_counts_every_group():
    def body(a, b, out):
        a_tile, b_tile, result, done = staged(a), staged(b), mg.smem(mg.Buffer(C.shape, f32)), mg.NamedBarrier(5)

        @mg.role(groups=2)
        def work():
            result[...] = multiplied(a_tile, b_tile)
            done.arrive()

        @mg.role(warps=1)
        def store():
            done.wait()
            send(result, out)

        mg.specialize(work, store)

    found, kernel = run_and_parse(body, spec(C.shape), A, B, warps=9)
    assert_same(found, C)
    assert [op["warps"] for op in ops(kernel, "named_barrier")] == [9]


def test_no_group_arrives_in_place_of_another():
    def epilogue(c, out):
        twice = mg.Barrier()
        twice.arrive()
        twice.arrive()
        out[...] = c

    kernel = compiled(after_product(epilogue), spec(C.shape), A, B, warps=8)
    assert kernel.dialect.count("mg.named_barrier.wait") == 2


def test_the_only_role_that_arrives_needs_no_meeting():
    def body(a, b, out):
        (a_tile, b_tile), full, empty = tiles(), mg.Barrier(2), mg.Barrier()

        @mg.role(warps=1)
        def load():
            for step in range(3):
                mg.tma.load(a.at[step], a_tile, full)
                mg.tma.load(b.at[step], b_tile, full)
                empty.wait()

        mg.specialize(load, consumer(a_tile, b_tile, full, empty, out))

    found, kernel = run_and_parse(body, spec((3, *C.shape)), A3, B3, warps=12)
    assert_same(found, product(A3, B3))
    assert meetings(kernel) == 0


def test_a_wait_for_another_barrier_does_not_end_a_phase_that_others_share():
    def body(a, b, out):
        operands, results = (staged(a), staged(b)), mg.smem(mg.Buffer(out.shape, f32))
        done, go = mg.Barrier(2), mg.Barrier()

        @mg.role(groups=2)
        def work():
            results[0] = multiplied(*operands)
            done.arrive()
            go.wait()
            results[1] = 2 * multiplied(*operands)
            done.arrive()

        @mg.role()
        def store():
            for step in range(2):
                done.arrive()
                if step == 0:
                    go.arrive()
                done.wait()
                out[step] = results[step]

        mg.specialize(work, store)

    assert_same(run(body, spec((2, *C.shape)), A, B, warps=12), np.stack([C, 2 * C]))


def test_a_copy_of_the_first_group_ends_no_phase_that_another_has_yet_to_see():
    def body(a, b, out):
        a_tile, b_tiles, full = staged(a), mg.smem(mg.Buffer.swizzled((2, *B.shape), f16)), mg.Barrier()

        @mg.role(groups=2)
        def work():
            for step in range(2):
                mg.tma.load(b.at[step], b_tiles.at[step], full, arrive=False)
                full.wait()
            for step in range(2):
                out[step] = multiplied(a_tile, b_tiles.at[step])

        @mg.role(warps=1)
        def announce():
            for _ in range(2):
                full.arrive(expect_bytes=B.nbytes)
                full.wait()

        mg.specialize(work, announce)

    assert_same(run(body, spec((2, *C.shape)), A, B3, warps=12), product(A, B3[:2]))


def test_what_does_not_depend_on_the_axis_happens_once(simulated, capfd):
    def epilogue(c, _, out, count):
        out[...] = c
        count[0] = count[0] + 1
        count.at[1].atomic_add(1)
        mg.debug_print("block {}", mg.block_index(0))

    outputs, zeros = (spec(C.shape), spec((2,), i32)), np.zeros(2, np.int32)
    (found, count), _ = run_and_parse(
        after_product(epilogue), outputs, A, B, zeros, warps=8, input_output_aliases={2: 1}
    )
    assert_same(found, C)
    assert (count.tolist(), capfd.readouterr().out) == ([1, 1], "block 0\n")


@pytest.mark.parametrize("space", ["shared", "global"])
def test_memory_that_is_read_back_under_another_partition(space):
    def epilogue(c, out, sums):
        between = mg.smem(mg.Buffer(C.shape, f32)) if space == "shared" else mg.workspace(C.shape, f32)

        @mg.loop(2)
        def _(step):
            between[...] = c + step.astype(f32)
            out[step] = c + between.at[127 - mg.iota(128), :].load(c.layout)
            sums[step] = between[...].sum(axis=0)

    outputs = spec((2, *C.shape)), spec((2, 32))
    (found, sums), kernel = run_and_parse(after_product(epilogue), outputs, A, B, warps=8)
    assert_same(found, np.stack([C + C[::-1], C + C[::-1] + 1]))
    assert_same(sums, np.stack([C.sum(axis=0), C.sum(axis=0) + 128]))
    assert meetings(kernel) == 2


@pytest.mark.parametrize(("stride", "meets"), [(128, 0), (64, 1)])
def test_stores_of_later_trips_come_later(stride, meets):
    def epilogue(c, out):
        mg.loop(3)(lambda step: out.at[mg.ds(step * stride, 128)].store(c + step.astype(f32)))

    expected = np.zeros((2 * stride + 128, 32), f32)
    for step in range(3):
        expected[step * stride :][:128] = C + step
    found, kernel = run_and_parse(after_product(epilogue), spec(expected.shape), A, B, warps=8)
    assert_same(found, expected)
    assert meetings(kernel) == meets


def test_a_union_that_holds_the_operands_and_then_the_result():
    def body(a, b, out):
        (a_tile, b_tile), result = mg.smem_union(
            [mg.Buffer.swizzled(x.shape, f16) for x in (A, B)], mg.Buffer.swizzled(C.shape, f32)
        )
        fetch(a, a_tile)
        fetch(b, b_tile)

        @mg.role(groups=2)
        def work():
            result[...] = multiplied(a_tile, b_tile)
            send(result, out)

        mg.specialize(work)

    found, kernel = run_and_parse(body, spec(C.shape), A, B, warps=8)
    assert_same(found, C)
    assert meetings(kernel) == 2


@pytest.mark.parametrize("fenced", [False, True])
def test_a_release_and_an_acquire_speak_for_all_groups(fenced):
    def epilogue(c, out):
        partial, flag = mg.workspace(C.shape, f32), mg.workspace((), i32)

        @mg.when(mg.block_index(0) == 0)
        def _():
            partial[...] = c
            if fenced:
                mg.memory_fence()
            flag.atomic_add(1, order="relaxed" if fenced else "release")

        @mg.when(mg.block_index(0) == 1)
        def _():
            flag.atomic_wait(1, order="relaxed" if fenced else "acquire")
            if fenced:
                mg.memory_fence()
            out[...] = c + partial.load(c.layout)

    found, _ = run_and_parse(after_product(epilogue), spec(C.shape), A, B, grid=2, warps=8)
    assert_same(found, 2 * C)


def test_two_split_roles_pass_a_tile_through_a_ring():
    d = small_integers((32, 16), f16, seed=2)

    def body(a, b, d, out):
        a_tile, b_tile, d_tile, ready = staged(a), staged(b), staged(d), mg.Barrier(2)
        ring = mg.Ring(mg.Buffer.swizzled(C.shape, f16), stages=1)

        @mg.role(groups=2)
        def first():
            with ring.produce() as ((slot,), _):
                slot[...] = multiplied(a_tile, b_tile).astype(f16)
            ready.arrive()

        @mg.role(warps=1, groups=4)
        def second():
            ready.arrive()
            ready.wait()
            with ring.consume() as (slot,):
                out[...] = mg.mma(slot, d_tile)

        mg.specialize(first, second)

    found, kernel = run_and_parse(body, spec((128, 16)), A, B, d, warps=12)
    assert_same(found, product(C, d))
    assert (len(role_bodies(kernel)), counts(kernel)) == (6, {"ready": 16})
