"""Every op, filed by family. Each states its checks, what is known of its results, and its effects."""

from mosaicgpu.dialect.ops import arithmetic, arrays, control, grid, memory, rings, roles, sync, tma, wgmma

__all__ = ["arithmetic", "arrays", "control", "grid", "memory", "rings", "roles", "sync", "tma", "wgmma"]
