"""The one way from a native handler into Python.

A thread that asks for the GIL while the interpreter shuts down never comes back, and XLA then waits for it for ever.
So native code counts the threads inside Python, and an exit hook closes the gate and waits for them to leave.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import time
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, Structure, c_int64, c_void_p
from typing import Any

import jax
from llvmlite import ir

from mosaicgpu.runtime.ffi import failures, xla
from mosaicgpu.runtime.ffi.native import I64, Builder, Place


class _Gate(Structure):
    _fields_ = (("closed", c_int64), ("inside", c_int64))


class _Reply(Structure):
    """Stands in for a return value, which ctypes leaves undefined when a signal interrupts a callback."""

    _fields_ = (("answered", c_int64), ("error", c_void_p))


_gate = _Gate()
_NO_ANSWER = ctypes.create_string_buffer(b"The kernel was cancelled: Python was interrupted or is exiting.")


def call_python(b: Builder, function: Callable[..., None], frame: Place, *arguments: ir.Value) -> ir.Value:
    """Emits `function(frame, *arguments)`, with integers and addresses as Python integers.

    Returns:
        The XLA error made from what the function raised, or null.
    """

    def callback(reply: Any, call_frame: Any, *integers: int) -> None:
        try:
            function(call_frame.contents, *integers)
        except BaseException as error:
            reply.contents.error = call_frame.contents.create_error(*failures.report(error))
        reply.contents.answered = True

    prototype = CFUNCTYPE(None, POINTER(_Reply), POINTER(xla.CallFrame), *[c_int64] * len(arguments))
    widened = [b.sext(x, I64) if isinstance(x.type, ir.IntType) else b.ptrtoint(x, I64) for x in arguments]
    gate, reply = b.static(_gate), b.variable(_Reply)

    b.atomic_rmw("add", gate.inside.address, I64(1), "seq_cst")
    with b.when(gate.closed.get_atomic("seq_cst"), "==", 0):
        b.static(prototype(callback))(reply.address, frame.address, *widened)
    b.atomic_rmw("sub", gate.inside.address, I64(1), "seq_cst")

    with b.when(reply.answered, "==", 0):
        request = b.variable(
            xla.ErrorCreateArgs,
            struct_size=ctypes.sizeof(xla.ErrorCreateArgs),
            message=b.static(_NO_ANSWER).address,
            errc=xla.ErrorCode.CANCELLED,
        )
        reply.error.set(frame.api.XLA_FFI_Error_Create(request.address))
    return reply.error.get()


@atexit.register
def _close() -> None:
    """Lets calls with side effects finish, as JAX would, and cancels the rest: nobody can read their results."""
    try:
        with contextlib.suppress(Exception):  # JAX's own exit hook reports a failed effect.
            jax.effects_barrier()
    finally:
        _gate.closed = True
        while True:
            failures.interrupt_simulations()
            time.sleep(0.001)  # Also orders the store above before the load below.
            if not _gate.inside:
                break
