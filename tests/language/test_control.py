import functools

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import compiled, f32, i32, refused, run, small_integers, spec

BIG = 2**31 - 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "bounds",
    [(0, 5, 1), (3, 3, 1), (5, 2, 1), (-4, 9, 3), (9, -4, -3), (2, 5, -1), (BIG - 5, BIG, 4), (-BIG, BIG, 2**30)],
)
def test_loops_count_as_range_does(bounds, dynamic):
    def body(given, out):
        start, stop = (given[0], given[1]) if dynamic else bounds[:2]
        step = given[2] if dynamic and bounds[2] > 0 else bounds[2]
        out[0], out[1] = mg.fori_loop(start, stop, lambda i, carry: (carry[0] + 1, i), (0, -1), step=step)

    counted = range(*bounds)
    assert list(run(body, spec((2,), i32), np.int32(bounds))) == [len(counted), counted[-1] if counted else -1]


def test_loops_carry_trees_of_values_with_their_layouts():
    def body(x, total, greatest):
        layout = mg.Layout.wgmma()

        def step(i, carry):
            v = x.at[i].load(layout)
            return {"total": carry["total"] + v, "greatest": mg.maximum(carry["greatest"], v.max(axis=1))}

        initial = {
            "total": mg.zeros((64, 16), layout=layout),
            "greatest": mg.full(64, -np.inf, layout=layout.reduce(1)),
        }
        result = mg.fori_loop(0, 5, step, initial)
        total[...], greatest[...] = result["total"] + mg.zeros(like=result["total"]), result["greatest"]

    x = np.random.default_rng(0).integers(1, 999, (5, 64, 16)).astype(f32)
    total, greatest = run(body, (spec((64, 16)), spec((64,))), x)
    assert_same(total, x.sum(axis=0))
    assert_same(greatest, x.max(axis=(0, 2)))


def test_while_and_cond():
    def collatz(out):
        def step(carry):
            n, steps = carry
            return mg.cond(n % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, n), steps + 1

        out[mg.block_index(0)] = mg.while_loop(lambda carry: carry[0] != 1, step, (mg.block_index(0) + 1, 0))[1]

    assert list(run(collatz, spec((9,), i32), grid=9)) == [0, 1, 7, 2, 5, 8, 16, 3, 19]


@pytest.mark.parametrize("dtype", [i32, np.uint8])
def test_switch_clamps_its_index_and_carries_layouts(dtype):
    branches = [lambda v, i=i: (v * i + i * i, i) for i in range(7)] + [lambda v: (mg.zeros(v.shape), -1)]

    def body(indices, x, out, taken):
        block = mg.block_index(0)
        out[block], taken[block] = mg.switch(indices[block], branches, x.load(mg.Layout.wgmma()))

    indices, x = np.array([-3, 0, 1, 2, 5, 6, 7, 100]).astype(dtype), np.arange(512, dtype=np.float32).reshape(64, 8)
    out, taken = run(body, (spec((8, 64, 8)), spec((8,), i32)), indices, x, grid=8)
    assert list(taken) == [i if i < 7 else -1 for i in indices.clip(0, 7).tolist()]
    assert_same(out, np.stack([x * int(i) + int(i * i) if i >= 0 else 0 * x for i in taken]))


def test_an_optimization_barrier_keeps_llvm_from_folding():
    def body(x, out, hide):
        v = x[...]
        flag, same = hide((v > 0, v.astype(np.int16)))
        out[...] = (same - v.astype(np.int16) + flag).astype(i32)

    x = np.arange(-192, 192, dtype=i32)
    for hide, subtracts in ((lambda values: values, False), (mg.optimization_barrier, True)):
        kernel = functools.partial(body, hide=hide)
        assert ("sub.s16" in compiled(kernel, spec((384,), i32), x).ptx) == subtracts
        assert_same(run(kernel, spec((384,), i32), x), (x > 0).astype(i32))


def test_a_branchs_constants_take_after_the_other_branch():
    def body(x, out):
        i = mg.block_index(0)
        v, scale = mg.cond(i == 0, lambda: (mg.zeros((64, 8)), 1), lambda: (x.load(mg.Layout.wgmma()), x[0, 0]))
        out[i] = v + scale

    x = small_integers((64, 8), f32) + 5
    assert_same(run(body, spec((2, 64, 8)), x, grid=2), np.stack([np.ones_like(x), x + x[0, 0]]))


def test_a_python_condition_traces_one_branch():
    def body(out):
        mg.when(False)(lambda: out.at[99].store(0))
        out[...] = mg.cond(True, lambda: 3, lambda: 1 // 0)

    assert run(body, spec((1,), i32)) == 3


def test_places_in_grid_and_cluster():
    def body(out):
        mine = out.at[mg.block_index(0), mg.block_index(1), mg.block_index(2)]
        for axis in range(3):
            mine[0, axis], mine[1, axis] = mg.cluster_index(axis), mg.index_in_cluster(axis)
        mg.sync_cluster()

    for cluster in [(2, 3, 1), (1, 1, 1)]:
        result = run(body, spec((4, 3, 2, 2, 3), i32), grid=(4, 3, 2), cluster=cluster, warps=1)
        places = np.moveaxis(np.indices((4, 3, 2)), 0, -1)
        np.testing.assert_array_equal(result, np.stack(np.divmod(places, cluster), axis=-2))


def test_a_value_cannot_leave_its_loop():
    def body(x, out):
        kept = []
        mg.loop(3)(lambda i: kept.append(x[...] + i))
        out[...] = kept[0]  # <-

    with refused(r"used outside the loop[\s\S]*made here[\s\S]*kept.append"):
        compiled(body, spec((128,)), spec((128,)))


def test_a_carry_cannot_change_its_layout():
    def body(x, out):
        mg.fori_loop(0, 3, lambda i, v: v.to_layout(mg.Layout.wgmma()), x[...])  # <-

    with refused(
        "(?s)starts with one layout, but its body returns another.*initial value.*like=.*layout=", mg.LayoutError
    ):
        compiled(body, spec((64, 64)), spec((64, 64)))


def nest(depth):
    mg.loop(2)(lambda i: nest(depth - 1) if depth else None)  # <-


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda i: mg.fori_loop(0, 3, lambda j, c: c + 0.5, 0), "starts with i32, but its body returns f32"),  # <-
        (lambda i: mg.while_loop(lambda c: c < 3, lambda c: c + 0.5, 0), "its initial value.*`0.0`"),  # <-
        (lambda i: mg.fori_loop(0, 3, lambda j, c: (c, c), 0), "but its body returns PyTreeDef"),  # <-
        (lambda i: mg.fori_loop(0, 3.5, lambda j, c: c, 0), "must be an integer scalar"),  # <-
        (lambda i: mg.loop(0, 3, 0)(lambda j: None), "step cannot be 0"),  # <-
        (lambda i: mg.loop(3)(lambda: None), "takes the index"),  # <-
        (lambda i: mg.loop(3)(lambda j: j), "would be lost"),  # <-
        (lambda i: mg.when(i)(lambda: None), "must be a bool scalar"),  # <-
        (lambda i: mg.when(mg.iota(128) > i)(lambda: None), "mg.where"),  # <-
        (lambda i: mg.cond(i > 0, lambda: i, lambda: None), "One branch returns"),  # <-
        (lambda i: mg.when(lambda: None), "must decorate a function"),  # <-
        (lambda i: list(mg.loop(3)), "must decorate a function"),  # <-
        (lambda i: jax.lax.fori_loop(0, 3, lambda j, c: mg.sync_threads(), None), "use `mg.fori_loop`"),  # <-
        (lambda i: jax.lax.cond(False, mg.sync_threads, lambda: None), "inside a JAX transformation"),  # <-
        (lambda i: mg.block_index(3), "axes 0, 1 and 2"),  # <-
        (lambda i: nest(40), "nest at most 32 deep"),
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    def body(out):
        use(mg.block_index(0))

    with refused(message):
        compiled(body, spec((1,)))


def test_the_language_only_works_inside_a_kernel():
    with refused("inside the body of an `mg.kernel`"):
        mg.block_index(0)  # <-
