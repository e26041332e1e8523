"""The dialect's text form, in MLIR's style."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from mosaicgpu.dialect.ir import Kernel, Op, Region, Role, Value
from mosaicgpu.dialect.ops.custom import Rule
from mosaicgpu.dialect.types import AccumulatorType, ArrayType, BarrierKind, BarrierType, RefType, Type
from mosaicgpu.dtypes import DType, short_name
from mosaicgpu.errors import Location
from mosaicgpu.layouts import Buffer, Layout, MemoryLayout, Swizzle, TensorBuffer, Tile
from mosaicgpu.layouts.memory import SWIZZLE_UNIT
from mosaicgpu.layouts.tensor_memory import TensorLayout

TEXT_VERSION = 1


def to_text(kernel: Kernel, *, locations: bool = True) -> str:
    return _Printer(locations).kernel(kernel)


class _Printer:
    def __init__(self, locations: bool) -> None:
        self._locations = locations
        self._names: dict[Value, str] = {}
        self._aliases: dict[str, dict[str, str]] = {}
        self._lines: list[str] = []

    def kernel(self, kernel: Kernel) -> str:
        launch = kernel.launch
        attributes = {
            "version": TEXT_VERSION,
            "arch": launch.target.name,
            "grid": launch.grid,
            "cluster": launch.cluster,
            "warps": launch.warps,
            "names": tuple(argument.name for argument in kernel.body.arguments),
            "buffers": kernel.buffers,
        }
        if kernel.batch.sizes:
            attributes |= {"batch": kernel.batch.sizes, "batch_axes": kernel.batch.axes}
        arguments = self._arguments(kernel.body)
        self._lines.append(f"mg.kernel @{json.dumps(kernel.name)}({arguments}) {self._dictionary(attributes)} {{")
        self._ops(kernel.body, "  ")
        self._lines.append("}" + self._location(kernel.location))
        aliases = {
            prefix: [f"{alias} = {text}" for text, alias in table.items()] for prefix, table in self._aliases.items()
        }
        places = aliases.pop("loc", [])
        return "\n".join([*(line for lines in aliases.values() for line in lines), *self._lines, *places, ""])

    def _ops(self, region: Region, indent: str) -> None:
        for op in region.ops:
            self._op(op, indent)
        if region.yields:
            self._lines.append(f"{indent}mg.yield {self._uses(region.yields)}")

    def _op(self, op: Op, indent: str) -> None:
        results = ", ".join(map(self._define, op.results))
        parts = [results and f"{results} =", op.kind.name, self._uses(op.operands), self._dictionary(op.attributes)]
        line = indent + " ".join(filter(None, parts))
        for position, region in enumerate(op.regions):
            self._lines.append(line + (", {" if position else " ({"))
            if region.arguments:
                self._lines.append(f"{indent}^bb0({self._arguments(region)}):")
            self._ops(region, indent + "  ")
            line = indent + "}"
        types = ", ".join(self._type(result.type) for result in op.results)
        self._lines.append(line + ")" * bool(op.regions) + (types and f" : {types}") + self._location(op.location))

    def _define(self, value: Value) -> str:
        return self._names.setdefault(value, f"%{len(self._names)}")

    def _uses(self, values: tuple[Value, ...] | list[Value]) -> str:
        return ", ".join(self._names[value] for value in values)

    def _arguments(self, region: Region) -> str:
        return ", ".join(f"{self._define(value)}: {self._type(value.type)}" for value in region.arguments)

    def _alias(self, prefix: str, text: str) -> str:
        table = self._aliases.setdefault(prefix, {})
        return table.setdefault(text, f"#{prefix}{len(table)}")

    def _location(self, location: Location | None) -> str:
        if location is None or not self._locations:
            return ""
        column = 0 if location.column is None else location.column + 1
        return f" loc({self._alias('loc', f'loc({json.dumps(location.file)}:{location.line}:{column})')})"

    def _type(self, type: Type) -> str:
        if isinstance(type, ArrayType):
            shaped = _shaped(type.shape, type.dtype)
            return f"!mg.array<{shaped}, {self._attribute(type.layout)}>" if type.shape else shaped
        if isinstance(type, RefType):
            access = "" if type.writable else ", readonly"
            memory = self._attribute(type.memory)
            return f"!mg.ref<{_shaped(type.shape, type.dtype)}, {type.space.value}{access}, {memory}>"
        if isinstance(type, AccumulatorType):
            return f"!mg.accumulator<{self._type(type.array)}>"
        if isinstance(type, BarrierType):
            parts = [type.kind.value] * (type.kind is not BarrierKind.OWN) + [str(type.count)] * bool(type.count)
            return f"!mg.barrier<{', '.join(parts)}>" if parts else "!mg.barrier"
        return f"!mg.ring<{type.stages} x {self._attribute(type.buffers)}>"

    def _dictionary(self, attributes: Any, brackets: str = "{}") -> str:
        entries = ", ".join(f"{key} = {self._attribute(value)}" for key, value in attributes.items())
        return entries and brackets[0] + entries + brackets[1]

    def _attribute(self, value: Any) -> str:
        match value:
            case None:
                return "none"
            case bool() | int() | str():
                return json.dumps(value)
            case float():
                return repr(value)
            case tuple() | list():
                return f"[{', '.join(map(self._attribute, value))}]"
            case np.dtype():
                return short_name(value)
            case Layout(registers=registers, lanes=lanes, warps=warps):
                fields = {"registers": registers, "lanes": lanes, "warps": warps}
                return self._alias("layout", "#mg.layout" + self._dictionary(fields, "<>"))
            case TensorLayout():
                keys = ("digits", "alignment", "row_alignment", "column_alignment", "copies", "packed")
                shown = {key: getattr(value, key) for key in keys}
                return self._alias("memory", "#mg.tensor_memory" + self._dictionary(shown, "<>"))
            case TensorBuffer():
                return self._alias("buffer", "#mg.tensor_buffer" + self._dictionary(vars(value), "<>"))
            case MemoryLayout():
                shown = {key: getattr(value, key) for key in ("digits", "swizzle", "alignment", "row_alignment")}
                shown |= {"swizzle_unit": value.swizzle_unit} if value.swizzle_unit != SWIZZLE_UNIT else {}
                return self._alias("memory", "#mg.memory" + self._dictionary(shown, "<>"))
            case Buffer():
                parts = [_shaped(value.shape, value.dtype), *map(self._attribute, value.transforms)]
                return self._alias("buffer", f"#mg.buffer<{', '.join(parts)}>")
            case ArrayType():
                return f"#mg.type<{self._type(value)}>"
            case Rule():
                return f"#mg.rule<{json.dumps(value.name)}>"
            case Role():
                shown = {key: field for key, field in vars(value).items() if (key, field) != ("groups", 1)}
                return "#mg.role" + self._dictionary(shown, "<>")
            case Swizzle():
                return f"swizzle {value.width}" + f" unit {value.unit}" * (value.unit != SWIZZLE_UNIT)
            case Tile():
                return f"tile {self._attribute(value.shape)}"
            case _:
                return f"transpose {self._attribute(value.axes)}"


def _shaped(shape: tuple[int, ...], dtype: DType) -> str:
    return "x".join([*map(str, shape), short_name(dtype)])
