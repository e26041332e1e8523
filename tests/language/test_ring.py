import re

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import compiled, i32, refused, run, spec

X = np.random.default_rng(0).integers(0, 1000, (6, 256), np.int32)
ROW = mg.Buffer((256,), i32)


def horner(steps):
    """A result that depends on the order of the rows."""
    return sum((X[i] * 3 ** (steps - 1 - i) for i in range(steps)), np.zeros(256, np.int32))


def fill(ring, source, **options):
    with ring.produce() as ((row,), full):
        mg.tma.load(source, row, full, **options)


def take(ring, total):
    with ring.consume() as (row,):
        return total * 3 + row[...]


def pipeline(stages, static_steps=None):
    @mg.kernel(out_shape=spec((2, 256), i32), warps=12)
    def kernel(count, x, out):
        ring, steps = mg.Ring(ROW, stages=stages), count[...] if static_steps is None else static_steps

        @mg.role(warps=4)
        def produce():
            mg.loop(steps)(lambda i: fill(ring, x.at[i]))

        @mg.role(warps=4, copies=2)
        def consume(copy):
            out[copy] = mg.fori_loop(0, steps, lambda i, total: take(ring, total), mg.zeros(256, i32))

        mg.specialize(produce, consume)

    return kernel


@pytest.mark.parametrize("stages", [1, 2, 3, 4])
def test_pipelines_of_any_length(stages):
    dynamic = pipeline(stages)
    for steps in range(7):
        for kernel in (dynamic, pipeline(stages, steps)):
            assert_same(kernel(np.int32(steps), X), np.stack([horner(steps)] * 2))


@pytest.mark.parametrize(("stages", "keep"), [(1, 0), (2, 1), (3, 1), (3, 2)])
def test_release_keeps_the_latest_slots(stages, keep):
    """A kept slot is read after the release, which would be a race if it were free. Keeping more would deadlock."""

    @mg.kernel(out_shape=spec((256,), i32), warps=2)
    def kernel(x, out):
        ring, group = mg.Ring(ROW, stages=stages), stages - keep

        @mg.role(warps=1)
        def produce():
            mg.loop(6)(lambda i: fill(ring, x.at[i]))

        @mg.role(warps=1)
        def consume():
            total, late = mg.zeros(256, i32), []
            for step in range(6):
                late += ring.acquire()
                if step % group == group - 1:  # Several slots are then due at once.
                    while len(late) > keep:
                        total = total * 3 + late.pop(0)[...]
                    ring.release(keep=keep)
            for row in late:
                total = total * 3 + row[...]
            out[...] = total

        mg.specialize(produce, consume)

    assert_same(kernel(X), horner(6))


def test_keeping_every_slot_is_refused():
    with refused("leaves none to fill"):
        compiled(lambda out: mg.Ring(ROW, stages=2).release(keep=2), spec((1,)))  # <-


@pytest.mark.parametrize("stages", [1, 2, 3, 4])
def test_one_group_can_prefetch_for_itself(stages):
    @mg.kernel(out_shape=spec((256,), i32))
    def kernel(count, x, out):
        ring, steps = mg.Ring(ROW, stages=stages), count[...]
        mg.loop(mg.minimum(stages, steps))(lambda i: fill(ring, x.at[i]))

        def step(i, total):
            total = take(ring, total)
            mg.when(i + stages < steps)(lambda: fill(ring, x.at[i + stages]))
            return total

        out[...] = mg.fori_loop(0, steps, step, mg.zeros(256, i32))

    for steps in range(7):
        assert_same(kernel(np.int32(steps), X), horner(steps))


def test_producers_fill_each_slot_together_and_a_consumer_holds_two():
    def body(x, out):
        ring = mg.Ring(ROW, stages=3)

        @mg.role(warps=2, copies=2)
        def produce(half):
            @mg.loop(6)
            def _(i):
                with ring.produce() as ((row,), _):
                    row[mg.ds(half * 128, 128)] = x[i, mg.ds(half * 128, 128)]

        @mg.role(warps=4)
        def consume():
            @mg.loop(3)
            def _(i):
                (first,), (second,) = ring.acquire(), ring.acquire()
                out[i] = first[...] - second[...]
                ring.release()
                ring.release()

        mg.specialize(produce, consume)

    assert_same(run(body, spec((3, 256), i32), X, warps=8), X[::2] - X[1::2])


def test_a_ring_inside_a_role_is_private_to_each_copy():
    def body(x, out):
        @mg.role(warps=2, copies=2)
        def work(copy):
            ring = mg.Ring(ROW, stages=1)

            @mg.loop(copy, 6, 2)
            def _(i):
                fill(ring, x.at[i])
                out[i] = take(ring, 0)

        mg.specialize(work)

    assert_same(run(body, spec(X.shape, i32), X), X)


@pytest.mark.parametrize(("cluster", "axis"), [((2, 1), 0), ((3, 1), 0), ((2, 2), 0), ((2, 4), 1), ((2, 1), 1)])
def test_a_slot_is_refilled_only_when_every_receiver_has_released_it(cluster, axis):
    """The first block along the axis does no work of its own, and is done long before its peers."""

    def body(x, out):
        ring, line = mg.Ring(ROW, stages=2), mg.index_in_cluster(1 - axis)
        place = mg.index_in_cluster(axis)

        @mg.role(warps=1)
        def produce():
            mg.loop(6)(lambda i: fill(ring, x.at[line, i], multicast_axis=axis))

        @mg.role(warps=4)
        def consume():
            def step(i, total):
                with ring.consume() as (row,):
                    mg.loop(place * 20)(lambda _: mg.sync_threads())
                    return total * 3 + row[...]

            out[line, place] = mg.fori_loop(0, 6, step, mg.zeros(256, i32))

        mg.specialize(produce, consume)

    lines = np.arange(1, cluster[1 - axis] + 1, dtype=np.int32)[:, None, None]
    shape = (cluster[1 - axis], cluster[axis], 256)
    result = run(body, spec(shape, i32), X * lines, grid=cluster, cluster=cluster, warps=8)
    assert_same(result, np.broadcast_to(horner(6) * lines, shape))


def shared_rows(after_filling):
    @mg.kernel(out_shape=spec((2, 256), i32), grid=2, cluster=2, warps=8)
    def kernel(x, out):
        ring, place = mg.Ring(ROW, stages=2), mg.index_in_cluster(0)

        @mg.role(warps=1)
        def produce():
            mg.loop(5)(lambda i: fill(ring, x.at[i], multicast_axis=0))
            after_filling(ring, x)

        @mg.role(warps=4)
        def consume():
            def step(i, total):
                mg.loop(place * 20)(lambda _: mg.sync_threads())
                return take(ring, total)

            out[place] = mg.fori_loop(0, 6, step, mg.zeros(256, i32))

        mg.specialize(produce, consume)

    return kernel


def last_row(ring, x):
    fill(ring, x.at[5], multicast_axis=0)


@pytest.mark.parametrize(
    ("after_filling", "cluster_barriers"),
    [
        (lambda ring, x: (last_row(ring, x), ring.drain()), 1),
        (lambda ring, x: (ring.drain(), last_row(ring, x), ring.drain()), 1),
        (lambda ring, x: (ring.drain(), last_row(ring, x)), 2),
        (lambda ring, x: (last_row(ring, x), mg.when(x[0, 0] < 0)(ring.drain)), 2),
    ],
)
def test_a_drain_after_the_last_multicast_replaces_the_barrier_at_the_end(after_filling, cluster_barriers):
    kernel = shared_rows(after_filling)
    assert_same(kernel(X), np.stack([horner(6)] * 2))
    assert mg.compile(kernel, X)[0].ptx.count("barrier.cluster.wait") == cluster_barriers


def test_a_drain_waits_for_the_consumers_accesses():
    def body(x, out):
        ring = mg.Ring(ROW, stages=4)

        @mg.role(warps=4)
        def produce():
            fill(ring, x.at[0])
            ring.drain()
            out[...] = out[...] + 1

        @mg.role(warps=4)
        def consume():
            with ring.consume() as (row,):
                out[...] = row[...]

        mg.specialize(produce, consume)

    assert_same(run(body, spec((256,), i32), X, warps=8), X[0] + 1)


def test_only_a_producer_between_slots_can_drain():
    def while_filling(ring, x):
        with ring.produce():
            ring.drain()  # <-

    def by_a_consumer(x, out):
        ring = mg.Ring(ROW, stages=1)
        producer = mg.role(warps=4)(lambda: fill(ring, x.at[0]))
        consumer = mg.role(warps=4)(lambda: ring.drain())  # <-
        mg.specialize(producer, consumer)

    with refused("is still being filled"):
        mg.compile(shared_rows(while_filling), X)
    with refused("Only a group that fills"):
        compiled(by_a_consumer, spec((1,)), X, warps=8)


def test_a_slot_that_is_never_released_is_a_deadlock_report(simulated):
    def body(x, out):
        rows = mg.Ring(ROW, stages=1)
        for _ in range(2):
            with rows.produce():  # <-
                pass
            rows.acquire()

    with refused(r"rows\.empty", mg.DeadlockError):
        run(body, spec((1,)), X)


def used_after_release(ring, x):
    fill(ring, x.at[0])
    with ring.consume() as (row,):
        pass
    row[...]  # <-


def waits_for_a_slots_barrier(ring, x):
    with ring.produce() as (_, full):
        full.wait()  # <-


def fills_two_at_once(ring, x):
    with ring.produce():
        ring.produce().__enter__()  # <-


def consumed_in_and_out_of_roles(ring, x):
    fill(ring, x.at[0])
    ring.acquire()
    mg.specialize(mg.role()(lambda: ring.release()))  # <-


def consumes_while_holding(ring, x):
    fill(ring, x.at[0])
    ring.acquire()
    with ring.consume():  # <-
        pass


def used_after_a_separate_release(ring, x):
    fill(ring, x.at[0])
    (row,) = ring.acquire()
    ring.release()
    row[0] = 1  # <-


def released_twice(ring, x):
    fill(ring, x.at[0])
    take(ring, 0)
    ring.release()  # <-


def never_filled(ring, x):
    mg.Ring(ROW, stages=1, name="idle").acquire()  # <-


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (used_after_release, r"`ring\[0\]` is used after its slot went back"),
        (waits_for_a_slots_barrier, "keeps its barriers itself"),
        (fills_two_at_once, "being filled already"),
        (consumed_in_and_out_of_roles, "both by roles and outside them"),
        (consumes_while_holding, "would free that one"),
        (used_after_a_separate_release, "uses a slot of `ring`, but none is held"),
        (released_twice, "releases a slot of `ring`, but none is held"),
        (never_filled, "Nothing fills the slots of `idle`"),
        (lambda ring, x: ring.consume(), "only acts in a `with`"),  # <-
        (lambda ring, x: tuple(ring.produce()), "only acts in a `with`"),  # <-
        (lambda ring, x: mg.Ring(ROW, stages=0), "one stage"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    def body(x, out):
        ring = mg.Ring(ROW, stages=2)
        use(ring, x)

    with refused(message):
        compiled(body, spec((1,)), X)


@pytest.mark.parametrize(("bulk", "arrivals"), [(False, 4), (True, 128)])
def test_each_lane_frees_a_slot_that_a_bulk_copy_fills(bulk, arrivals):
    """Or compute-sanitizer would report a race."""

    def body(x, out):
        ring, total = mg.Ring(ROW, stages=1), mg.zeros(256, i32)
        for i in range(3):
            fill(ring, x.at[i], bulk=bulk)
            total = take(ring, total)
        out[...] = total

    assert_same(run(body, spec((256,), i32), X), horner(3))
    counts = re.findall(r"call .*mbarrier.init.*i32 (\d+)\)", compiled(body, spec((256,), i32), X).nvvm)
    assert list(map(int, counts)) == [4, arrivals]
