"""A deadlock on a ring is told in slots."""

import numpy as np
import pytest

import mosaicgpu as mg
from tests.reports.reading import captions, report_of
from tests.support import i32, spec

CELL = mg.Buffer(1, i32)


def stall(kernel, *numbers):
    error = report_of(kernel, np.int32(numbers), kind=mg.DeadlockError)
    return captions(error), error.hint


def fill(ring):
    with ring.produce():  # <- produce
        pass


def take(ring):
    ring.acquire()  # <- acquire


@mg.kernel(out_shape=spec((), i32), warps=2)
def pipeline(counts, out):
    cells, gate = mg.Ring(CELL, stages=2), mg.Barrier()

    @mg.role(warps=1)
    def load():
        mg.loop(counts[0])(lambda _: fill(cells))
        mg.when(counts[3] < 0)(gate.arrive)

    @mg.role(warps=1)
    def use():
        @mg.loop(counts[1])
        def _(i):
            take(cells)
            mg.when(i < counts[2])(cells.release)

        mg.when(counts[3] > 0)(lambda: gate.wait(0))  # <- gate

    mg.specialize(load, use)


def test_a_consumer_that_holds_every_slot():
    said, hint = stall(pipeline, 4, 4, 1, 0)
    assert "role 'load' (warp 0) waits for a free slot of ring 'cells', with 3 filled and 1 freed" in said["produce"]
    assert "role 'use' (warp 1) waits for a full slot of ring 'cells'" in said["acquire"]
    assert hint.startswith("role 'use' holds all 2 slots of 'cells'")
    assert hint.endswith("release each slot that is acquired, or add stages.")


@pytest.mark.parametrize(
    ("produced", "consumed", "stuck"), [(0, 1, "acquire"), (3, 4, "acquire"), (3, 0, "produce"), (6, 3, "produce")]
)
def test_one_side_has_ended(produced, consumed, stuck):
    said, hint = stall(pipeline, produced, consumed, consumed, 0)
    assert list(said) == [stuck] and hint.startswith("produce and consume equally many slots of 'cells'")


def test_a_ring_is_not_blamed_when_its_other_side_is_stuck_on_a_barrier():
    said, hint = stall(pipeline, 4, 1, 1, 1)
    assert list(said) == ["gate", "produce"] and hint.startswith("arrive once for each wait")


def test_each_copy_of_a_role_has_a_ring_of_its_own():
    @mg.kernel(out_shape=spec((), i32), warps=2)
    def kernel(kept, out):
        @mg.role(warps=1, copies=2)
        def both(copy):
            own = mg.Ring(CELL, stages=1)

            @mg.loop(2)
            def _(_):
                fill(own)
                take(own)
                mg.when(copy != kept[0])(own.release)

        mg.specialize(both)

    said, hint = stall(kernel, 1)
    assert "(warp 1) waits for a free slot of ring 'own', with 1 filled and 0 freed" in said["produce"]
    assert "has to free itself" in hint


def test_a_consumer_that_holds_the_slot_of_a_multicast_in_another_block():
    @mg.kernel(out_shape=spec((), i32), grid=2, cluster=2, warps=2)
    def kernel(x, out):
        rows = mg.Ring(mg.Buffer((2, 32), i32), stages=1)

        @mg.role(warps=1)
        def load():
            @mg.loop(3)
            def _(_):
                with rows.produce() as ((tile,), full):
                    mg.tma.load(x, tile, full, multicast_axis=0)

        @mg.role(warps=1)
        def use():
            @mg.loop(3)
            def _(i):
                take(rows)
                mg.when(i + mg.block_index(0) < 2)(rows.release)

        mg.specialize(load, use)

    error = report_of(kernel, np.zeros((2, 32), i32), kind=mg.DeadlockError)
    assert error.hint.startswith("role 'use' holds the only slot of 'rows'")
