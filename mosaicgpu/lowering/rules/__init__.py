"""The rules, filed by op family as the dialect's ops are. Importing this package fills the table."""

from mosaicgpu.lowering.rules import (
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
