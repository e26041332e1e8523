"""The values of operands and block scales, from the bytes that hold them."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.dot_products import operand_values
from mosaicgpu.sim.floats import FORMATS
from mosaicgpu.sim.footprints import CHUNK
from mosaicgpu.sim.lanes import Array

# In shared memory, sixteen of these fill the start of a chunk. In tensor memory each has a byte.
PADDED_BITS = {"e2m3": 6, "e3m2": 6, "e2m1": 4}
NIBBLE_PAIR = "e2m1x2"
_FP4_SHIFT = 2  # Within its byte, as `mma.sync` has it.

_BYTES = np.arange(256)
SCALE_VALUES = {
    "ue8m0": np.where(_BYTES < 255, np.ldexp(1.0, _BYTES - 127), np.nan),
    "ue4m3": np.where(_BYTES < 128, FORMATS["e4m3"].decode(_BYTES).astype(np.float64), np.nan),
}


def widened(chunks: Array, bits: int) -> Array:
    """One byte for each element of some padded chunks."""
    stream = np.unpackbits(chunks.reshape(-1, CHUNK)[:, : 2 * bits], bitorder="little")
    return np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little").ravel() << _FP4_SHIFT * (bits == 4)


def element_values(data: Array, element: str) -> Array:
    """As float32, from a flat array of bytes in which nothing is padded to a chunk."""
    if element == NIBBLE_PAIR:
        return FORMATS["e2m1"].decode(np.stack([data, data >> 4], axis=1).ravel())
    if element in PADDED_BITS:
        return FORMATS[element].decode(data >> _FP4_SHIFT * (element == "e2m1"))
    return operand_values(data, element)
