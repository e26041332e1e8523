"""Asynchronous copies from global to shared memory that the threads address themselves, so they can mask and gather."""

from __future__ import annotations

from typing import Any

from mosaicgpu.dialect.ops import cp_async as _ops
from mosaicgpu.language.barriers import Barrier, barrier_operand
from mosaicgpu.language.refs import Ref, ref_operand, selection_of
from mosaicgpu.language.tracing import emit, scope
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.derived import widest_layout
from mosaicgpu.misnomers import publish
from mosaicgpu.static import static_bool, static_int

__all__ = ["commit", "load", "wait"]
publish(__name__)


def load(
    source: Ref,
    destination: Ref,
    barrier: Barrier | None = None,
    *,
    mask: Any = None,
    layout: Layout | None = None,
    commit: bool = True,
) -> None:
    """Starts a copy, which has landed when the phase of `barrier` ends, or with none, once a `wait` covers it.

    Args:
        source: A global ref, which index arrays may pick from.
        destination: A shared ref of the same shape and type.
        barrier: An `mg.Barrier`, on which the load counts as one arrival, or that of a ring's slot.
        mask: Where it is false, global memory is not touched and the destination gets zeros.
        layout: Which thread copies which element. Left out, it is that of the mask or indices, or else the widest.
        commit: If false, the copy joins the commit group of the next.
    """
    selection, target = selection_of(source), ref_operand(destination)
    widest = widest_layout(selection.shape, source.dtype, scope().warps) if 0 not in selection.shape else None
    (ref, *rest), attributes, layout = selection.operands([], mask, layout, otherwise=widest)
    rest += [] if barrier is None else [barrier_operand(barrier)]
    commit = static_bool(commit, "commit") and barrier is None
    emit(_ops.load, ref, target, *rest, layout=layout, **attributes, commit=commit)


def commit() -> None:
    """Ends a commit group: the copies since the last one, of which there may be none."""
    emit(_ops.commit)


def wait(pending: int = 0) -> None:
    """Waits until at most `pending` of this group's commit groups, the latest, are unfinished."""
    emit(_ops.wait, pending=static_int(pending, "`pending`"))
