"""`run_ptx`: checks a launch as the driver would, binds its arguments, and runs it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mosaicgpu.errors import RaceError, SimulationError
from mosaicgpu.sim.arguments import Argument, bind
from mosaicgpu.sim.checks.findings import Findings
from mosaicgpu.sim.checks.outputs import warn_of_gaps
from mosaicgpu.sim.collector import rare_collections
from mosaicgpu.sim.counters import Counters
from mosaicgpu.sim.machine import Dim3, Launch
from mosaicgpu.sim.memory import MAX_CLUSTER_BLOCKS, MAX_SHARED_BYTES
from mosaicgpu.sim.positions import Atlas
from mosaicgpu.sim.program import Program, load_program
from mosaicgpu.sim.scheduler import Scheduler
from mosaicgpu.sim.symbols import Symbols

Extents = int | Sequence[int]

_MAX_GRID = ((1 << 31) - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_REGISTERS_PER_SM = 65536


@rare_collections()
def run_ptx(
    ptx: str,
    *,
    grid: Extents,
    block: Extents,
    cluster: Extents | None = None,
    shared_bytes: int = 0,
    args: Sequence[Argument] = (),
    symbols: Mapping[str, Any] | None = None,
    seed: int = 0,
    checks: bool = True,
) -> Counters:
    """Runs the one entry of a PTX module on the CPU.

    Args:
        ptx: The module's text.
        grid: The number of blocks: an integer, or up to three with x first.
        block: The number of threads in a block, likewise.
        cluster: The number of blocks in a cluster, likewise. By default the entry's `.reqnctapercluster`, or 1.
        shared_bytes: The size of dynamic shared memory.
        args: For each parameter, a contiguous NumPy array (passed as a pointer, and written in place), a NumPy
            scalar of the parameter's size, or a `TensorMap`.
        symbols: Names and shapes to use in errors, as plain data. docs/simulator.md has the keys.
        seed: Chooses the order in which warps take turns, and where allocations of tensor memory lie.
        checks: Whether to look for races, reads of unwritten memory and misused barriers.

    Returns:
        The bank conflicts and global-memory sectors of each source line.

    Raises:
        SimulationError: The PTX or the launch is invalid, or the kernel faults.
        RaceError: Two accesses lack the order that they need.
        DeadlockError: The kernel would never finish.

    Warns:
        KernelWarning: Part of one of the `outputs` in `symbols` was never written.
    """
    program = load_program(ptx)
    try:
        names = Symbols(symbols or {}, program.name)
    except (AttributeError, KeyError, TypeError) as error:
        raise SimulationError(f"`symbols` does not have the form that the manual gives: {error!r}") from None
    grid_shape, block_shape = _dim3("grid", grid, _MAX_GRID), _block_shape(program, block)
    if not 0 <= shared_bytes <= MAX_SHARED_BYTES - program.dynamic_shared_start:
        raise SimulationError(
            f"{shared_bytes} bytes of dynamic shared memory and {program.dynamic_shared_start} of static do not fit "
            f"in the {MAX_SHARED_BYTES} that a block can have"
        )
    findings = Findings(names.kernel, enabled=bool(checks), fences_reads=names.fences_reads)
    parameters, buffers, unwritten = bind(program, args, names, findings)
    launch = Launch(
        program=program,
        symbols=names,
        grid=grid_shape,
        block=block_shape,
        cluster=_cluster_shape(program, cluster, grid_shape),
        shared_bytes=shared_bytes,
        registers_per_thread=_registers_per_thread(program, block_shape),
        parameters=parameters,
        buffers=buffers,
        findings=findings,
        atlas=Atlas(program),
        seed=seed,
    )
    try:
        # Overflow and NaN are ordinary results, and inactive lanes compute on poison.
        with np.errstate(all="ignore"):
            Scheduler(launch, seed).run()
    except SimulationError as error:
        if not isinstance(error, RaceError):
            findings.conclude()
        raise
    finally:
        launch.atlas.forget()
    findings.conclude()
    for index, region in unwritten.items():
        if index in names.outputs:
            warn_of_gaps(region, names.output(index), names)
    return launch.tally.by_line()


def _dim3(what: str, extents: Extents, limits: Dim3) -> Dim3:
    given = np.atleast_1d(extents)
    shape = (*given.tolist(), 1, 1)[:3]
    well_formed = given.dtype.kind in "iu" and given.ndim == 1 and 1 <= given.size <= 3
    if not well_formed or not all(1 <= extent <= limit for extent, limit in zip(shape, limits, strict=True)):
        raise SimulationError(f"{what} must be one to three positive integers, at most {limits}; got {extents!r}")
    return shape


def _block_shape(program: Program, block: Extents) -> Dim3:
    shape = _dim3("block", block, _MAX_BLOCK)
    limit = min(math.prod(program.directives.get("maxntid", (_MAX_THREADS,))), _MAX_THREADS)
    if math.prod(shape) > limit:
        raise SimulationError(f"a block of {math.prod(shape)} threads exceeds the {limit} that {program.name} allows")
    required = _dim3(".reqntid", program.directives.get("reqntid", shape), _MAX_BLOCK)
    if shape != required:
        raise SimulationError(f"block={shape} conflicts with the .reqntid {required} of {program.name}")
    return shape


def _cluster_shape(program: Program, cluster: Extents | None, grid: Dim3) -> Dim3:
    limits = (MAX_CLUSTER_BLOCKS,) * 3
    declared = program.directives.get("reqnctapercluster")
    shape = _dim3("cluster", (declared or 1) if cluster is None else cluster, limits)
    if declared is not None and shape != _dim3(".reqnctapercluster", declared, limits):
        raise SimulationError(f"cluster={shape} conflicts with the .reqnctapercluster {declared} of {program.name}")
    limit = min((MAX_CLUSTER_BLOCKS, *program.directives.get("maxclusterrank", ())))
    if math.prod(shape) > limit:
        raise SimulationError(f"a cluster of {math.prod(shape)} blocks exceeds the limit of {limit}")
    if any(blocks % size for blocks, size in zip(grid, shape, strict=True)):
        raise SimulationError(f"grid={grid} is not a multiple of cluster={shape}")
    return shape


def _registers_per_thread(program: Program, block: Dim3) -> int:
    """What ptxas gives each thread of a kernel that uses `setmaxnreg`: all that the launch bounds leave room for."""
    directives = program.directives
    if "maxnreg" in directives:
        return directives["maxnreg"][0]
    threads = math.prod(directives.get("maxntid", block)) * directives.get("minnctapersm", (1,))[0]
    return min(_REGISTERS_PER_SM // threads // 8 * 8, 256)
