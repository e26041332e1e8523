"""Stretches of simulated memory, and where they lie in the address spaces."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import WARP_SIZE, Array, poisoned_bytes
from mosaicgpu.sim.symbols import Elements, Symbols
from mosaicgpu.sim.text.syntax import Origin

if TYPE_CHECKING:
    from mosaicgpu.sim.checks.shadow import Shadow

# The generic address space is cut into windows of 2^44 bytes. Each buffer sits in the middle of a window of its own,
# so an access that strays to either side can still be blamed on it.
WINDOW_BITS = 44
WINDOW_OF_SPACE = {"param": 1, "local": 2, "shared": 3}
FIRST_BUFFER_WINDOW = 4

# As on the card, a shared address holds the block's rank in its cluster from bit 24 up, and the first KiB is reserved.
RANK_SHIFT = 24
SHARED_START = 1024
MAX_CLUSTER_BLOCKS = 16
MAX_SHARED_BYTES = 227 * 1024


def buffer_address(index: int) -> int:
    return (2 * (FIRST_BUFFER_WINDOW + index) + 1) << (WINDOW_BITS - 1)


class Region:
    """Bytes that begin at address `base`. Lanes, copy engines and tensor cores all come through `read` and `write`."""

    def __init__(self, name: str, base: int, data: Array, elements: Elements | None = None) -> None:
        self.name = name
        self.elements = elements
        self.base = base
        self.data = data
        self.size = data.size
        self.pins: list[Pin] = []
        self.shadow: Shadow | None = None  # Only if races on it are possible, and looked for.
        self.shift = 0  # Where it starts in its shadow, which arguments that overlap share.
        self._units: dict[int, Array] = {}

    def read(self, offsets: Array, unit: int) -> Array:
        """The `unit` bytes at each offset, as one flat array. Offsets are in bounds, and multiples of the unit."""
        return self._in_units(unit).take(offsets >> unit.bit_length() - 1).view(np.uint8)

    def write(self, offsets: Array, unit: int, data: Array) -> None:
        units = self._in_units(unit)
        units[offsets >> unit.bit_length() - 1] = data.view(units.dtype)
        for pin in self.pins:
            pin.verify()

    def contents(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size].tobytes()

    def check(self, what: str, offset: int, size: int, alignment: int, *, writes: bool = False) -> None:
        """Raises unless `size` bytes at `offset` may be accessed. `what` names the access."""
        if not 0 <= offset <= self.size - size:
            place = f"byte {offset} of {self.name}, which has {self.size} bytes"
            raise Fault(f"out-of-bounds {what} of {size} bytes at {place}{self.neighbour(offset)}")
        if offset % alignment:
            raise Fault(f"misaligned {what} at {self.describe(offset)}: it needs a multiple of {alignment} bytes")
        if writes and not self.data.flags.writeable:
            raise Fault(f"{what} at {self.describe(offset)}, which is read-only")

    def describe(self, offset: int) -> str:
        return f"byte {offset} of {self.name}"

    def describe_element(self, offset: int) -> str:
        if self.elements is None or not 0 <= offset < self.elements.size:
            return self.describe(offset)
        return self.elements.name_at(offset) + self.name

    def neighbour(self, offset: int) -> str:
        """A remark on the named buffer that an out-of-bounds offset ran away from, if there is one."""
        return ""

    def _in_units(self, unit: int) -> Array:
        if unit not in self._units:
            dtype: Any = f"u{unit}" if unit <= 8 else f"V{unit}"
            self._units[unit] = self.data[: self.data.size - self.data.size % unit].view(dtype)
        return self._units[unit]


class Pin:
    """Keeps a tensor map from changing while the TMA unit may yet read it for a copy."""

    def __init__(self, region: Region, offset: int, encoded: bytes, copy: Origin) -> None:
        self.held = True
        self._region, self._offset, self._encoded, self._copy = region, offset, encoded, copy
        region.pins.append(self)

    def release(self) -> None:
        if self.held:
            self.held = False
            self._region.pins.remove(self)

    def verify(self) -> None:
        if self._region.contents(self._offset, len(self._encoded)) != self._encoded:
            raise Fault(
                f"the tensor map at {self._region.describe(self._offset)} is rewritten while a copy that uses it is "
                f"still in flight, from {self._copy.location or f'PTX line {self._copy.line}'}",
                hint="wait for the copy first: on its mbarrier, or by committing it and waiting until it is read.",
            )


class LocalMemory(Region):
    """A warp's local memory. Every lane sees the same addresses, in a frame of its own at `lane * size`."""

    def __init__(self, frame_bytes: int) -> None:
        super().__init__("local memory", 0, poisoned_bytes(WARP_SIZE * frame_bytes))
        self.size = frame_bytes


class SharedMemory(Region):
    """A block's shared memory: its static variables, then from `dynamic_start` what the launch asked for."""

    def __init__(self, rank: int, dynamic_start: int, dynamic_bytes: int, symbols: Symbols) -> None:
        base = (rank << RANK_SHIFT) + SHARED_START
        memory = bytearray(poisoned_bytes(dynamic_start + dynamic_bytes).data)
        super().__init__("shared memory", base, np.frombuffer(memory, np.uint8))
        self.rank = rank
        self.bytes = memory
        self._dynamic_start = dynamic_start
        self._symbols = symbols

    def describe(self, offset: int) -> str:
        buffer = self._symbols.shared_buffer(offset - self._dynamic_start)
        if buffer is None:
            return super().describe(offset)
        return f"byte {offset - self._dynamic_start - buffer.offset} of shared buffer '{buffer.name}'"

    def describe_element(self, offset: int) -> str:
        buffer = self._symbols.shared_buffer(offset - self._dynamic_start)
        if buffer is None:
            return super().describe(offset)
        return buffer.describe_element(offset - self._dynamic_start - buffer.offset)

    def describe_barrier(self, offset: int) -> str:
        buffer = self._symbols.shared_buffer(offset - self._dynamic_start)
        if buffer is None:
            return f"the mbarrier at {super().describe(offset)}"
        index = (offset - self._dynamic_start - buffer.offset) // 8
        return f"mbarrier {buffer.name}" + (f"[{index}]" if buffer.size > 8 else "")

    def neighbour(self, offset: int) -> str:
        buffer = self._symbols.shared_buffer_before(offset - self._dynamic_start)
        return "" if buffer is None else f" (the nearest buffer is '{buffer.name}')"
