"""Inline PTX, and ops with a rule of an author's own."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.extend import ArrayType, FragmentedArray
from mosaicgpu.testing import assert_same
from tests.support import bf16, coalesced, compiled, f32, i32, refused, run, spec


def test_ptx_with_several_results_its_own_registers_and_a_label():
    text = """
        .reg .b32 rest;  // Counts "set" bits, at $ 2 a \\ trip.
        mov.b32 rest, $2; mov.b32 $0, 0;
    $L_again:
        setp.ne.u32 $1, rest, 0;
        @$1 add.u32 $0, $0, $3;
        { .reg .b32 less; sub.u32 less, rest, 1; and.b32 rest, rest, less; }
        @$1 bra $L_again;
        setp.gt.u32 $1, $0, 32;
    """

    def body(x, counts, many):
        counts[...], many[...] = mg.inline_ptx(text, (i32, bool), x[...], np.int32(2))

    x = testing.random_array((256,), np.uint32)
    counts, many = run(body, (spec((256,), i32), spec((256,), bool)), x)
    assert_same(counts, 2 * np.bitwise_count(x).astype(i32))
    assert_same(many, np.bitwise_count(x) > 16)


def test_a_result_does_not_overwrite_an_operand_that_is_read_later():
    def body(out):
        text = "mul.lo.s32 $0, $1, 3; add.s32 $0, $0, $1;"
        out[...] = mg.fori_loop(0, 2 + mg.block_index(0), lambda i, v: mg.inline_ptx(text, i32, v), 1)

    assert run(body, spec((), i32)) == 16


def test_packed_ptx_changes_width():
    def body(x, out):
        text = "prmt.b32 $0, $2, 0, 0x4140; prmt.b32 $1, $2, 0, 0x4342;"
        out[...] = mg.inline_ptx(text, np.uint16, x.load(mg.Layout.strided(x.shape, vector=8)), pack=4)

    x = testing.random_array((1024,), np.uint8)
    assert_same(run(body, spec((1024,), np.uint16), x), x.astype(np.uint16))


@pytest.mark.parametrize("dtype", [np.int8, jnp.int4, bf16])
def test_narrow_elements_come_in_16_bit_registers(dtype):
    def body(x, out):
        out[...] = mg.inline_ptx("not.b16 $0, $1; not.b16 $0, $0;", dtype, x[...])

    x = testing.random_array((512,), dtype)
    assert_same(run(body, spec((512,), dtype), x), x)


def test_only_pure_ptx_is_dropped():
    def body(out):
        mg.inline_ptx("mov.u32 $0, %smid;", i32)
        mg.inline_ptx("nanosleep.u32 $0;", (), np.uint32(20), pure=False)

    ptx = compiled(body, spec((1,))).ptx
    assert ("%smid" in ptx, "nanosleep" in ptx) == (False, True)


def test_a_mistake_that_ptxas_finds_is_shown_at_its_line():
    def body(x, out):
        v = x[...] + 1
        v = mg.inline_ptx("frobnicate.f32 $0, $1;", f32, v)  # <-
        out[...] = v * 2

    with refused("frobnicate", mg.CompileError):
        run(body, spec((128,)), np.ones(128, f32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda v: mg.inline_ptx("mov.b32 $0, $2;", f32, v), r"names \$2, but it has 2 operands"),  # <-
        (lambda v: mg.inline_ptx("mov.b32 $0, $1; }", f32, v), "braces or comments"),  # <-
        (lambda v: mg.inline_ptx("/* " * 20_000, f32, v), "braces or comments"),  # <-
        (lambda v: mg.inline_ptx("mov.b32 $0, $1; // é", f32, v), "printable ASCII"),  # <-
        (lambda v: mg.inline_ptx("", f32, v, pack=2), "divides the 1 elements"),  # <-
        (lambda v: mg.inline_ptx("add.f32 $0, $1, $2;", f32, v, 1), "needs the type of 1"),  # <-
        (lambda v: mg.inline_ptx("mov.b32 $0, $1; // $2", f32, v, v), r"never names \$2"),  # <-
        (lambda v: mg.inline_ptx("", (), v), "pure=False"),  # <-
        (lambda v: mg.inline_ptx("", "=r", v), "no element type"),  # <-
    ],
)
def test_bad_ptx_is_refused_before_llvm_sees_it(use, message):
    with refused(message):
        compiled(lambda x, out: use(x[...]), spec((128,)), spec((128,)))


@mg.extend.Op
def places(*, shape, layout):
    return ArrayType(shape, i32, layout), ArrayType(shape, i32, layout)


@places.rule
def _(thread, results, *, shape, layout):
    def number(offset):
        row, column = thread.element(results[0].layout, offset)
        return thread.ptx("mad.lo.s32 $0, $1, $2, $3;", i32, row, thread.constant(shape[1], i32), column)

    holder = thread.builder.add(thread.builder.mul(thread.warp, thread.constant(32, i32)), thread.lane)
    return FragmentedArray.build(results[0], number), FragmentedArray.build(results[1], lambda offset: holder)


def test_an_op_sees_its_threads_and_elements():
    def body(numbers, holders):
        numbers[...], holders[...] = places(shape=(64, 24), layout=mg.Layout.wgmma())

    numbers, holders = run(body, (spec((64, 24), i32),) * 2)
    assert_same(numbers, np.arange(64 * 24, dtype=i32).reshape(64, 24))
    assert (holders.ravel()[testing.elements(mg.Layout.wgmma(), (64, 24))] == np.arange(128)[:, None]).all()


def with_rule(rule, check=lambda x: x):
    op = mg.extend.Op(check)
    op.rule(rule)
    return op


def test_an_ops_operands_agree_in_layout():
    add = with_rule(lambda thread, result, a, b: a.map(result, thread.builder.add, b), lambda a, b: a)  # <-
    single, x = mg.Layout.strided(512), np.arange(512, dtype=i32)
    assert_same(run(lambda x, out: out.store(add(x.load(single), mg.iota(512))), spec((512,), i32), x), 2 * x)
    with refused("does not line up", mg.LayoutError):
        run(lambda x, out: out.store(add(x.load(single), coalesced(x))), spec((512,), i32), x)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda thread, result, x: thread.constant(2**40, i32), "does not fit in int32"),  # <-
        (lambda thread, result, x: thread.constant(1.5, i32), "no constant of type int32"),  # <-
        (lambda thread, result, x: thread.element(result.layout, (0, 0)), "an offset of its rank"),  # <-
        (lambda thread, result, x: thread.shuffle(x.values[0], 3), "Expected a register"),  # <-
        (lambda thread, result, x: FragmentedArray.of(result, []), "holds 1 registers"),  # <-
        (lambda thread, result, x: x.map(abs, result), "Expected an `ArrayType`"),  # <-
    ],
)
def test_a_mistake_in_a_rule_is_shown_at_its_line(rule, message):
    with refused(message):
        run(lambda x, out: out.store(with_rule(rule)(x[...])), spec((128,)), np.ones(128, f32))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda thread, result, x: None, "gives 0 results, not 1"),
        (lambda thread, result, x: x.values[0], "no FragmentedArray"),
        (lambda thread, result, x: FragmentedArray(result, {}), "not those of `layout.offsets"),
        (lambda thread, result, x: x.map(result, lambda value: thread.lane), "one of its registers is"),
        (lambda thread, result, x: x.map(dataclasses.replace(result, dtype=np.dtype(i32)), lambda v: v), "promised"),
    ],
)
def test_a_rule_is_held_to_its_check(rule, message):
    def body(x, out):
        out[...] = with_rule(rule)(x[...])  # <-

    with refused(message):
        run(body, spec((128,)), np.ones(128, f32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda v: mg.extend.Op(lambda x: x)(v), "has no rule"),  # <-
        (lambda v: with_rule(print, lambda x: x.shape)(v), "must give `ArrayType`s"),  # <-
        (lambda v: with_rule(print, lambda x: ArrayType((4, 4), f32, x.layout))(v), "rank 1 cannot hold"),  # <-
        (lambda v: places(shape=v, layout=None), "keywords of `places` are static"),  # <-
    ],
)
def test_misuse_of_an_op_is_refused_at_its_line(use, message):
    with refused(message):
        compiled(lambda x, out: use(x[...]), spec((128,)), spec((128,)))
