"""The state of the kernel that is being traced."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import jax.extend

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.builder import make_op
from mosaicgpu.dialect.limits import Size
from mosaicgpu.errors import KernelError, Location, author_location, location_of

T = TypeVar("T")


@dataclass(frozen=True)
class Step:
    """One point of a pipeline's grid, for which the author's code is being traced."""

    place: tuple[Any, ...]
    grid: tuple[int, ...]
    before_use: dict[ir.Value, Callable[[], None]] = field(default_factory=dict)  # What frees a busy buffer.


@dataclass(frozen=True)
class Place:
    """A point of the program that tracing can come back to, and the line for what is added there."""

    region: ir.Region
    after: ir.Op | None
    location: Location | None


@dataclass
class Trace:
    region: ir.Region
    expired: dict[ir.Value, Location | None] = field(default_factory=dict)  # Slots that were handed back to a ring.
    unused: dict[object, KernelError] = field(default_factory=dict)  # Raised if still here when the body ends.
    made_once: dict[tuple[ir.Region, object], Any] = field(default_factory=dict)  # By the body of a group, and a key.
    step: Step | None = None
    revisits: list[tuple[Place, list[ir.Op]]] = field(default_factory=list)  # Each with the ops that follow it.
    size: Size = field(default_factory=Size)
    jax_state: object = field(default_factory=jax.extend.core.get_opaque_trace_state)


_CURRENT: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("mosaicgpu trace", default=None)


def is_tracing() -> bool:
    return _CURRENT.get() is not None


def current() -> Trace:
    trace = _CURRENT.get()
    if trace is None:
        raise KernelError(
            "This only works inside the body of an `mg.kernel`, while it is being called.",
            hint="move it there. In the `scratch` of `mg.block_call`, put `lambda:` before it.",
        )
    return trace


@contextlib.contextmanager
def tracing(body: ir.Region) -> Iterator[None]:
    # Inside a jit, even `jnp.float32(2)` would otherwise be a tracer.
    with jax.ensure_compile_time_eval():
        token = _CURRENT.set(trace := Trace(body))
        try:
            yield
        except TypeError as error:
            if "mosaicgpu.language." not in str(error) and "operand 'Value'" not in str(error):
                raise
            raise KernelError(
                "A function of JAX's or NumPy's was given a value or ref of a kernel.",
                location_of(error),
                hint="apply an elementwise one with `mg.elementwise(function, value)`, or use its counterpart in "
                "`mg`, such as `mg.fori_loop`.",
            ) from error
        finally:
            _CURRENT.reset(token)
    if trace.unused:
        raise next(iter(trace.unused.values()))


@contextlib.contextmanager
def inside(region: ir.Region) -> Iterator[None]:
    trace = current()
    outer, trace.region = trace.region, region
    try:
        yield
    finally:
        trace.region = outer


class MustEnter(contextlib.AbstractContextManager[T]):
    """A `with` block that is an error if it is never entered, since it would then silently do nothing."""

    def __init__(self, name: str, usage: str, block: contextlib.AbstractContextManager[T]) -> None:
        self._block = block
        self._misuse = KernelError(f"`{name}` only acts in a `with`.", hint=f"write `with {usage}:`.")
        current().unused[self] = self._misuse

    def __enter__(self) -> T:
        if current().unused.pop(self, None) is None:
            raise KernelError("This `with` block has been entered before.", hint=self._misuse.hint)
        return self._block.__enter__()

    def __exit__(self, *exception: Any) -> bool | None:
        return self._block.__exit__(*exception)

    def __iter__(self) -> NoReturn:
        raise self._misuse

    def __call__(self, *arguments: object) -> NoReturn:
        raise self._misuse


def once_for_group(key: object, make: Callable[[], T]) -> T:
    """What `make` gave when this group first asked for `key`. It runs ahead of any loop or condition that is open."""
    trace = current()
    body = trace.region
    while body.scope.depth and body.parent is not None:
        body = body.parent
    if (body, key) not in trace.made_once:
        with inside(body):
            trace.made_once[body, key] = make()
    return trace.made_once[body, key]


def scope() -> ir.Scope:
    return current().region.scope


def here() -> Location | None:
    return author_location(library=True)


def emit(kind: ir.OpKind, /, *operands: ir.Value, regions: Sequence[ir.Region] = (), **attributes: Any) -> ir.Op:
    region = current().region
    if jax.extend.core.get_opaque_trace_state() != current().jax_state:
        raise KernelError(
            "This runs inside a JAX transformation, such as `jax.lax.cond`, of which the kernel would know nothing.",
            hint="use `mg.fori_loop`, `mg.while_loop` and `mg.cond`, and leave `jax.jit` off a kernel's helpers.",
        )
    location = revisits[-1][0].location if (revisits := current().revisits) else here()
    op = make_op(region, kind, operands, attributes, regions, location)
    current().size.add(op)
    region.ops.append(op)
    return op


def this_place(location: Location | None) -> Place:
    region = current().region
    return Place(region, region.ops[-1] if region.ops else None, location)


@contextlib.contextmanager
def back_at(place: Place) -> Iterator[None]:
    """Ops go in at `place`, so a load sees the memory as it was there, whatever has been written since."""
    ops, revisits = place.region.ops, current().revisits
    cut = 0 if place.after is None else ops.index(place.after) + 1
    revisits.append((place, ops[cut:]))
    del ops[cut:]
    try:
        with inside(place.region):
            yield
    finally:
        ops += revisits.pop()[1]


def is_at_hand(value: ir.Value) -> bool:
    """Whether an op that is emitted now could use it."""
    trace = current()
    return trace.region.is_inside(value.region) and not any(value.op in later for _, later in trace.revisits)


def open_region(kind: ir.OpKind, position: int, /, *operands: ir.Value, **attributes: Any) -> ir.Region:
    assert kind.open_region is not None
    return kind.open_region(current().region, position, here(), *operands, **attributes)


def check_takes(body: Callable[..., Any], what: str, takes: str, *arguments: Any) -> None:
    try:
        inspect.signature(body).bind(*arguments)
    except TypeError as error:
        raise KernelError(f"{what} must be a function that takes {takes}: {error}.", definition_of(body)) from None
    except ValueError:
        pass  # A built-in with no signature.


def call_body(body: Callable[..., Any], what: str, takes: str, *arguments: Any) -> Any:
    """Calls a function of the author's, with a clear error if it does not take these arguments."""
    check_takes(body, what, takes, *arguments)
    return body(*arguments)


def call_procedure(body: Callable[..., Any], what: str, takes: str, *arguments: Any, hint: str) -> None:
    if call_body(body, what, takes, *arguments) is not None:
        raise KernelError(f"{what} returns a value, which would be lost.", definition_of(body), hint=hint)


def definition_of(function: Any) -> Location | None:
    code = getattr(_unwrapped(function), "__code__", None)
    return None if code is None else Location(code.co_filename, code.co_firstlineno)


def name_of(function: Any) -> str:
    return str(getattr(_unwrapped(function), "__name__", type(function).__name__))


def _unwrapped(function: Any) -> Any:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return function
