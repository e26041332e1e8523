"""Carries exceptions and interrupts between a handler's thread and the caller's. XLA itself carries only text."""

from __future__ import annotations

import ctypes
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mosaicgpu.errors import KernelError, KernelWarning
from mosaicgpu.runtime.ffi.xla import ErrorCode
from mosaicgpu.runtime.plan import PlanError

_ERRORS_KEPT = 64  # For each waiting caller, who also hears the errors of other threads' calls.

_lock = threading.Lock()
_listeners: dict[object, deque[tuple[str, BaseException]]] = {}
_simulating: set[int] = set()


@contextmanager
def simulator_errors() -> Iterator[None]:
    """Raises a failed kernel's own `KernelError` in place of XLA's error, and lets Ctrl-C stop the simulator.

    The block must both start the call and wait for it.
    """
    key = object()
    heard: deque[tuple[str, BaseException]] = deque(maxlen=_ERRORS_KEPT)
    with _lock:
        _listeners[key] = heard
    try:
        yield
    except KeyboardInterrupt:
        interrupt_simulations()
        raise
    except (RuntimeError, ValueError) as error:
        with _lock:
            matches = [(text, original) for text, original in heard if text in str(error)]
        if not matches:
            raise
        # The longest, since one report may be the beginning of another.
        raise max(matches, key=lambda match: len(match[0]))[1] from None
    finally:
        with _lock:
            del _listeners[key]


def report(error: BaseException) -> tuple[ErrorCode, str]:
    """The code and text to give XLA for an exception in a handler. Keeps the exception for `simulator_errors`."""
    if isinstance(error, KeyboardInterrupt):
        code, text = ErrorCode.CANCELLED, "The kernel was interrupted."
    elif isinstance(error, KernelError):
        code = ErrorCode.INVALID_ARGUMENT if isinstance(error, PlanError) else ErrorCode.FAILED_PRECONDITION
        text = _as_c_string(str(error))
    elif isinstance(error, KernelWarning):  # The user's filters have made it an error.
        code, text = ErrorCode.FAILED_PRECONDITION, _as_c_string(f"{type(error).__name__}: {error}")
    else:
        details = "".join(traceback.format_exception(error))
        return ErrorCode.INTERNAL, _as_c_string(f"mosaicgpu failed while running a kernel.\n{details}")
    # The frames hold views of buffers that XLA is about to free; a debugger that showed them would crash.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    with _lock:
        for heard in _listeners.values():
            heard.append((text, error))
    return code, text


def _as_c_string(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def run_interruptibly(simulation: Callable[[], object]) -> None:
    """Runs `simulation` so that `interrupt_simulations` can stop it. Signals reach only the main thread."""
    thread = threading.get_ident()
    try:
        with _lock:
            _simulating.add(thread)
        simulation()
    finally:
        with _lock:
            _simulating.discard(thread)


def interrupt_simulations() -> None:
    """Raises `KeyboardInterrupt` in every running simulation, once."""
    with _lock:
        while _simulating:
            thread = ctypes.c_ulong(_simulating.pop())
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))
