"""`mg.scaled_dot` gives what float64 does."""

import itertools
import random
import re

import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from tests.scaled.support import SCALES, TYPES, assert_product, case_name, covering, legal_pairs, operand, pairs_in
from tests.support import ARCHS, bf16, compiled, f32, run, sized, spec, staged

CHOICES = {
    "types": list(itertools.product(TYPES, repeat=2)),
    "m": [16, 32, 64, 128],
    "n": [16, 32, 64, 128],
    "k": [32, 64, 128],
    "a_scale": list(SCALES),
    "b_scale": list(SCALES),
    "times": [1, 2, 3],
    "stored": ["MK,NK", "MK,KN", "KM,NK", "KM,KN"],
    "source": ["global", "shared", "value"],
    "out": ["float32", "bfloat16", "float16"],
}
CASES = covering(CHOICES)
SOURCES = {
    "global": lambda ref: ref,
    "shared": lambda ref: staged(ref, None if ref.shape[-1] % 64 == 0 else mg.Buffer(ref.shape, ref.dtype)),
    "value": lambda ref: ref[...],
}


def multiply(
    a, a_scale, b, b_scale, *, times=1, stored="MK,NK", source="global", out="float32", rolled=False, **options
):
    """Takes `b` as [N,K], and adds up `times` equal parts of K."""
    given = dict(zip("asbt", (a, a_scale, b, b_scale), strict=True))
    flipped = {"a": stored.startswith("KM"), "b": stored.endswith("KN")}
    parts = {name: np.stack(np.split(x, times, 1)) for name, x in given.items() if x is not None}

    def body(*refs):
        def step(index, total, dtype=f32):
            x = {name: SOURCES[source](ref.at[index]) for name, ref in zip(parts, refs, strict=False)}
            left, right = x["a"].T if flipped["a"] else x["a"], x["b"] if flipped["b"] else x["b"].T
            return mg.scaled_dot(left, x.get("s"), right, x.get("t"), total, dtype)

        total = step(0, None) if times > 1 else None
        if rolled:
            total = mg.fori_loop(1, times - 1, step, total)
        for index in () if rolled else range(1, times - 1):
            total = step(index, total)
        refs[-1][...] = step(times - 1, total, out)

    arrays = [x.swapaxes(1, 2) if flipped.get(name) else x for name, x in parts.items()]
    return run(body, spec((len(a), len(b)), out), *arrays, **options)


def check(types, m, n, k, a_scale="e8m0", b_scale="e8m0", times=1, **options):
    operands = *operand(m, k * times, types[0], a_scale, 0), *operand(n, k * times, types[1], b_scale, 1)
    assert_product(multiply(*operands, times=times, **options), *operands, dtype=jnp.dtype(options.get("out", f32)))


def test_the_cases_cover_every_pair_of_choices():
    assert set().union(*map(pairs_in, CASES)) == set(legal_pairs(CHOICES))


@pytest.mark.card
@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_every_pair_of_choices(case):
    check(**case)


def sample(seed):
    """On the CPU each is cut to one warpgroup's rows, and to two blocks of K."""
    cases, most = random.Random(seed).sample(CASES, 8), {"m": 64, "n": 32, "k": 64}
    return sized([case | {axis: min(case[axis], most[axis]) for axis in most} for case in cases], on_card=cases)


@pytest.mark.parametrize("case", sample(0), ids=case_name)
def test_a_sample_for_hopper(case, simulated):
    check(**case, arch="sm_90a")


@pytest.mark.blackwell
@pytest.mark.parametrize("case", sample(1), ids=case_name)
def test_a_sample_for_blackwell(case):
    check(**case, arch="sm_100a")


@pytest.mark.blackwell
@pytest.mark.parametrize(
    ("types", "scales", "shape", "kind"),
    [
        (("e4m3", "e5m2"), ("e8m0", "u8"), (128, 32, 128), "mxf8f6f4"),
        (("e5m2", "e2m1"), ("none", "i8"), (16, 16, 32), "mxf8f6f4"),
        (("e2m1", "e4m3"), ("none", "none"), (48, 24, 96), "mxf8f6f4"),
        (("e2m1", "e2m1"), ("u8", "e8m0"), (32, 16, 32), "mxf4"),
        (("e2m1", "e2m1"), ("e4m3", "e4m3"), (64, 16, 64), "mxf4nvf4"),
        (("e2m1", "e2m1"), ("none", "e4m3"), (16, 16, 96), "mxf4nvf4"),
        (("e2m1", "e2m1"), ("e4m3", "e8m0"), (16, 16, 32), None),
        (("bf16", "e2m1"), ("none", "e8m0"), (16, 16, 32), None),
    ],
)
def test_blackwell_uses_its_scaled_mma_where_it_has_one(types, scales, shape, kind):
    m, n, k = shape
    check(types, m, n, k, *scales, source="shared", arch="sm_100a")
    arrays = [*operand(m, k, types[0], scales[0], 0), *operand(n, k, types[1], scales[1], 1)]

    def body(*refs):
        given = iter(refs)
        a, a_scale, b, b_scale = (None if array is None else next(given) for array in arrays)
        refs[-1][...] = mg.scaled_dot(a, a_scale, b.T, b_scale)

    kernel = compiled(body, spec((m, n)), *(x for x in arrays if x is not None), arch="sm_100a")
    assert set(re.findall(r"kind::(\w+)\.block_scale", kernel.ptx)) == ({kind} if kind else set())


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    ("m", "n", "options"),
    [
        (48, 40, {"warps": 1}),
        (16, 8, {"warps": 12}),
        (192, 8, {"warps": 8}),
        (32, 32, {"times": 4, "rolled": True}),
        (32, 32, {"times": 4, "rolled": True, "auto_barriers": False}),
    ],
)
def test_other_shapes_groups_and_loops(m, n, options, arch):
    check(("e4m3", "e2m1"), m, n, 32, arch=arch, **options)


@pytest.mark.parametrize("arch", ARCHS)
def test_copies_of_a_role_add_to_accumulators_of_their_own_layout(arch):
    (a, a_scale), (b, b_scale) = operand(64, 64, "e5m2", "u8", 0), operand(32, 64, "e4m3", "e8m0", 1)
    acc, layout = np.random.default_rng(2).normal(size=(64, 32)).astype(bf16), mg.Layout.mma((1, 4))

    def body(a, a_scale, b, b_scale, acc, out):
        @mg.role(warps=4, copies=2)
        def half(copy):
            rows = mg.ds(copy * 32, 32)
            total = mg.scaled_dot(a.at[rows], a_scale.at[rows], b.T, b_scale, acc.at[rows].load(layout))
            assert total.layout == layout
            out[rows] = total

        mg.specialize(half)

    found = run(body, spec(acc.shape), a, a_scale, b, b_scale, acc, warps=8, arch=arch)
    assert_product(found, a, a_scale, b, b_scale, acc)


@pytest.mark.parametrize(
    ("types", "m", "arch"),
    [(("e2m1", "bf16"), 128, "sm_90a"), pytest.param(("e4m3", "e5m2"), 16, "sm_100a", marks=pytest.mark.blackwell)],
)
def test_a_role_with_groups_splits_it_along_m_or_n(types, m, arch):
    operands = *operand(m, 64, types[0], "e8m0", 0), *operand(64, 64, types[1], "i8", 1)

    def body(a, a_scale, b, b_scale, out):
        @mg.role(warps=4, groups=2)
        def multiply():
            out[...] = mg.scaled_dot(a, a_scale, b.T, b_scale)

        mg.specialize(multiply)

    assert_product(run(body, spec((m, 64)), *operands, warps=8, arch=arch), *operands)


@pytest.mark.blackwell
@pytest.mark.parametrize(("n", "k", "scale"), [(504, 32, "e8m0"), (8, 2080, "u8")])
def test_blackwell_keeps_little_memory_for_a_wide_or_long_product(n, k, scale):
    check(("e4m3", "e4m3"), 16, n, k, scale, arch="sm_100a")
