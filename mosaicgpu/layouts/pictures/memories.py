"""Where each element of a buffer lies in shared or tensor memory."""

from __future__ import annotations

import numpy as np

from mosaicgpu.layouts.banks import BANK_BYTES, BANKS, LINE_BYTES
from mosaicgpu.layouts.memory import SWIZZLE_UNIT
from mosaicgpu.layouts.pictures.fields import Field, Index, Places, counted, spell
from mosaicgpu.layouts.tensor_memory import LANES, QUARTER, TensorBuffer, tensor_layout
from mosaicgpu.layouts.transforms import Buffer, memory_layout


class InSharedMemory:
    color = "bank"
    labels: tuple[str, ...] = ("bank", "byte")

    def __init__(self, buffer: Buffer) -> None:
        self.memory, self.shape = memory_layout(buffer), buffer.shape
        self.title = f"{buffer!r} in {counted(self.memory.nbytes, 'byte')} of shared memory"

    def places(self, index: Index) -> Places:
        memory = self.memory
        byte, half = np.divmod(memory.swizzled(memory.offset(index)), memory.per_byte)
        words = max(1, memory.bits // (8 * BANK_BYTES))
        fields = [
            Field("bank", "b", byte // BANK_BYTES % BANKS, extent=words, family=SWIZZLE_UNIT // BANK_BYTES),
            Field("unit", "u", byte % LINE_BYTES // SWIZZLE_UNIT),
            Field("byte", "@", byte, extent=memory.itemsize, is_address=True),
        ]
        if memory.per_byte > 1:
            fields.append(Field("bit", ".", half * memory.bits, extent=memory.bits))
        return Places(fields, apart=[byte // LINE_BYTES])


class InTensorMemory:
    color = "lane"
    labels: tuple[str, ...] = ("lane", "column")

    def __init__(self, buffer: TensorBuffer) -> None:
        self.memory, self.shape = tensor_layout(buffer), buffer.shape
        self.title = f"{buffer!r} in {buffer.columns} columns of tensor memory"

    def places(self, index: Index) -> Places:
        memory = self.memory
        lane, in_lane = np.divmod(memory.offset(index), memory.row_pitch)
        column, in_cell = np.divmod(in_lane, memory.cell)
        copies = [other for other in range(1, LANES) if other & memory.copies == other]
        fields = [
            Field("lane", "L", lane, family=QUARTER, copies=copies),
            Field("column", "c", column),
            Field("bit", ".", in_cell * 8 // memory.per_byte, extent=memory.bits),
        ]
        note = f"{len(copies) + 1} lanes hold each element: the one shown, and that plus "
        # A box is a run that fills its cells, so that its label tells each element's column.
        gaps = column - index[-1] * (memory.itemsize if memory.packed else memory.cell) // memory.cell
        return Places(fields, apart=[gaps], notes=[f"{note}{spell(copies, most=3)}."] if copies else [])
