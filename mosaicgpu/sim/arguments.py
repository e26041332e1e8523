"""Lays a launch's arguments out as parameter memory and global memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from mosaicgpu.errors import SimulationError
from mosaicgpu.sim.checks.findings import Findings
from mosaicgpu.sim.checks.shadow import WIDEST_CELL, Shadow
from mosaicgpu.sim.footprints import CHUNK
from mosaicgpu.sim.lanes import Array
from mosaicgpu.sim.memory import Region, buffer_address
from mosaicgpu.sim.program import Program
from mosaicgpu.sim.symbols import Elements, Symbols
from mosaicgpu.sim.tensor_map import TensorMap, encode_tensor_map, spanned_bytes

Argument = Array | np.generic | TensorMap


class Bound(NamedTuple):
    parameters: Region
    buffers: list[Region]  # Global memory: the module's variables, then the arguments.
    unwritten: dict[int, Region]  # The arguments that start with no contents, by position.


def bind(program: Program, args: Sequence[Argument], names: Symbols, findings: Findings) -> Bound:
    if len(args) != len(program.parameters):
        raise SimulationError(f"{program.name} takes {len(program.parameters)} arguments, not {len(args)}")
    buffers: list[Region] = []
    unwritten: dict[int, Region] = {}

    def place(name: str, data: Array, elements: Elements | None = None) -> int:
        buffers.append(Region(name, buffer_address(len(buffers)), data, elements))
        return buffers[-1].base

    for variable in program.globals:
        initial = variable.initial.ljust(variable.size, b"\0")
        data = np.frombuffer(initial, np.uint8)
        place(f"variable {variable.name}", data if variable.space == "const" else data.copy())

    memory = bytearray(program.parameter_bytes)
    for index, (argument, (parameter, offset)) in enumerate(zip(args, program.parameters, strict=True)):
        name = names.argument(index)
        if isinstance(argument, TensorMap):
            if argument.swizzle_unit != CHUNK and program.architecture < 100:
                unit = argument.swizzle_unit
                raise SimulationError(f"{name} has a swizzle unit of {unit}, which sm_{program.architecture} lacks")
            elements = _elements_of(argument.array) if argument.array.flags.c_contiguous else None
            value = encode_tensor_map(argument, place(name, spanned_bytes(argument), elements))
        elif isinstance(argument, np.generic):
            value = np.asarray(argument).tobytes()
        elif not isinstance(argument, np.ndarray):
            raise SimulationError(
                f"{name} is a {type(argument).__name__}, not a NumPy array, NumPy scalar or TensorMap"
            )
        elif argument.flags.c_contiguous:
            elements = names.elements(index) or _elements_of(argument)
            value = place(name, argument.reshape(-1).view(np.uint8), elements).to_bytes(8, "little")
        else:
            raise SimulationError(f"{name} is passed as a pointer, so it must be C-contiguous")
        if len(value) != parameter.size:
            raise SimulationError(f"{name} has {len(value)} bytes, but parameter {parameter.name} has {parameter.size}")
        memory[offset : offset + parameter.size] = value
        if index in names.unwritten and not isinstance(argument, np.generic):
            unwritten[index] = buffers[-1]
    for group in _overlapping(buffers) if findings.enabled else ():
        _give_shadow(group, findings, starts_unwritten=any(region in unwritten.values() for region in group))
    return Bound(Region("the kernel's parameters", 0, np.frombuffer(bytes(memory), np.uint8)), buffers, unwritten)


def _elements_of(array: Array) -> Elements:
    return Elements(array.shape, 8 * array.itemsize)


def _overlapping(regions: Sequence[Region]) -> list[list[Region]]:
    """Arguments that share bytes, such as an array and a tensor map of it. Each is told where it lies in its group."""
    groups: list[list[Region]] = []
    start = end = 0
    for region in sorted((region for region in regions if region.size), key=lambda r: byte_bounds(r.data)[0]):
        low, high = byte_bounds(region.data)
        if low >= end:
            groups.append([])
            start = low
        groups[-1].append(region)
        region.shift, end = low - start, max(end, high)
    return groups


def _give_shadow(group: Sequence[Region], findings: Findings, *, starts_unwritten: bool) -> None:
    """Memory that nothing can write has no races."""
    if not any(region.data.flags.writeable for region in group):
        return
    # These have no shadow, and so make no cycle that would keep the caller's arrays alive.
    named = [(region.shift, Region(region.name, 0, region.data, region.elements)) for region in group]

    def describe(offset: int) -> str:
        shift, region = next((shift, region) for shift, region in named if 0 <= offset - shift < region.size)
        return region.describe_element(offset - shift)

    size = max(region.shift + region.size for region in group)
    cell_bytes = math.gcd(WIDEST_CELL, *(region.shift for region in group))
    shadow = Shadow(size, describe, findings, starts_unwritten=starts_unwritten, cell_bytes=cell_bytes)
    for region in group:
        region.shadow = shadow
