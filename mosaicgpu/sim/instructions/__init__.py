"""The instruction families. Importing a module enters its families in the decoder's table."""

from mosaicgpu.sim.instructions import (  # noqa: F401
    access,
    barrier,
    bits,
    collective,
    compare,
    control,
    convert,
    copies,
    floating,
    integer,
    mbarrier,
    move,
    wgmma,
)
