"""Rules for the ops that an author defines."""

from __future__ import annotations

import itertools
from typing import Any

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import custom
from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.dtypes import BOOL, DType, bit_width
from mosaicgpu.errors import KernelError
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.thread import Thread
from mosaicgpu.nvvm.inline import authors_ptx
from mosaicgpu.nvvm.packing import pack, unpack, word_types
from mosaicgpu.nvvm.types import register_type


@rule(custom.inline_ptx)
def _inline_ptx(context: Context, op: Op, *arrays: FragmentedArray) -> list[FragmentedArray]:
    e, count, dtypes = context.emitter, op["pack"], op["results"]

    def is_packed(dtype: DType) -> bool:
        return dtype != BOOL and bit_width(dtype) < 32

    types = [word_types(count, dtype) if is_packed(dtype) else [register_type(dtype)] * count for dtype in dtypes]
    columns, results = [(array.values, array.type.dtype) for array in arrays], [list[ir.Value]() for _ in dtypes]
    for first in range(0, len(columns[0][0]) if arrays else 1, count):
        groups = ((values[first : first + count], dtype) for values, dtype in columns)
        operands = [word for group, dtype in groups for word in (pack(e, group, dtype) if is_packed(dtype) else group)]
        words = iter(authors_ptx(e, op["text"], list(itertools.chain(*types)), operands, op["pure"]))
        for values, dtype, each in zip(results, dtypes, types, strict=True):
            own = list(itertools.islice(words, len(each)))
            values += unpack(e, own, dtype)[:count] if is_packed(dtype) else own
    return [FragmentedArray.of(result.array, values) for result, values in zip(op.results, results, strict=True)]


@rule(custom.custom)
def _custom(context: Context, op: Op, *arrays: FragmentedArray) -> list[FragmentedArray]:
    own: custom.Rule = op["rule"]
    if own.function is None:
        raise KernelError(f"The rule of `{own.name}` is not part of a kernel's text.", op.location)
    returned = own.function(Thread(context), *arrays)
    results = [] if returned is None else list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(op.results):
        raise KernelError(f"The rule of `{own.name}` gives {len(results)} results, not {len(op.results)}.", op.location)
    for array, result in zip(results, op.results, strict=True):
        if problem := _mismatch(array, result.array):
            raise KernelError(f"The rule of `{own.name}` should give a {result.type}, but {problem}.", op.location)
    return results


def _mismatch(array: Any, type: ArrayType) -> str | None:
    if not isinstance(array, FragmentedArray):
        return f"it gives {array!r}, which is no FragmentedArray"
    if array.type != type:
        return f"it gives a {array.type} in {array.type.layout}, where {type.layout} was promised"
    if set(array.registers) != set(type.layout.offsets(type.shape)):
        return "its registers are not those of `layout.offsets(shape)`"
    wrong = (
        value for value in array.values if not isinstance(value, ir.Value) or value.type != register_type(type.dtype)
    )
    return next((f"one of its registers is {value!r}" for value in wrong), None)
