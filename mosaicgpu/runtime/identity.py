"""All of a traced kernel that decides what it lowers to."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator

from mosaicgpu.dialect.ir import Kernel, Value
from mosaicgpu.dialect.ops.custom import custom
from mosaicgpu.dialect.text.printer import to_text
from mosaicgpu.disk.files import digest_of
from mosaicgpu.lowering import Lowered


def kernel_digest(kernel: Kernel, lowered: Callable[[], Lowered], *, locations: bool = True) -> str:
    """Kernels with equal digests lower alike. Only one with a rule of its author's has to be lowered to tell."""
    ops = list(kernel.body.walk())
    # The text spells every NaN alike, and does not show a view that was dropped as unused, which still changes loads.
    floats = [struct.pack("<d", x).hex() for op in ops for x in op.attributes.values() if isinstance(x, float)]
    values = [(value.name, value.views is None) for value in _values(kernel)]
    parts: list[object] = [to_text(kernel, locations=locations), floats, values]
    if any(op.kind is custom for op in ops):
        code = lowered()
        parts += [code.nvvm, code.target.ptx_version, code.symbols]
    return digest_of(parts)


def _values(kernel: Kernel) -> Iterator[Value]:
    yield from kernel.body.arguments
    for op in kernel.body.walk():
        yield from op.results
        for region in op.regions:
            yield from region.arguments
