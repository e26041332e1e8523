"""The launch plan: all that the driver or the simulator needs, besides the code, to start a kernel.

Encoded plans are stored in users' exported calls and compilation caches, so every release must decode every earlier
version. docs/runtime.md describes the format and the rules for extending it.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from mosaicgpu.errors import KernelError

VERSION = 1
MAX_PARAMETER_BYTES = 32764  # CUDA's limit on a kernel's parameters.
MAX_TENSOR_MAP_RANK = 5
TENSOR_MAP_BYTES = 128

_FLOAT8_FORMATS = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
ELEMENT_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8", *(f"float8_{name}" for name in _FLOAT8_FORMATS)), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 8),
}


class PlanError(KernelError):
    """A call's launch plan or code is damaged, comes from a later release, or does not fit the call's buffers."""


@dataclass(frozen=True)
class PointerParam:
    """A kernel parameter that is the address of a buffer. Buffers count the call's operands, then its results."""

    buffer: int


@dataclass(frozen=True)
class TensorMapParam:
    """A kernel parameter that is a tiled tensor map over a buffer. Dimensions run from the outermost inwards."""

    buffer: int
    dtype: str  # A NumPy or ml_dtypes name.
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes, one for each dimension; the last is the element's size.
    box: tuple[int, ...]
    swizzle: int = 0  # In bytes: 0, 32, 64 or 128.
    offset: int = 0  # In bytes, from the buffer's start.
    nan_fill: bool = False
    swizzle_unit: int = 16  # In bytes: 16, or 32 with a swizzle of 128.

    @property
    def end(self) -> int:
        """The number of bytes that the buffer must have."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + last + ELEMENT_BYTES[self.dtype]


@dataclass(frozen=True)
class LaunchPlan:
    """One launch. The PTX entry states its own cluster shape; `cluster` repeats it."""

    entry: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    shared_bytes: int
    params: tuple[PointerParam | TensorMapParam, ...]

    def encode(self) -> bytes:
        """The stored form. Equal plans give equal bytes, and a plan that `decode` would refuse is refused here."""
        document = {**vars(self), "version": VERSION, "params": list(map(_encode_param, self.params))}
        data = json.dumps(document, sort_keys=True, separators=(",", ":"), default=_plain_scalar).encode()
        self.decode(data)
        return data

    @staticmethod
    def decode(data: bytes) -> LaunchPlan:
        """Reads the stored form, trusting none of it: its numbers go on to native code."""
        try:
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise PlanError(f"The launch plan is damaged or truncated: {error}.") from None
        _require(isinstance(document, dict) and "version" in document, "it states no version")
        version = document.pop("version")
        if version != VERSION:
            raise PlanError(
                f"The launch plan has version {version!r}, and this release of mosaicgpu reads version {VERSION}.",
                hint="Upgrade mosaicgpu, or export the call again with this release.",
            )
        _require(isinstance(document.get("params"), list), "it has no list of parameters")
        plan = _construct(LaunchPlan, {**document, "params": [_decode_param(param) for param in document["params"]]})
        _check_launch(plan)
        return plan

    def check_buffers(self, sizes: Sequence[int]) -> None:
        """Refuses a call whose buffers, given by their sizes in bytes, are too few or too small for the plan."""
        for index, param in enumerate(self.params):
            subject = f"Parameter {index} of kernel '{self.entry}'"
            if param.buffer >= len(sizes):
                raise PlanError(f"{subject} names buffer {param.buffer}, but the call has {len(sizes)} buffers.")
            if isinstance(param, TensorMapParam) and param.end > sizes[param.buffer]:
                raise PlanError(
                    f"{subject} is a tensor map that needs {param.end} bytes, "
                    f"but buffer {param.buffer} has {sizes[param.buffer]}."
                )


_KINDS: dict[str, type] = {"pointer": PointerParam, "tensor_map": TensorMapParam}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}
_IMPLIED = {"swizzle_unit": 16}  # What a stored tensor map leaves out.


def _plain_scalar(value: Any) -> Any:
    """Shape arithmetic often yields NumPy scalars, which `json` does not know."""
    _require(hasattr(value, "tolist"), f"{value!r} cannot be stored")
    return value.tolist()


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise PlanError(f"The launch plan is invalid: {problem}.")


def _require_integer(name: str, value: Any, least: int, most: int) -> None:
    _require(type(value) is int and least <= value <= most, f"{name} is {value!r}, outside {least} to {most}")


def _require_integers(name: str, values: Any, count: int, least: int, most: int) -> None:
    _require(isinstance(values, tuple) and len(values) == count, f"{name} is {values!r}, not {count} integers")
    for axis, value in enumerate(values):
        _require_integer(f"{name}[{axis}]", value, least, most)


def _construct(kind: type, document: dict[str, Any]) -> Any:
    # An unknown field may change what the launch means, so it cannot be ignored.
    odd = sorted(document.keys() ^ {field.name for field in fields(kind)})
    _require(not odd, f"the fields {odd} of a {kind.__name__} are missing or unknown")
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in document.items()})


def _encode_param(param: PointerParam | TensorMapParam) -> dict[str, Any]:
    stated = {name: value for name, value in vars(param).items() if (name, value) not in _IMPLIED.items()}
    return {"kind": _KIND_NAMES[type(param)], **stated}


def _decode_param(document: Any) -> PointerParam | TensorMapParam:
    _require(isinstance(document, dict), f"{document!r} is not a parameter")
    kind = document.pop("kind", None)
    _require(isinstance(kind, str) and kind in _KINDS, f"the parameter kind {kind!r} is unknown")
    param = _construct(_KINDS[kind], _IMPLIED | document if kind == "tensor_map" else document)
    _require_integer("a buffer index", param.buffer, 0, 2**31 - 1)
    if isinstance(param, TensorMapParam):
        _check_tensor_map(param)
    return param


def _check_tensor_map(param: TensorMapParam) -> None:
    _require(isinstance(param.dtype, str) and param.dtype in ELEMENT_BYTES, f"no tensor map holds {param.dtype!r}")
    rank = len(param.shape) if isinstance(param.shape, tuple) else 0
    _require_integer("a tensor map's rank", rank, 1, MAX_TENSOR_MAP_RANK)
    _require_integers("a tensor map's shape", param.shape, rank, 1, 2**32)
    _require_integers("a tensor map's strides", param.strides, rank, 0, 2**40 - 1)
    _require_integers("a tensor map's box", param.box, rank, 1, 256)
    _require_integer("a tensor map's offset", param.offset, 0, 2**63 - 1)
    _require(param.strides[-1] == ELEMENT_BYTES[param.dtype], "a tensor map's last stride is not its element's size")
    _require(param.end < 2**63, "a tensor map is larger than any buffer")
    _require(param.swizzle in (0, 32, 64, 128), f"the swizzle {param.swizzle!r} is not 0, 32, 64 or 128")
    is_wide = (param.swizzle, param.swizzle_unit) == (128, 32)
    _require(is_wide or param.swizzle_unit == 16, f"that swizzle has no unit {param.swizzle_unit!r}")
    _require(isinstance(param.nan_fill, bool), f"nan_fill is {param.nan_fill!r}, not a boolean")
    has_nan_fill = param.dtype in ("float16", "bfloat16", "float32", "float64")
    _require(has_nan_fill or not param.nan_fill, f"a tensor map of {param.dtype} cannot fill with NaN")


def _check_launch(plan: LaunchPlan) -> None:
    _require(isinstance(plan.entry, str) and plan.entry.isprintable() and plan.entry != "", "it names no entry")
    for name in ("grid", "block", "cluster"):
        _require_integers(name, getattr(plan, name), 3, 1, 2**31 - 1)
    _require_integer("shared_bytes", plan.shared_bytes, 0, 2**31 - 1)
    size = sum(TENSOR_MAP_BYTES if isinstance(param, TensorMapParam) else 8 for param in plan.params)
    _require(size <= MAX_PARAMETER_BYTES, f"its parameters take {size} bytes, and CUDA allows {MAX_PARAMETER_BYTES}")
