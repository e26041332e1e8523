"""Tensor maps: as an argument on the host, and as 128 bytes in simulated memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from mosaicgpu.errors import SimulationError
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import TYPE_BITS, Array

TENSOR_MAP_BYTES = 128
MAX_RANK = 5
SWIZZLE_WIDTHS = (0, 32, 64, 128)
SWIZZLE_UNITS = (16, 32)

# The card's encoding is opaque, so this one is our own. Its fields are those of `tensormap.replace`, innermost
# dimension first.
ENCODING = np.dtype(
    {
        "names": [
            *("global_address", "global_stride", "global_dim", "box_dim", "element_stride"),
            *("rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode", "swizzle_atomicity"),
        ],
        "formats": ["u8", "5u8", "5u8", "5u4", "5u2", "u1", "u1", "u1", "u1", "u1", "u1"],
        "itemsize": TENSOR_MAP_BYTES,
    }
)
# In the order of their codes in `tensormap.replace`. The codes after these convert to tf32 or unpack narrow types.
_ELEMENTS = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16")
_ELEMENT_OF_DTYPE = {
    **{f"int{bits}": f"s{bits}" for bits in (32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
}


def _size_of(element: str) -> int:
    return TYPE_BITS[element.removesuffix(".ftz")] // 8


@dataclass(frozen=True)
class Tiling:
    """What a tensor map says apart from its address, outermost dimension first. Strides are in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element: str
    swizzle: int
    nan_fill: bool
    swizzle_unit: int

    @cached_property
    def item_size(self) -> int:
        return _size_of(self.element)

    @cached_property
    def span(self) -> int:
        """The bytes from the tensor's first element to the end of its last."""
        return sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)) + self.item_size

    @cached_property
    def row_bytes(self) -> int:
        return self.box[-1] * self.item_size

    @cached_property
    def box_bytes(self) -> int:
        return math.prod(self.box) * self.item_size

    def validate(self) -> None:
        """The rules of `cuTensorMapEncodeTiled`."""
        if self.nan_fill and "f" not in self.element:
            raise Fault("nan_fill needs a floating-point type of 16 bits or more")
        if not 1 <= len(self.shape) <= MAX_RANK:
            raise Fault(f"its rank is {len(self.shape)}, outside 1 to {MAX_RANK}")
        if len(self.box) != len(self.shape):
            raise Fault(f"the box {self.box} does not have the rank of the shape {self.shape}")
        if not all(1 <= extent <= 1 << 32 for extent in self.shape):
            raise Fault(f"the shape {self.shape} has an extent outside 1 to 2^32")
        if self.strides[-1] != self.item_size:
            raise Fault(f"the last stride is {self.strides[-1]} bytes, not the element's {self.item_size}")
        for stride in self.strides[:-1]:
            if stride % 16 or not 0 <= stride < 1 << 40:
                raise Fault(f"a stride of {stride} bytes is not a multiple of 16 from 0 up to 2^40")
        if not all(1 <= extent <= 256 for extent in self.box):
            raise Fault(f"the box {self.box} has an extent outside 1 to 256")
        if self.row_bytes % 16:
            raise Fault(f"a row of the box has {self.row_bytes} bytes, which is not a multiple of 16")
        if self.swizzle not in SWIZZLE_WIDTHS:
            raise Fault(f"the swizzle is {self.swizzle}, not one of {SWIZZLE_WIDTHS}")
        if self.swizzle_unit not in SWIZZLE_UNITS[: 1 + (self.swizzle == 128)]:
            raise Fault(f"the swizzle's unit is {self.swizzle_unit}; it must be 16, or 32 under a swizzle of 128")
        if self.swizzle and self.row_bytes > self.swizzle:
            raise Fault(f"a row of the box has {self.row_bytes} bytes, more than the swizzle's {self.swizzle}")


class TensorMap:
    """A kernel argument that describes an array to the TMA unit.

    Args:
        array: An array or strided view of rank 1 to 5 whose last axis is contiguous. Stores write it in place.
            Its dtype decides how a reduction treats its elements.
        box: The shape that one copy moves, outermost dimension first.
        swizzle: The width in bytes of the shared-memory swizzle: 0 (none), 32, 64 or 128.
        nan_fill: Whether elements outside the array load as NaN, not zero.
        swizzle_unit: The bytes that the swizzle keeps together: 16, or on Blackwell 32 if the swizzle is 128.

    Raises:
        SimulationError: The driver would refuse to encode this map.
    """

    def __init__(
        self, array: Array, box: Sequence[int], swizzle: int = 0, *, nan_fill: bool = False, swizzle_unit: int = 16
    ) -> None:
        self.array, self.swizzle_unit = array, swizzle_unit
        # NumPy is free to give any stride to an axis of one element.
        strides = (*array.strides[:-1], array.itemsize) if array.shape[-1:] == (1,) else array.strides
        element = _ELEMENT_OF_DTYPE.get(array.dtype.name, f"u{8 * array.itemsize}")
        self._tiling = Tiling(array.shape, strides, tuple(map(int, box)), element, swizzle, nan_fill, swizzle_unit)
        try:
            if element not in _ELEMENTS:
                raise Fault(f"an element has {array.itemsize} bytes, not 1, 2, 4 or 8")
            self._tiling.validate()
        except Fault as fault:
            raise SimulationError(f"invalid tensor map of {array.dtype}{list(array.shape)}: {fault.message}") from None


def spanned_bytes(tensor_map: TensorMap) -> Array:
    """The array's own memory, gaps between its rows included, and what a view's owner has of its last 16 bytes."""
    size, span, owner = tensor_map.array.itemsize, tensor_map._tiling.span, tensor_map.array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    span += max(0, min(-span % 16, byte_bounds(owner)[1] - byte_bounds(tensor_map.array)[1]))
    return as_strided(tensor_map.array.view(f"u{size}"), (span // size,), (size,)).view(np.uint8)


def encode_tensor_map(tensor_map: TensorMap, address: int) -> bytes:
    tiling, rank = tensor_map._tiling, tensor_map.array.ndim
    record = np.zeros((), ENCODING)
    record["global_address"] = address
    record["global_stride"][: rank - 1] = tiling.strides[-2::-1]
    record["global_dim"][:rank] = tiling.shape[::-1]
    record["box_dim"][:rank] = tiling.box[::-1]
    record["element_stride"][:rank] = 1
    record["rank"] = rank - 1
    record["elemtype"] = _ELEMENTS.index(tiling.element)
    record["swizzle_mode"] = SWIZZLE_WIDTHS.index(tiling.swizzle)
    record["swizzle_atomicity"] = SWIZZLE_UNITS.index(tiling.swizzle_unit)
    record["fill_mode"] = tiling.nan_fill
    return record.tobytes()


@lru_cache(maxsize=256)
def decode_tensor_map(encoded: bytes) -> tuple[int, Tiling]:
    """The global address and the tiling in the 128 bytes that a copy names."""
    record = np.frombuffer(encoded, ENCODING)[0]
    rank, code = int(record["rank"]) + 1, int(record["elemtype"])
    address, element_strides = int(record["global_address"]), record["element_stride"][:rank][::-1].tolist()
    if rank > MAX_RANK:
        raise Fault(f"its rank field is {rank - 1}, outside 0 to {MAX_RANK - 1}")
    if code >= len(_ELEMENTS) or record["swizzle_mode"] >= len(SWIZZLE_WIDTHS) or record["interleave_layout"]:
        raise Fault("it has interleaving or a converting type, which are not simulated, or it is no tensor map at all")
    if address % 16:
        raise Fault(f"its address {address:#x} is not a multiple of 16")
    tiling = Tiling(
        shape=tuple(record["global_dim"][:rank][::-1].tolist()),
        strides=(*record["global_stride"][: rank - 1][::-1].tolist(), _size_of(_ELEMENTS[code])),
        box=tuple(record["box_dim"][:rank][::-1].tolist()),
        element=_ELEMENTS[code],
        swizzle=SWIZZLE_WIDTHS[record["swizzle_mode"]],
        nan_fill=bool(record["fill_mode"]),
        swizzle_unit=SWIZZLE_UNITS[0] << int(record["swizzle_atomicity"]),
    )
    tiling.validate()
    if set(element_strides) != {1}:
        raise Fault(f"its element strides are {tuple(element_strides)}; 1 to 8 are legal, and only 1 is simulated")
    return address, tiling
