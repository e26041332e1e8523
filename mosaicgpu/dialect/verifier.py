"""Checks a whole kernel: dominance, each op's own rules, and the types that they give."""

from __future__ import annotations

from mosaicgpu.dialect.builder import check_op, check_visible
from mosaicgpu.dialect.ir import Kernel, Op, Region, Value
from mosaicgpu.errors import KernelError


def verify(kernel: Kernel) -> None:
    _verify_region(kernel.body, set())


def _verify_region(region: Region, defined: set[Value]) -> None:
    defined.update(region.arguments)
    for op in region.ops:
        if op.parent is not region or any(inner.parent is not region for inner in op.regions):
            raise KernelError(f"{op.kind.name} is listed in a region that is not its own.", op.location)
        if not defined.issuperset(op.operands):
            raise KernelError(f"{op.kind.name} uses a value before it is defined.", op.location)
        for inner in op.regions:
            _verify_region(inner, defined)
        _verify_types(op)
        defined.update(op.results)
    for value in region.yields:
        check_visible(value, region)
        if value not in defined:
            raise KernelError("A region yields a value that nothing defines.", value.location)


def _verify_types(op: Op) -> None:
    try:
        expected = check_op(op)
    except KernelError as error:
        error.location = op.location
        raise
    found = [result.type for result in op.results]
    if found != expected:
        raise KernelError(
            f"{op.kind.name} should give ({', '.join(map(str, expected))}), but gives ({', '.join(map(str, found))}).",
            op.location,
        )
