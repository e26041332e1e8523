"""Every op, filed by family. Each states its checks, what is known of its results, and its effects."""

from mosaicgpu.dialect.ops import (
    access,
    arithmetic,
    arrays,
    control,
    custom,
    debug,
    grid,
    memory,
    reductions,
    rings,
    roles,
    sync,
    tma,
    wgmma,
)

__all__ = [
    "access",
    "arithmetic",
    "arrays",
    "control",
    "custom",
    "debug",
    "grid",
    "memory",
    "reductions",
    "rings",
    "roles",
    "sync",
    "tma",
    "wgmma",
]
