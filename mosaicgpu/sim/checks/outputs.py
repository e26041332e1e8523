"""Finds the elements of an output that a whole run has left unwritten."""

from __future__ import annotations

import math

import numpy as np

from mosaicgpu.errors import warn
from mosaicgpu.sim.lanes import Array
from mosaicgpu.sim.memory import Region
from mosaicgpu.sim.symbols import Elements, Symbols


def warn_of_gaps(output: Region, name: str, symbols: Symbols) -> None:
    if output.shadow is None or output.elements is None:
        return
    missing = _by_element(output.shadow.unwritten_bits(output.shift, output.size), output.elements)
    if not (count := int(np.count_nonzero(missing))):
        return
    if count == missing.size:
        what, hint = f"any of {name}", "store the result to it."
    else:
        first = [int(index) for index in np.unravel_index(missing.argmax(), missing.shape)]
        what = f"element {first} of {name}" + f", nor {count - 1:,} more" * (count > 1)
        hint = "make the grid, loops and masks cover it all (`mg.cdiv` rounds up), or alias it to an input."
    holds = "they hold" if 1 < count < missing.size else "it holds"
    message = f"kernel '{symbols.kernel}' never wrote {what}: on a GPU {holds} whatever the memory held. Fix: {hint}"
    warn(message, symbols.location)


def _by_element(bits: Array, elements: Elements) -> Array:
    """Whether each element has any of these bits. Padding belongs to none."""
    flags = np.stack([bits & 0x0F, bits & 0xF0], axis=1) if elements.bits < 8 else bits
    axes = [digits[::-1] for digits in elements.axes]
    sizes, strides = ([digit[part] for digits in axes for digit in digits] for part in (0, 1))
    found = np.ndarray(sizes, f"u{max(elements.bits // 8, 1)}", flags, strides=strides) != 0
    whole = found.reshape([math.prod(size for size, _ in digits) for digits in axes])
    return np.asarray(whole[tuple(map(slice, elements.shape))])
