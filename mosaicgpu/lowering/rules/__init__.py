"""The rules, filed by op family as the dialect's ops are. Importing this package fills the table."""

from mosaicgpu.lowering.rules import arithmetic, arrays, control, grid, memory, rings, roles, sync, tma, wgmma

__all__ = ["arithmetic", "arrays", "control", "grid", "memory", "rings", "roles", "sync", "tma", "wgmma"]
