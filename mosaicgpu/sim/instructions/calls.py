"""`call`, for the functions that the CUDA runtime provides. A call's `.param` variables are held as registers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mosaicgpu.sim.addressing import load, load_string
from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import WARP_SIZE
from mosaicgpu.sim.machine import Warp, unflatten
from mosaicgpu.sim.printf import Arguments, formatted
from mosaicgpu.sim.text.syntax import CallList


def _print(warp: Warp, lane: int, template: int, buffer: int) -> int:
    """Unlike C's function, this returns the number of arguments, or -1 for a null format."""
    if not template:
        return -1

    def read(offset: int, size: int) -> bytes:
        address = np.array([buffer], np.uint64).view(np.int64) + offset
        return load(warp, "generic", address, size, np.array([lane])).tobytes()

    arguments = Arguments(read, partial(load_string, warp, lane))
    sys.stdout.write(formatted(load_string(warp, lane, template), arguments).decode(errors="replace"))
    sys.stdout.flush()
    return arguments.count


def _fail_assertion(warp: Warp, lane: int, message: int, file: int, line: int, function: int, char_size: int) -> int:
    if char_size != 1:
        raise Fault(f"__assertfail takes characters of 1 byte, not {char_size}")
    text, path, name = (
        load_string(warp, lane, address).decode(errors="replace") if address else ""
        for address in (message, file, function)
    )
    shape = warp.block.launch.block
    thread = unflatten(warp.index * WARP_SIZE + lane, shape)
    place = (f" of {name}" if name else "") + (f" at {path}:{line}" if path else "")
    raise Fault(f"assertion failed: {text}\n  in thread {thread[0] if shape[1:] == (1, 1) else thread}{place}")


@dataclass(frozen=True)
class _Function:
    run_in_lane: Callable[..., int]
    results: Sequence[str]
    parameters: Sequence[str]


_RUNTIME = {
    "vprintf": _Function(_print, ["b32"], ["b64", "b64"]),
    "__assertfail": _Function(_fail_assertion, [], ["b64", "b64", "b32", "b64", "b64"]),
}


@decodes("call")
def _call(d: Decoder) -> Run:
    d.flag("uni")
    operands = list(d.operands(1, 4))
    outputs = operands.pop(0).names if isinstance(operands[0], CallList) else ()
    name, inputs, prototype = operands[:3]
    if not isinstance(name, str):
        raise Fault("call needs the name of a function")
    if name not in _RUNTIME or prototype is not None:
        raise Fault(f"the simulator cannot call {name}; it provides {' and '.join(_RUNTIME)}")
    if name not in d.module.external_functions:
        raise Fault(f"{name} is not declared as an .extern .func")
    function, names = _RUNTIME[name], inputs.names if isinstance(inputs, CallList) else ()
    if (len(outputs), len(names)) != (len(function.results), len(function.parameters)):
        raise Fault(f"{name} takes {len(function.parameters)} arguments and gives {len(function.results)} result(s)")
    results = [d.destination(*pair) for pair in zip(outputs, function.results, strict=True)]
    slots = [d.source(*pair) for pair in zip(names, function.parameters, strict=True)]

    def run(warp: Warp) -> None:
        returned = np.zeros(WARP_SIZE, np.int32)
        for lane in warp.lanes.tolist():
            try:
                returned[lane] = function.run_in_lane(warp, lane, *(int(warp.registers[slot][lane]) for slot in slots))
            except Fault as fault:
                fault.lane = lane
                raise
        for slot in results:
            warp.registers[slot] = returned.view(np.uint32)

    return run
