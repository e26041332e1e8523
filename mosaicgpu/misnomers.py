"""Names that authors bring from NumPy, Pallas and Triton, each with what to write here."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

import jax

from mosaicgpu.errors import UnknownName

Class = TypeVar("Class", bound=type)

_REDUCTIONS = "sum prod mean max min argmax argmin any all cumsum cumprod"
_METHODS = f"{_REDUCTIONS} astype bitcast reshape transpose to_layout"

_HINTS = {
    "mosaicgpu": {
        _METHODS: "it is a method: `x.{name}(...)`.",
        "load store atomic_add atomic_min atomic_max atomic_cas": "it is a method: `ref.at[index].{name}(...)`.",
        "program_id": "write `mg.block_index(axis)`.",
        "num_programs": "write `mg.grid_size(axis)`.",
        "arange broadcasted_iota": "write `mg.iota(shape, axis)`.",
        "zeros_like": "write `mg.zeros(like=x)`.",
        "ones ones_like full_like": "write `mg.full(shape, fill_value, dtype, layout=...)`.",
        "split roll flip squeeze expand_dims": "index the value, and join parts with `mg.concatenate`.",
        "take take_along_axis gather": "index a ref with integer arrays, or compare with `mg.iota` and sum.",
        "one_hot": "compare with `mg.iota`.",
        "logsumexp softmax": "write it with `x.max`, `mg.exp` and `x.sum`. `mg.kernels.softmax` takes whole arrays.",
        "dot matmul": "multiply tiles with `mg.mma`, `mg.wgmma.mma` or `mg.tcgen05.mma`. `mg.kernels` has the rest.",
        "map": "write `mg.elementwise(function, x)`, or for a loop, `mg.loop`.",
        "scan": "write `mg.associative_scan`, or for a loop with a carry, `mg.fori_loop`.",
        "convert_layout layout_cast": "write `x.to_layout(layout)`.",
        "pallas_call emit_pipeline": "write `mg.block_call`.",
        "dslice": "write `mg.ds(start, size)`.",
    },
    "mosaicgpu.tma": {"wait": "a load ends on its barrier, so wait on that. For stores, `mg.tma.store_wait`."},
    "mosaicgpu.wgmma": {"commit fence": "`mg.wgmma.mma` fences and commits by itself."},
    "mosaicgpu.tcgen05": {"wait": "call `mg.tcgen05.commit(barrier)`, and then `barrier.wait()`."},
    "Value": {
        "load store peer atomic_add": "`ref[index]` has loaded already. The ref is `ref.at[index]`.",
        "to": "write `x.astype(dtype)`.",
        "view": "write `x.bitcast(dtype)`, or `x.reshape(shape)`.",
        "at": "a value cannot be changed. Build a new one with `mg.where`.",
        "squeeze flatten ravel": "write `x.reshape(shape)`.",
        "clip": "write `mg.minimum(mg.maximum(x, low), high)`.",
    },
    "Ref": {
        f"{_REDUCTIONS} astype to_layout layout": "a ref is not a value. Load it with `ref[...]`.",
        "get read": "write `ref[index]`, or `ref.at[index].load(...)`.",
        "set write": "write `ref[index] = value`, or `ref.at[index].store(value, ...)`.",
        "add": "write `ref[index] += value`, or among blocks, `ref.at[index].atomic_add(value)`.",
    },
    "Barrier": {"at": "write `barriers[index]`.", "expect": "write `barrier.arrive(expect_bytes=n)`."},
    "Accumulator": {f"{_METHODS} T load store": "call its `read()`, `write()` or `scale()`."},
}


def _hint(owner: str, name: str) -> str | None:
    for names, hint in _HINTS.get(owner, {}).items():
        if name in names.split():
            return hint.format(name=name)
    if owner == "mosaicgpu" and not name.startswith("_"):
        for module in (jax.numpy, jax.nn):
            if callable(function := vars(module).get(name)) and not isinstance(function, type):
                return f"if it is elementwise, write `mg.elementwise({module.__name__}.{name}, ...)`."
    return None


def _refuse(owner: str, subject: str, name: str) -> NoReturn:
    message, hint = f"{subject} has no attribute {name!r}", _hint(owner, name)
    raise AttributeError(message) if hint is None else UnknownName(f"{message}.", hint=hint)


def with_hints(kind: Class) -> Class:
    """Unlike a `__getattr__` in the class's own text, this leaves type checkers their errors."""
    owner = kind.__name__
    setattr(kind, "__getattr__", lambda self, name: _refuse(owner, f"{owner!r} object", name))  # noqa: B010
    return kind


def publish(module: str, *, lazy: Sequence[str] = ()) -> None:
    """A public module lists only its `__all__`, gives hints, and imports its `lazy` submodules when they are named."""

    def missing(name: str) -> Any:
        if name in lazy:
            return importlib.import_module(f"{module}.{name}")
        _refuse(module, f"module {module!r}", name)

    namespace = vars(sys.modules[module])
    namespace.update(__getattr__=missing, __dir__=lambda: sorted([*namespace["__all__"], *lazy]))
