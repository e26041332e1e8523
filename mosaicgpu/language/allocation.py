"""Allocates shared and tensor memory, and workspaces in global memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mosaicgpu.dialect.ops import memory, tensor_memory
from mosaicgpu.dtypes import U8, element_type
from mosaicgpu.errors import KernelError
from mosaicgpu.integers import round_up
from mosaicgpu.language.names import choose_name
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.tracing import emit
from mosaicgpu.layouts import Buffer, TensorBuffer
from mosaicgpu.static import static_bool, static_ints


def smem(buffer: Buffer, *, name: str | None = None) -> Ref:
    """Allocates uninitialised shared memory for the whole kernel. Inside a role, each copy gets its own.

    Messages call it `name`, or by the variable that it is assigned to.
    """
    return Ref(emit(memory.smem, buffer=buffer, name=choose_name(name, "smem")).result)


def tmem(buffer: TensorBuffer, *, name: str | None = None) -> Ref:
    """Allocates Blackwell's tensor memory, uninitialised, for the whole kernel. In a role, each copy gets its own."""
    return Ref(emit(tensor_memory.tmem, buffer=buffer, name=choose_name(name, "tmem")).result)


def smem_union(*members: Buffer | Sequence[Buffer], name: str | None = None) -> tuple[Any, ...]:
    """Allocates buffers that share their storage, and gives refs in the structure of `members`.

    Every member starts at the first byte. The buffers of a member that is a tuple follow one another.
    """
    name = choose_name(name, "union")
    groups: list[list[Any]] = [list(member) if isinstance(member, tuple | list) else [member] for member in members]
    if not groups or not all(groups):
        raise KernelError("`mg.smem_union` takes one or more buffers, or tuples of them.")
    spans, strictest = [list[range]() for _ in groups], 1
    for group, placed in zip(groups, spans, strict=True):
        for buffer in group:
            layout, end = memory.shared_type(buffer).memory, placed[-1].stop if placed else 0
            alignment = layout.alignment // layout.per_byte
            start, strictest = round_up(end, alignment), max(strictest, alignment)
            placed.append(range(start, start + layout.nbytes))
    storage = Buffer(max(placed[-1].stop for placed in spans), U8)
    whole = Ref(emit(memory.smem, buffer=storage, name=name, alignment=strictest).result)
    refs: list[Any] = []
    for index, (member, group, placed) in enumerate(zip(members, groups, spans, strict=True)):
        names = [f"{name}[{index}]" + f"[{part}]" * (group[0] is not member) for part in range(len(group))]
        views = [
            whole.at[s.start : s.stop].reinterpret(b, name=n) for s, b, n in zip(placed, group, names, strict=True)
        ]
        refs.append(views[0] if isinstance(member, Buffer) else tuple(views))
    return tuple(refs)


def workspace(shape: int | Sequence[int], dtype: Any, *, zeroed: bool = True, name: str | None = None) -> Ref:
    """Global memory that all blocks share for the length of one call. It starts as zeros, unless `zeroed` is false."""
    shape, name = static_ints(shape, "a workspace's shape", 1), choose_name(name, "workspace")
    zeroed = static_bool(zeroed, "zeroed")
    return Ref(emit(memory.workspace, shape=shape, dtype=element_type(dtype), name=name, zeroed=zeroed).result)
