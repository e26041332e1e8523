"""Rules for loops and conditions."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dialect.affine import affine_of
from mosaicgpu.dialect.ir import Op, Value
from mosaicgpu.dialect.ops import control
from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.dtypes import BOOL, bit_width, is_signed
from mosaicgpu.layouts.register import register_count
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray, from_scalar
from mosaicgpu.lowering.scalars import overloaded
from mosaicgpu.nvvm.packing import opaque, pack, unpack, word_types
from mosaicgpu.nvvm.types import register_type


class _Join:
    """A block that several paths reach, each with its own values."""

    def __init__(self, context: Context, name: str, like: Sequence[Value]) -> None:
        self._e, self._types = context.emitter, [value.array for value in like]
        self.block = context.emitter.block(name)
        phis = ir.IRBuilder(self.block)
        self._phis = [[phis.phi(word) for word in _carried_types(type)] for type in self._types]

    def reached_with(self, arrays: Sequence[FragmentedArray]) -> ir.Block:
        """Notes the values on the path from the current block, which must branch here next."""
        for phis, array in zip(self._phis, arrays, strict=True):
            words = pack(self._e, array.values, array.type.dtype) if _stays_packed(array.type) else array.values
            for phi, word in zip(phis, words, strict=True):
                phi.add_incoming(word, self._e.builder.block)
        return self.block

    def enter(self) -> list[FragmentedArray]:
        self._e.builder.position_at_end(self.block)
        return [
            FragmentedArray.of(type, unpack(self._e, phis, type.dtype) if _stays_packed(type) else phis)
            for type, phis in zip(self._types, self._phis, strict=True)
        ]


def _stays_packed(type: ArrayType) -> bool:
    """Narrow elements cross in whole words, as the tensor cores take them, and so need fewer registers."""
    bits = bit_width(type.dtype)
    return type.dtype != BOOL and bits < 32 and register_count(type.layout, type.shape) * bits % 32 == 0


def _carried_types(type: ArrayType) -> list[ir.Type]:
    count = register_count(type.layout, type.shape)
    return word_types(count, type.dtype) if _stays_packed(type) else [register_type(type.dtype)] * count


@rule(control.for_)
def _for(
    context: Context,
    op: Op,
    start: FragmentedArray,
    stop: FragmentedArray,
    step: FragmentedArray,
    *initial: FragmentedArray,
) -> list[FragmentedArray]:
    e, (region,), dtype = context.emitter, op.regions, start.type.dtype
    builder, known_step = e.builder, affine_of(op.operands[2]).static
    compare = builder.icmp_signed if is_signed(dtype) else builder.icmp_unsigned
    downwards = known_step is not None and known_step < 0
    runs = compare(">" if downwards else "<", start.scalar, stop.scalar)
    if known_step is None:
        positive = compare(">", step.scalar, step.scalar.type(0))
        context.check(positive, "A loop's run-time step must be positive, but it is ", context.index(step), ".")
        runs = builder.and_(runs, positive)

    body, after = _Join(context, "for", region.arguments), _Join(context, "endfor", op.results)
    builder.cbranch(runs, body.reached_with([start, *initial]), after.reached_with(initial))
    index, *carried = body.enter()
    carried = context.lower_region(region, [index, *carried])
    e.at(op.location)
    # The distance left cannot overflow, as the next index can.
    left, stride = builder.sub(stop.scalar, index.scalar), step.scalar
    again = builder.icmp_unsigned(">", *(map(builder.neg, (left, stride)) if downwards else (left, stride)))
    following = from_scalar(builder.add(index.scalar, stride), dtype)
    e.keep_rolled(builder.cbranch(again, body.reached_with([following, *carried]), after.reached_with(carried)))
    return after.enter()


@rule(control.while_)
def _while(context: Context, op: Op, *initial: FragmentedArray) -> list[FragmentedArray]:
    e, (test, body) = context.emitter, op.regions
    head, inside, after = _Join(context, "while", op.results), e.block("do"), e.block("endwhile")
    e.builder.branch(head.reached_with(initial))
    carried = head.enter()
    (again,) = context.lower_region(test, carried)
    e.builder.cbranch(again.scalar, inside, after)
    e.builder.position_at_end(inside)
    e.keep_rolled(e.builder.branch(head.reached_with(context.lower_region(body, carried))))
    e.builder.position_at_end(after)
    return carried


@rule(control.if_)
def _if(context: Context, op: Op, condition: FragmentedArray) -> list[FragmentedArray]:
    e = context.emitter
    branches = e.block("then"), e.block("else")
    e.builder.cbranch(condition.scalar, *branches)
    return _run_branches(context, op, branches)


@rule(control.switch)
def _switch(context: Context, op: Op, index: FragmentedArray) -> list[FragmentedArray]:
    e, chosen = context.emitter, context.index(index).value
    branches = [e.block("case") for _ in op.regions]
    if is_signed(index.type.dtype):
        chosen = overloaded(e, "smax", chosen, chosen.type(0))
    switch = e.builder.switch(chosen, branches[-1])
    for number, block in enumerate(branches[:-1]):
        switch.add_case(chosen.type(number), block)
    return _run_branches(context, op, branches)


@rule(control.optimization_barrier)
def _optimization_barrier(context: Context, op: Op, *arrays: FragmentedArray) -> list[FragmentedArray]:
    return [FragmentedArray.of(a.type, opaque(context.emitter, a.type.dtype, a.values, ordered=True)) for a in arrays]


def _run_branches(context: Context, op: Op, branches: Sequence[ir.Block]) -> list[FragmentedArray]:
    e, after = context.emitter, _Join(context, "endbranch", op.results)
    for block, region in zip(branches, op.regions, strict=True):
        e.builder.position_at_end(block)
        e.builder.branch(after.reached_with(context.lower_region(region)))
    return after.enter()
