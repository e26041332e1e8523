import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import compiled, i32, refused, run, spec

X = np.arange(4 * 512, dtype=np.int32).reshape(4, 512)


def three_warpgroups(budgets):
    def body(x, out):
        def make(row, registers):
            return mg.role(warps=4, registers=registers)(lambda: out.at[row].store(x[row] + row))

        mg.specialize(*(make(row, registers) for row, registers in enumerate(budgets)))  # <-

    return body


@pytest.mark.parametrize(
    "budgets", [(40, 232, 232), (24, 240, 240), (240, 24, 240), (40, None, None), (24, 56, 56), (None, None, None)]
)
def test_register_budgets_that_fit(budgets):
    result = run(three_warpgroups(budgets), spec((3, 512), i32), X, warps=12)
    assert_same(result, X[:3] + np.int32([[0], [1], [2]]))


@pytest.mark.parametrize("budgets", [(32, 240, 240), (40, 240, 240), (248, 248, None)])
def test_register_budgets_that_would_hang_are_refused(budgets):
    with refused(r"launched with at most 64512 \(168 x 384 threads\)", mg.ResourceError):
        compiled(three_warpgroups(budgets), spec((3, 512), i32), X, warps=12)


def test_budgets_reach_the_binary():
    kernel = compiled(three_warpgroups((40, 232, 232)), spec((3, 512), i32), X, warps=12)
    assert (kernel.registers, kernel.warnings) == (168, ())
    assert "setmaxnreg.dec.sync.aligned.u32 \t40" in kernel.ptx
    assert "setmaxnreg.inc.sync.aligned.u32 \t232" in kernel.ptx


@pytest.mark.parametrize(("warps", "copies"), [(4, 3), (2, 4), (1, 3), (8, 2), (3, 2)])
def test_each_copy_has_its_own_index_buffers_and_barriers(warps, copies):
    def body(x, out):
        @mg.role(warps=warps, copies=copies)
        def work(copy):
            mine, landed = mg.smem(mg.Buffer((512,), i32)), mg.Barrier()
            mg.tma.load(x.at[copy], mine, landed)
            landed.wait()
            out[copy] = mine[...] - mine[...].sum() + copy

        mg.specialize(work)

    expected = X - X.sum(axis=1, keepdims=True) + np.arange(4)[:, None]
    assert_same(run(body, spec((copies, 512), i32), X, warps=warps * copies), expected[:copies].astype(np.int32))


def test_roles_take_turns_through_barriers():
    def body(x, out):
        shared, written, read = mg.smem(mg.Buffer((512,), i32)), mg.Barrier(), mg.Barrier(arrivals=2)

        @mg.role(warps=1)
        def write():
            @mg.loop(4)
            def _(row):
                shared[...] = x[row]
                written.arrive()
                read.wait()

        @mg.role(warps=4, copies=2)
        def reverse(half):
            @mg.loop(4)
            def _(row):
                written.wait()
                out[row, mg.ds(half * 256, 256)] = shared[mg.ds(256 - half * 256, 256)]
                read.arrive()

        mg.specialize(write, reverse)

    assert_same(run(body, spec(X.shape, i32), X, warps=12), np.roll(X, 256, axis=1))


@pytest.mark.parametrize("budgets", [(None, None), (40, 200)])
def test_the_block_works_before_between_and_after_its_roles(budgets):
    def body(x, out):
        shared, offset = mg.smem(mg.Buffer(X.shape, i32)), x[0, 7]
        shared[...] = x[...]

        def adds(rows, registers):
            return mg.role(registers=registers)(lambda: shared.at[rows].store(shared[rows] + offset))

        mg.specialize(adds(slice(0, 2), budgets[0]), adds(slice(2, 4), budgets[1]))
        mg.specialize(adds(slice(3, 4), budgets[1]), adds(slice(1, 2), budgets[0]))
        out[...] = shared[...]

    assert_same(run(body, spec(X.shape, i32), X, warps=8), X + np.int32([[7], [14], [7], [14]]))


def test_a_missing_arrival_is_a_deadlock_report(simulated):
    def body(out):
        never = mg.Barrier(arrivals=2)
        waiter = mg.role()(lambda: never.wait())  # <-
        mg.specialize(mg.role()(never.arrive), waiter)

    with refused("never", mg.DeadlockError):
        run(body, spec((1,)), warps=8)


def idle(**options):
    return mg.role(**options)(lambda *copy: None)


def waited_in_and_after_roles(v):
    barrier = mg.Barrier()
    mg.specialize(mg.role(warps=8)(barrier.wait))
    barrier.wait()  # <-


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda v: mg.specialize(idle(warps=4, copies=3)), "take 12 warps.*kernel has 8"),  # <-
        (lambda v: mg.specialize(idle(warps=4)), "take 4 warps"),  # <-
        (lambda v: mg.role(lambda: None), r"write `@mg.role\(...\)`"),  # <-
        (lambda v: mg.role(registers=100), "multiple of 8"),  # <-
        (lambda v: mg.role(groups=0), "`groups` must be at least 1"),  # <-
        (lambda v: mg.role(copies=2, groups=2), "`copies` or `groups`, but not both"),  # <-
        (lambda v: mg.specialize(idle(warps=4, groups=3)), r"take 12 warps \(`<lambda>` 3 x 4\)"),  # <-
        (lambda v: mg.role(warps=8)(lambda: None), "never runs"),  # <-
        (lambda v: mg.specialize(lambda: None), "decorated with"),  # <-
        (lambda v: idle()(), "is a role"),  # <-
        (lambda v: mg.specialize(mg.role(copies=2)(lambda: None)), "takes the index of its copy"),  # <-
        (lambda v: mg.specialize(mg.role(warps=8)(lambda: v + v)), "one role cannot use it"),  # <-
        (lambda v: mg.specialize(mg.role(warps=8)(mg.sync_cluster)), "cannot stand in a role"),  # <-
        (lambda v: mg.loop(2)(lambda i: mg.specialize(idle(warps=8))), "kernel's own body"),  # <-
        (lambda v: mg.Barrier(0), "counts from 1"),  # <-
        (waited_in_and_after_roles, "phase is not known"),
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    def body(x, out):
        use(x[0])

    with refused(message):
        compiled(body, spec((1,)), X, warps=8)


def test_named_barriers_run_out():
    def body(out):
        mg.specialize(idle(warps=2, copies=16))  # <-

    with refused("17 named barriers", mg.ResourceError):
        compiled(body, spec((1,)), warps=32)


@pytest.mark.parametrize(
    ("sizes", "warps", "message"),
    [
        ((1, 1, 4), 6, r"take 8 warps.*multiple of 4, which leaves 2 idle.*Fix: list `<lambda>` first.*`warps=8`"),
        ((1, 1, 4), 4, r"which leaves 2 idle.*Fix: give the kernel `warps=8`"),
        ((4, 1, 1), 4, r"take 6 warps.*but the kernel has 4.\n.*Fix: give the kernel `warps=8`"),
    ],
)
def test_too_few_warps_for_the_gap_before_a_warpgroup(sizes, warps, message):
    def body(out):
        mg.specialize(*[idle(warps=size) for size in sizes])  # <-

    with refused(f"(?s){message}", mg.ResourceError):
        compiled(body, spec((1,)), warps=warps)
