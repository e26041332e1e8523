"""What both passes do with a tile in registers."""

from __future__ import annotations

from typing import Any

import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.flash.problem import ROWS

ATOM = 8  # The columns over which the threads of an accumulator's layout spread. The rest repeat in registers.


def by_atoms(x: mg.Value) -> mg.Value:
    """With an axis in the middle that lies wholly in each thread's registers."""
    return x.reshape(x.shape[0], -1, ATOM)


def masked(x: mg.Value, fill: float, *, start: Any = None, stop: Any = None) -> mg.Value:
    """With `fill` in the columns before `start`, or else in those from `stop` on. Each row may have its own bound."""
    # Taking the thread's own column off the bound leaves each element a comparison with a constant.
    bound = (stop if start is None else start) - mg.iota((x.shape[0], ATOM), 1, layout=x.layout)
    is_before = ATOM * mg.iota((1, x.shape[1] // ATOM, 1), 1) < bound[:, None, :]
    return mg.where(is_before if start is None else ~is_before, by_atoms(x), fill).reshape(x.shape)


def panel(nbytes: int, dtype: Any, most_columns: int) -> mg.Buffer:
    """A buffer for `store_by_panels`."""
    return mg.Buffer.swizzled((ROWS, min(nbytes // ROWS // np.dtype(dtype).itemsize, most_columns)), dtype)


def store_by_panels(x: mg.Value, staged: mg.Ref, destination: mg.Ref, **options: Any) -> None:
    """As `mg.tma.store`, through a buffer that may be narrower. The last store is left in flight."""
    x, width = x.astype(staged.dtype), staged.shape[1]
    for first in range(0, x.shape[1], width):
        mg.tma.store_wait(0, reads_only=True)
        staged[...] = x[:, first : first + width]
        mg.tma.store(staged, destination.at[:, first : first + width], **options)
