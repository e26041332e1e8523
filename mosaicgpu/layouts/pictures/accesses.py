"""Where the bank conflicts are, when a shared-memory buffer is loaded in a register layout."""

from __future__ import annotations

import math

import numpy as np

from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.banks import BANK_BYTES, BANKS, request_lanes
from mosaicgpu.layouts.pictures.fields import Field, Index, Places, counted
from mosaicgpu.layouts.pictures.memories import InSharedMemory
from mosaicgpu.layouts.pictures.registers import InRegisters
from mosaicgpu.layouts.register import Layout
from mosaicgpu.layouts.transfer import MATRIX_ROW_BYTES, plan_transfer
from mosaicgpu.layouts.transforms import Buffer

MAX_LOADED = 1 << 17  # Elements. The plan of a load lists every instruction.


class Loaded:
    color = "bank"
    labels: tuple[str, ...] = ("bank", "thread")

    def __init__(self, buffer: Buffer, layout: Layout) -> None:
        if math.prod(buffer.shape) > MAX_LOADED:
            raise LayoutError(
                f"A picture of a load has a buffer of at most {MAX_LOADED:,} elements, unlike {buffer!r}."
            )
        self.shared, self.registers = InSharedMemory(buffer), InRegisters(layout, buffer.shape)
        self.shape, memory = buffer.shape, self.shared.memory
        plan = plan_transfer(self.registers.layout, memory, matrices=True)
        self._together = gf2.span(layout.rank, request_lanes(plan, memory.bits))
        # The addresses that are read from where one lane points.
        self._run = len(plan.offsets) * memory.itemsize if plan.kind == "vector" else MATRIX_ROW_BYTES * memory.per_byte
        instructions = {"matrix": "by ldmatrix", "transposed matrix": "by ldmatrix.trans"}
        how = instructions.get(plan.kind, f"{self._run * 8 // memory.per_byte} bits at a time")
        self.title = f"{buffer!r}, loaded {how}"

    def places(self, index: Index) -> Places:
        shared, registers = self.shared.places(index), self.registers.places(index)
        addresses = self._requests(index)
        words = np.sort(addresses // (BANK_BYTES * self.shared.memory.per_byte))
        banks = next(field.values for field in shared.fields if field.name == "bank")
        distinct = np.diff(words, prepend=-1) != 0
        passes = np.sum(distinct & (words % BANKS == banks.reshape(-1, 1)), axis=-1)
        request = np.min(addresses, axis=-1) // self._run
        worst = int(passes.max())
        note = f"The marked request takes {counted(worst, 'pass', 'es')}, and none in view takes more: "
        note += f"it needs {worst} words of one bank." if worst > 1 else "no bank conflicts."
        return Places(
            [*shared.fields, *registers.fields, Field("passes", "x", passes.reshape(banks.shape))],
            apart=shared.apart,
            marked=(request == request[passes.argmax()]).reshape(banks.shape),
            notes=[*registers.notes, note],
        )

    def _requests(self, index: Index) -> np.ndarray:
        """A row for each element: its address, and those of its counterparts in the lanes served with it."""
        memory = self.shared.memory
        offsets = [memory.offset([i ^ c for i, c in zip(index, lane, strict=True)]) for lane in self._together]
        return memory.swizzled(np.stack([np.ravel(offset) for offset in offsets], axis=-1))
