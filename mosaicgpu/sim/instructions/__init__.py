"""The instruction families. Importing a module enters its families in the decoder's table."""

from mosaicgpu.sim.instructions import (  # noqa: F401
    access,
    atomics,
    barrier,
    bits,
    bulk,
    calls,
    collective,
    compare,
    control,
    convert,
    copies,
    floating,
    hints,
    integer,
    mbarrier,
    mma,
    move,
    products,
    wgmma,
)
