"""Loads, stores and atomics in the forms that LLVM's own lack: under a predicate, with a cache hint, or as vectors."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.packing import elements, vector
from mosaicgpu.nvvm.types import I64, SHARED_POINTER

_CACHE_OPERATORS = {"streaming": ".cs", "bypass_l1": ".cg"}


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
    if predicate is None and cache is None:
        loaded = e.builder.load(pointer, typ=ir.VectorType(types[0], len(types)), align=_nbytes(types))
        # LLVM splits a load whose only uses are its elements, and with its vectoriser off, nothing joins them again.
        return elements(e.builder, e.frozen(loaded) if len(types) > 1 else loaded)
    hint, policy = _hint(e, cache, ".nc" * read_only)
    opcode = f"ld.{_space(pointer)}{hint}{_vector(types)}.b{types[0].width}"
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
    _issue(e, f"st.{_space(pointer)}{hint}{_vector(types)}.b{types[0].width}", [], pointer, [words, policy], predicate)


def atomic(
    e: Emitter,
    operation: str,
    type: str,
    pointer: ir.Value,
    *data: Sequence[ir.Value],
    predicate: ir.Value | None = None,
    fetch: bool = True,
) -> list[ir.Value]:
    """Gives the old words, or zeros where `predicate` is false. Without `fetch` it may give none."""
    types = [word.type for word in data[0]]
    results = types if fetch or operation in ("exch", "cas") else []
    opcode = f"{'atom' if results else 'red'}.relaxed.gpu.{_space(pointer)}.{operation}{_vector(types)}.{type}"
    return _issue(e, opcode, results, pointer, data, predicate, [] if predicate is None else [t(0) for t in results])


def _nbytes(types: Sequence[ir.IntType]) -> int:
    return sum(type.width for type in types) // 8


def _space(pointer: ir.Value) -> str:
    return "shared" if pointer.type.addrspace == SHARED_POINTER.addrspace else "global"


def _vector(types: Sequence[ir.Type]) -> str:
    return f".v{len(types)}" if len(types) > 1 else ""


def _hint(e: Emitter, cache: str | None, coherence: str = "") -> tuple[str, list[ir.Value]]:
    if cache is None or cache in _CACHE_OPERATORS:
        return _CACHE_OPERATORS.get(cache or "", "") + coherence, []
    # L1 takes a priority by name, and L2 only through a policy.
    policy = e.ptx(f"createpolicy.fractional.L2::{cache}.b64 $0, 1.0;", [I64], [], effects="none")
    return f"{coherence}.L1::{cache}.L2::cache_hint", policy


def _issue(
    e: Emitter,
    opcode: str,
    results: Sequence[ir.Type],
    pointer: ir.Value,
    groups: Sequence[Sequence[ir.Value]],
    predicate: ir.Value | None,
    initial: Sequence[ir.Value] = (),
) -> list[ir.Value]:
    operands = [pointer, *(value for group in groups for value in group), *([] if predicate is None else [predicate])]
    names = (f"${number}" for number in range(len(results) + len(operands)))

    def listed(count: int) -> str:
        text = ", ".join(next(names) for _ in range(count))
        return f"{{{text}}}" if count > 1 else text

    fields = [listed(len(results)), f"[{next(names)}]", *(listed(len(group)) for group in groups)]
    guard = "" if predicate is None else f"@{next(names)} "
    return e.ptx(f"{guard}{opcode} {', '.join(filter(None, fields))};", results, operands, initial=initial)
