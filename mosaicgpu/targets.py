"""What each architecture has."""

from __future__ import annotations

from dataclasses import dataclass

from mosaicgpu.errors import TargetError

WARP_LANES = 32
WARPGROUP_WARPS = 4


@dataclass(frozen=True)
class Target:
    name: str
    family: str
    compute_capability: str
    ptx_version: int  # The oldest that serves, since a driver too old for the cubin compiles the PTX itself.
    features: frozenset[str]
    multiprocessors: int  # Of the family's largest card; it stands in where no GPU is present.
    shared_bytes: int = 227 * 1024  # The most that one block can ask for.
    registers: int = 64 * 1024  # Of one multiprocessor.
    warps: int = 32  # Of one block.
    named_barriers: int = 16
    cluster_blocks: int = 8  # The portable limit.
    grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)


HOPPER = Target("sm_90a", "Hopper", "9.0", 81, frozenset({"wgmma"}), multiprocessors=132)
_BLACKWELL_FEATURES = frozenset({"tcgen05", "e2m1 conversion", "swizzle with 32-byte units"})
BLACKWELL = Target("sm_100a", "Blackwell", "10.0", 88, _BLACKWELL_FEATURES, multiprocessors=148)
TARGETS = (HOPPER, BLACKWELL)


def target_named(arch: str) -> Target:
    for target in TARGETS:
        if target.name == arch:
            return target
    raise TargetError(
        f"There is no architecture {arch!r}.", hint="use " + " or ".join(f'"{known.name}"' for known in TARGETS) + "."
    )
