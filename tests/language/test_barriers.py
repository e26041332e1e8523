"""Arrays of mbarriers, explicit parities and byte counts, named barriers and turns."""

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import compiled, i32, patterns, refused, run, spec


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("stages", [1, 3, 40])
def test_a_pipeline_built_from_arrays_of_barriers(stages, explicit):
    steps = 2 * stages + 3

    def body(x, out):
        slots = mg.smem(mg.Buffer((stages, 2, 32), i32))
        full, empty = mg.Barrier(length=stages), mg.Barrier(arrivals=3, length=stages)

        @mg.role(warps=1)
        def produce():
            @mg.loop(steps)
            def _(i):
                lap, slot = divmod(i, stages)
                empty[slot].wait(parity=lap ^ 1) if explicit else mg.when(lap > 0)(empty[slot].wait)
                full[slot].expect_bytes(128)
                full[slot].arrive(expect_bytes=mg.optimization_barrier(128))
                for half in range(2):
                    mg.tma.load(x.at[i, half], slots.at[slot, half], full[slot], arrive=False)

        @mg.role(warps=2)
        def consume():
            @mg.loop(steps)
            def _(i):
                lap, slot = divmod(i, stages)
                full[slot].wait(lap % 2 if explicit else None)
                out[i] = slots[slot]
                empty[slot].arrive(2)
                empty[slot].arrive()

        mg.specialize(produce, consume)

    x = patterns((steps, 2, 32), i32)
    assert_same(run(body, spec(x.shape, i32), x, warps=3), x)


def test_a_wait_by_parity_tells_later_waits_where_they_are():
    def body(x, out):
        tile, (_, landed) = mg.smem(mg.Buffer(128, i32)), mg.Barrier(length=2)
        mg.tma.load(x.at[0], tile, landed)
        landed.wait(parity=0)
        mg.tma.load(x.at[1], tile, landed)
        landed.wait()
        out[...] = tile[...]

    x = patterns((2, 128), i32)
    assert_same(run(body, spec((128,), i32), x), x[1])


def test_named_barriers_hand_a_buffer_back_and_forth():
    def body(x, out):
        box, (filled, emptied) = mg.smem(mg.Buffer(256, i32)), mg.NamedBarrier(warps=6, length=2)

        @mg.role(warps=4)
        def fill():
            @mg.loop(5)
            def _(i):
                mg.when(i > 0)(emptied.wait)
                box[...] = x[i]
                filled.arrive()

        @mg.role(warps=2)
        def take():
            @mg.loop(5)
            def _(i):
                filled.wait()
                out[i] = box[...]
                mg.when(i < 4)(emptied.arrive)

        mg.specialize(fill, take)

    x = patterns((5, 256), i32)
    assert_same(run(body, spec(x.shape, i32), x, warps=6), x)


@pytest.mark.parametrize(("copies", "warps"), [(1, 4), (2, 4), (3, 4), (5, 1)])
def test_copies_take_turns_in_order(copies, warps):
    def body(out):
        counter = mg.smem(mg.Buffer(128, i32))
        counter[...] = 0

        @mg.role(warps=warps, copies=copies)
        def take(copy):
            turn = mg.Turns()

            @mg.loop(4)
            def _(i):
                with turn:
                    out[i, copy] = seen = counter[...]
                    counter[...] = seen + 1

        mg.specialize(take)

    expected = np.arange(4 * copies, dtype=np.int32).reshape(4, copies, 1).repeat(128, 2)
    assert_same(run(body, spec(expected.shape, i32), warps=copies * warps), expected)


def test_a_run_time_index_outside_the_array_is_reported(simulated):
    def body(i, out):
        barriers = mg.Barrier(length=3)
        barriers[i[...]].arrive()  # <-

    with refused("An index of `barriers` must be from 0 to 2, but it is 3", mg.SimulationError):
        run(body, spec((1,)), np.int32(3))


def turn_inside_a_turn(copy):
    turn = mg.Turns()
    with turn, turn:  # <-
        pass


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: mg.Barrier(length=65), "1 to 64 barriers"),  # <-
        (lambda: mg.Barrier(length=2)[2], "from 0 to 1, but it is 2"),  # <-
        (lambda: mg.Barrier(length=2)[-3], "but it is -3"),  # <-
        (lambda: mg.Barrier(length=2).wait(), "is an array of 2 barriers"),  # <-
        (lambda: mg.Barrier()[0], "not an array"),  # <-
        (lambda: mg.Barrier().arrive(2), "1 to 1 arrivals, not 2"),  # <-
        (lambda: mg.Barrier().expect_bytes(2**20), "but it is 1048576"),  # <-
        (lambda: mg.Barrier().wait(0.0), "A parity must be an integer"),  # <-
        (lambda: mg.NamedBarrier(9), "kernel's 8 warps, not 9"),  # <-
        (lambda: mg.NamedBarrier(4).wait(), "counts 4 warps, but the code here is run by 8"),  # <-
        (lambda: mg.NamedBarrier(8, length=16)[0].wait(), "needs 17 named barriers"),  # <-
        (lambda: mg.Turns(), "in the body of a role"),  # <-
        (lambda: mg.specialize(mg.role(copies=2)(turn_inside_a_turn)), "has the turn already"),
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    def body(out):
        use()

    with refused(message):
        compiled(body, spec((1,)), warps=8)
