"""The printer, the verifier and what is known of integers."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.dialect import ir
from mosaicgpu.dialect.affine import affine_of
from mosaicgpu.dialect.text.printer import to_text
from mosaicgpu.dialect.verifier import verify
from mosaicgpu.language.body import trace_kernel
from mosaicgpu.language.values import scalar_operand
from mosaicgpu.targets import HOPPER
from tests.support import f16, spec


def doubling(x, out):
    @mg.loop(0, 256, 128)
    def _(i):
        out[mg.ds(i, 128)] = x[mg.ds(i, 128)] * 2


def trace(body=doubling):
    launch = ir.Launch(HOPPER, (6, 1, 1), (1, 1, 1), 4)
    return trace_kernel(body, launch, [spec((256,))], [spec((256,))], {}, auto_barriers=True)


TEXT = """\
#memory0 = #mg.memory<digits = [[[256, 4]]], swizzle = 0, alignment = 16, row_alignment = 16>
#memory1 = #mg.memory<digits = [[[128, 4]]], swizzle = 0, alignment = 16, row_alignment = 16>
#layout0 = #mg.layout<registers = [], lanes = [[1], [2], [4], [8], [16]], warps = [[32], [64]]>
mg.kernel @"doubling"(%0: !mg.ref<256xf32, global, readonly, #memory0>, %1: !mg.ref<256xf32, global, #memory0>) \
{version = 1, arch = "sm_90a", grid = [6, 1, 1], cluster = [1, 1, 1], warps = 4, names = ["x", "out"], \
buffers = [0, 1]} {
  %2 = mg.constant {value = 0, dtype = i32} : i32
  %3 = mg.constant {value = 256, dtype = i32} : i32
  %4 = mg.constant {value = 128, dtype = i32} : i32
  mg.for %2, %3, %4 ({
  ^bb0(%5: i32):
    %6 = mg.ref.slice %0, %5 {starts = [none], sizes = [128]} : !mg.ref<128xf32, global, readonly, #memory1>
    %7 = mg.load %6 {layout = #layout0} : !mg.array<128xf32, #layout0>
    %8 = mg.constant {value = 2.0, dtype = f32} : f32
    %9 = mg.broadcast %8 {shape = [128], layout = #layout0} : !mg.array<128xf32, #layout0>
    %10 = mg.multiply %7, %9 : !mg.array<128xf32, #layout0>
    %11 = mg.ref.slice %1, %5 {starts = [none], sizes = [128]} : !mg.ref<128xf32, global, #memory1>
    mg.store %11, %10
  })
}
"""


def test_text_form():
    assert to_text(trace(), locations=False) == TEXT


def test_text_gives_each_ops_line():
    line = doubling.__code__.co_firstlineno + 3
    assert f'= loc("{__file__}":{line}:' in to_text(trace())


def test_verifier_finds_a_use_before_its_definition():
    kernel = trace()
    kernel.body.ops.reverse()
    with pytest.raises(mg.KernelError, match=r"mg\.for uses a value before it is defined"):
        verify(kernel)


def test_verifier_finds_a_wrong_result_type():
    kernel = trace()
    load = next(op for op in kernel.body.walk() if op.kind.name == "mg.load")
    load.result.type = dataclasses.replace(load.result.type, dtype=f16.dtype)
    with pytest.raises(mg.KernelError, match=r"should give \(f32\[128\]\), but gives \(f16\[128\]\)") as caught:
        verify(kernel)
    assert caught.value.location == load.location


def test_verifier_finds_a_value_that_left_its_region():
    kernel = trace()
    body = kernel.body.ops[-1].regions[0]
    store = body.ops.pop()
    store.parent = kernel.body
    kernel.body.ops.append(store)
    with pytest.raises(mg.KernelError, match="outside the loop"):
        verify(kernel)


EXPRESSIONS = st.recursive(
    st.sampled_from(["i", "i", "0", "1", "3", "4", "8", "-6"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "&"]), inner),
        st.builds("({} {} {})".format, inner, st.sampled_from(["//", "%", "<<"]), st.sampled_from("1234")),
        st.builds("least({}, {})".format, inner, inner),
    ),
    max_leaves=6,
)


@given(EXPRESSIONS)
def test_known_multiples_and_bounds_hold(expression):
    known = []
    trace(
        lambda x, out: known.append(
            affine_of(scalar_operand(eval(expression, {"i": mg.block_index(0), "least": mg.minimum})))
        )
    )
    values = [eval(expression, {"i": i, "least": min}) for i in range(6)]
    assert all(value % known[0].multiple == 0 if known[0].multiple else value == 0 for value in values)
    assert known[0].bounds() in (None, (min(values), max(values)))
