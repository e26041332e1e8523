"""The CPU handler: runs a call's PTX in the simulator, on XLA's own buffers."""

from __future__ import annotations

import ctypes
import importlib
import sys
from typing import Any

import jax
import ml_dtypes
import numpy as np

from mosaicgpu.errors import KernelError, KernelWarning
from mosaicgpu.runtime.ffi import failures, frames, gate, native, settings, xla
from mosaicgpu.runtime.ffi.attributes import Call, read_call
from mosaicgpu.runtime.ffi.float_environment import default_float_environment
from mosaicgpu.runtime.plan import TensorMapParam

POISON = 0xFF  # A NaN in the usual float types, and -1 in the integers.


def build_cpu_handler() -> Any:
    """The handler of the execute stage, the only one that the CPU runs."""
    module = native.Module()
    b, frame = frames.define_handler(module, "execute", traits=0)
    b.ret(gate.call_python(b, _execute, frame))
    return module.compile()["execute"]


def _execute(frame: xla.CallFrame) -> None:
    try:
        call, (buffers, fresh) = read_call(frame.string_attributes()), _wrap_buffers(frame)
        call.plan.check_buffers([buffer.size for buffer in buffers])
        with default_float_environment():
            failures.run_interruptibly(lambda: _simulate(call, buffers, fresh))
    except (KernelError, KernelWarning) as error:
        # Other shards may wait for this one in a collective, and then XLA never delivers the error.
        if jax.device_count("cpu") > 1:
            print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        raise


def _wrap_buffers(frame: xla.CallFrame) -> tuple[list[np.ndarray], set[int]]:
    """The bytes of each operand, then of each result; and the positions of those that hold nothing yet.

    An operand and the result that aliases it are one array.
    """
    results = [(buffer.data, _bytes_of(buffer)) for buffer in frame.results()]
    writable = {address: array for address, array in results if array.size}
    operands, aliased = [], set()
    for buffer in frame.operands():
        if buffer.data in writable and buffer.byte_count():
            aliased.add(buffer.data)
            operands.append(writable[buffer.data])
        else:
            operands.append(_bytes_of(buffer))
            operands[-1].flags.writeable = False
    buffers = operands + [array for _, array in results]
    fresh = {position for position, (address, _) in enumerate(results, len(operands)) if address not in aliased}
    for position in fresh:
        buffers[position].fill(POISON)
    return buffers, fresh


def _bytes_of(buffer: xla.Buffer) -> np.ndarray:
    size = buffer.byte_count()
    if size == 0:  # Its address may be null.
        return np.empty(0, np.uint8)
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(buffer.data)), np.uint8)


def _simulate(call: Call, buffers: list[np.ndarray], fresh: set[int]) -> None:
    sim = importlib.import_module("mosaicgpu.sim")  # A process that only uses GPUs never pays for it.
    plan = call.plan
    args = [
        sim.TensorMap(
            _strided_view(param, buffers[param.buffer]),
            box=param.box,
            swizzle=param.swizzle,
            nan_fill=param.nan_fill,
            swizzle_unit=param.swizzle_unit,
        )
        if isinstance(param, TensorMapParam)
        else buffers[param.buffer]
        for param in plan.params
    ]
    chosen = settings.current()
    counters = sim.run_ptx(
        call.ptx,
        grid=plan.grid,
        block=plan.block,
        cluster=plan.cluster,
        shared_bytes=plan.shared_bytes,
        args=args,
        symbols={**call.symbols, "unwritten": [i for i, param in enumerate(plan.params) if param.buffer in fresh]},
        seed=chosen.seed,
        checks=chosen.checks,
    )
    chosen.counters.extend(counters)


def _strided_view(param: TensorMapParam, buffer: np.ndarray) -> np.ndarray:
    dtype = np.dtype(getattr(ml_dtypes, param.dtype, param.dtype))
    return np.ndarray(param.shape, dtype, buffer=buffer, offset=param.offset, strides=param.strides)
