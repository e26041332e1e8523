"""Loads, stores and atomics in the forms that LLVM's own lack: under a predicate, with a cache hint, or as vectors."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.operands import Operands
from mosaicgpu.nvvm.packing import elements, vector
from mosaicgpu.nvvm.types import CLUSTER_POINTER, I64, SHARED_POINTER
from mosaicgpu.nvvm.words import Integer

_CACHE_OPERATORS = {"streaming": ".cs", "bypass_l1": ".cg"}
_SCOPES = {"block": "cta", "cluster": "cluster", "gpu": "gpu"}
_SPACES = {SHARED_POINTER.addrspace: "shared", CLUSTER_POINTER.addrspace: "shared::cluster"}


def load(
    e: Emitter,
    pointer: ir.Value,
    types: Sequence[ir.IntType],
    predicate: ir.Value | None,
    otherwise: Sequence[ir.Value],
    *,
    cache: str | None = None,
    read_only: bool = False,
) -> list[ir.Value]:
    # A load that LLVM moves loses its line, which a report of a race needs.
    if read_only and predicate is None and cache is None:
        loaded = e.builder.load(pointer, typ=ir.VectorType(types[0], len(types)), align=_nbytes(types))
        # LLVM splits a load whose only uses are its elements, and with its vectoriser off, nothing joins them again.
        return elements(e.builder, e.frozen(loaded))
    # Past L1 the read-only path gains nothing, and ptxas moves its loads down to their first use.
    hint, policy = _hint(e, cache, ".nc" * (read_only and cache != "bypass_l1"))
    opcode = f"ld.{space_of(pointer)}{hint}{_vector(types)}.b{types[0].width}"
    return _issue(e, opcode, types, pointer, [policy], predicate, otherwise)


def store(
    e: Emitter,
    pointer: ir.Value,
    words: Sequence[ir.Value],
    *,
    predicate: ir.Value | None = None,
    cache: str | None = None,
) -> None:
    types = [word.type for word in words]
    if predicate is None and cache is None:
        e.builder.store(vector(e.builder, words), pointer, align=_nbytes(types))
        return
    hint, policy = _hint(e, cache)
    _issue(
        e, f"st.{space_of(pointer)}{hint}{_vector(types)}.b{types[0].width}", [], pointer, [words, policy], predicate
    )


def atomic(
    e: Emitter,
    operation: str,
    type: str,
    pointer: ir.Value,
    *data: Sequence[ir.Value],
    predicate: ir.Value | None = None,
    fetch: bool = True,
    order: str = "relaxed",
    among: str = "gpu",
) -> list[ir.Value]:
    """Gives the old words, or zeros where `predicate` is false. Without `fetch` it may give none.

    The operation may also be "st", or "ld", whose data only gives the types.
    """
    types, how = [word.type for word in data[0]], f"{order}.{_SCOPES[among]}.{space_of(pointer)}"
    if operation == "st":
        return _issue(e, f"st.{how}.{type}", [], pointer, data, predicate)
    if operation == "ld":
        opcode, results, data = f"ld.{how}.{type}", types, ()
    else:
        results = types if fetch or operation in ("exch", "cas") or order in ("acquire", "acq_rel") else []
        opcode = f"{'atom' if results else 'red'}.{how}.{operation}{_vector(types)}.{type}"
    return _issue(e, opcode, results, pointer, data, predicate, [] if predicate is None else [t(0) for t in results])


def fence(e: Emitter, among: str) -> None:
    e.ptx(f"fence.acq_rel.{_SCOPES[among]};", [], [])


def in_block(e: Emitter, pointer: ir.Value, rank: Integer) -> ir.Value:
    """The same place in the shared memory of block `rank` of the cluster."""
    return e.intrinsic("nvvm.mapa.shared.cluster", CLUSTER_POINTER, pointer, e.value(rank))


def cache_policy(e: Emitter, priority: str) -> ir.Value:
    return e.ptx(f"createpolicy.fractional.L2::{priority}.b64 $0, 1.0;", [I64], [], effects="none")[0]


def space_of(pointer: ir.Value) -> str:
    return _SPACES.get(pointer.type.addrspace, "global")


def _nbytes(types: Sequence[ir.IntType]) -> int:
    return sum(type.width for type in types) // 8


def _vector(types: Sequence[ir.Type]) -> str:
    return f".v{len(types)}" if len(types) > 1 else ""


def _hint(e: Emitter, cache: str | None, coherence: str = "") -> tuple[str, list[ir.Value]]:
    if cache is None or cache in _CACHE_OPERATORS:
        return _CACHE_OPERATORS.get(cache or "", "") + coherence, []
    # L1 takes a priority by name, and L2 only through a policy.
    return f"{coherence}.L1::{cache}.L2::cache_hint", [cache_policy(e, cache)]


def _issue(
    e: Emitter,
    opcode: str,
    results: Sequence[ir.Type],
    pointer: ir.Value,
    groups: Sequence[Sequence[ir.Value]],
    predicate: ir.Value | None,
    initial: Sequence[ir.Value] = (),
) -> list[ir.Value]:
    name = Operands(len(results))
    fields = [name.results, f"[{name(pointer)}]", *(name(*group) for group in groups)]
    guard = "" if predicate is None else f"@{name(predicate)} "
    return e.ptx(f"{guard}{opcode} {', '.join(filter(None, fields))};", results, name.values, initial=initial)
