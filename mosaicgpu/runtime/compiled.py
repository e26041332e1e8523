"""A traced kernel on its way to a binary. Each stage runs when it is first asked for, unless the cache has it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops.debug import is_observable
from mosaicgpu.dialect.text.printer import to_text
from mosaicgpu.disk.cache import cached
from mosaicgpu.errors import ResourceError, warn
from mosaicgpu.layouts.tensor_memory import COLUMNS
from mosaicgpu.lowering import Lowered, lower
from mosaicgpu.nvvm.codegen import to_ptx, toolchain
from mosaicgpu.nvvm.ptxas import Assembled, assemble, find_ptxas
from mosaicgpu.runtime.collector import collector_paused
from mosaicgpu.runtime.devices import default_gpu, target_of
from mosaicgpu.runtime.ffi import call_attributes, occupancy
from mosaicgpu.runtime.identity import kernel_digest
from mosaicgpu.runtime.parameters import plan_launch
from mosaicgpu.runtime.plan import LaunchPlan
from mosaicgpu.targets import WARP_LANES

T = TypeVar("T")

NOTABLE_SPILL_BYTES = 512  # Half of the most that a thread can hold. Tuned kernels do spill a little.

# A kernel defined inside a function is traced again on each eager call, to the same text.
_to_ptx = functools.lru_cache(maxsize=64)(to_ptx)
_assemble = functools.lru_cache(maxsize=64)(assemble)


class _Stage(Generic[T]):
    """A cached property with no lock. Python 3.11's has one for all instances, so kernels would compile in turn."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


class _Facts(NamedTuple):
    """The fields of `Lowered` that are needed when the cache has the code."""

    entry: str
    shared_bytes: int
    tensor_columns: int
    launch_registers: int | None
    symbols: dict[str, Any]


class CompiledKernel:
    """One kernel at each stage of its compilation, from `mg.compile`.

    All but `cubin`, `registers`, `spill_bytes` and `warnings` work without ptxas.
    """

    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel = kernel

    @property
    def name(self) -> str:
        """That of the body."""
        return self._kernel.name

    @property
    def arch(self) -> str:
        """The architecture that it is built for."""
        return self._kernel.launch.target.name

    @property
    def dialect(self) -> str:
        """The traced program, with the barriers and fences that the compiler added."""
        return to_text(self._kernel)

    @property
    def nvvm(self) -> str:
        """The LLVM IR that the lowering rules emitted, before optimisation."""
        return self._lowered.nvvm

    @property
    def ptx(self) -> str:
        """What ptxas assembles, and the simulator runs."""
        return self._ptx

    @property
    def cubin(self) -> bytes:
        """The binary that a GPU loads."""
        return self._assembled.cubin

    @property
    def registers(self) -> int:
        """The registers that each thread starts with."""
        return self._assembled.registers

    @property
    def spill_bytes(self) -> int:
        """What each thread stores to local memory for lack of registers."""
        return self._assembled.spill_bytes

    @property
    def warnings(self) -> tuple[str, ...]:
        """What ptxas warned of, such as wgmma instructions that it had to serialise."""
        return self._assembled.warnings

    @property
    def shared_bytes(self) -> int:
        """A block's shared memory, the compiler's own included."""
        return self._facts.shared_bytes

    @property
    def resident_blocks(self) -> int:
        """How many blocks the GPU can run at once, in whole clusters. With no GPU, one for each multiprocessor."""
        launch, gpu = self._kernel.launch, default_gpu()
        if gpu is None or target_of(gpu) is not launch.target:
            return launch.target.multiprocessors - launch.target.multiprocessors % math.prod(launch.cluster)
        codes = [*([self.cubin] if find_ptxas() else []), self.ptx.encode()]
        facts, threads = self._facts, launch.warps * WARP_LANES
        placed = occupancy.resident_blocks(gpu, codes, facts.entry, threads, launch.cluster, self.shared_bytes)
        # A block that has been placed still stands still until there is tensor memory for it.
        allocated = int(gpu.core_count) * (COLUMNS // facts.tensor_columns) if facts.tensor_columns else placed
        return min(placed, allocated - allocated % math.prod(launch.cluster))

    @property
    def resident_clusters(self) -> int:
        """How many clusters the GPU can run at once."""
        return self.resident_blocks // math.prod(self._kernel.launch.cluster)

    def __repr__(self) -> str:
        return f"<kernel {self.name} for {self.arch}>"

    def _cached(self, stage: object, compute: Callable[[], Any]) -> Any:
        return cached(lambda: [stage, toolchain(), self._digest], compute)

    @_Stage
    def _digest(self) -> str:
        return kernel_digest(self._kernel, lambda: self._lowered)

    @_Stage
    def _lowered(self) -> Lowered:
        with collector_paused():
            return lower(self._kernel)

    @_Stage
    def _facts(self) -> _Facts:
        return _Facts(*self._cached("facts", lambda: [getattr(self._lowered, field) for field in _Facts._fields]))

    @_Stage
    def _ptx(self) -> str:
        return str(self._cached("ptx", lambda: _to_ptx(self.nvvm, self._lowered.target)))

    @_Stage
    def _assembled(self) -> Assembled:
        assembled = _assemble(self.ptx, self._kernel.launch.target)
        needed = self._facts.launch_registers
        in_force = "setmaxnreg" in self.ptx and not any("setmaxnreg" in line for line in assembled.warnings)
        if in_force and needed and assembled.registers < needed:
            raise ResourceError(
                f"The roles of `{self.name}` share {needed} registers a thread, but ptxas launches it with "
                f"{assembled.registers}, so it would hang.",
                self._kernel.location,
                hint="leave out `registers=`.",
            )
        return assembled


def traced_kernel(compiled: CompiledKernel) -> ir.Kernel:
    return compiled._kernel


def has_side_effects(compiled: CompiledKernel) -> bool:
    return is_observable(compiled._kernel)


def behaviour_digest(compiled: CompiledKernel) -> str:
    """Changes when the kernel does, but not when its lines only move."""
    return kernel_digest(compiled._kernel, lambda: compiled._lowered, locations=False)


def binary_of(compiled: CompiledKernel) -> tuple[str, bytes | None]:
    """Its PTX, and its cubin where there is a ptxas."""
    return compiled.ptx, compiled.cubin if find_ptxas() else None


def warn_if_slow(compiled: CompiledKernel) -> None:
    """Says what ptxas found that can cost a kernel most of its speed, and that nothing else would show."""
    if not find_ptxas():
        return
    faults = []
    if compiled.spill_bytes > NOTABLE_SPILL_BYTES:
        faults.append(f"each thread spills {compiled.spill_bytes:,} bytes of registers")
    if any("serialized" in line for line in compiled.warnings) and not has_side_effects(compiled):
        faults.append("ptxas has serialised its wgmma")
    if faults:
        message = f"The kernel `{compiled.name}` will be slow: {', and '.join(faults)}. `mg.report` says more."
        warn(message, compiled._kernel.location)


def custom_call_attributes(compiled: CompiledKernel, operands: int, results: int) -> dict[str, object]:
    """The code and plan that a call carries. The CPU's call is assembled too, so that what it runs also compiles."""

    def encoded_plan() -> str:
        return plan_launch(compiled._kernel, compiled._lowered, operands, results).encode().decode()

    plan = LaunchPlan.decode(compiled._cached(["plan", operands, results], encoded_plan).encode())
    ptx, cubin = binary_of(compiled)
    return call_attributes(plan, ptx=ptx, cubin=cubin, symbols=compiled._facts.symbols)
