"""The kernel behind `mg.block_call`: one warp fetches blocks into rings, and the others run the body on them."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mosaicgpu import tma
from mosaicgpu.blocks import copies
from mosaicgpu.blocks.plan import Plan
from mosaicgpu.blocks.spec import Blocked
from mosaicgpu.blocks.streams import Pace, Stream
from mosaicgpu.language.allocation import smem
from mosaicgpu.language.control import loop, when
from mosaicgpu.language.functions import minimum
from mosaicgpu.language.grid import block_index
from mosaicgpu.language.lending import at_point, lending
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.ring import Ring
from mosaicgpu.language.roles import role, specialize
from mosaicgpu.language.values import Value

FETCH_REGISTERS = 40

Place = Sequence[Value]


class Pipeline:
    """Made inside the kernel, from a ref to each array. `tables` are what index maps may read."""

    def __init__(self, plan: Plan, arrays: Sequence[Ref], tables: Sequence[Any]) -> None:
        self._plan, self._grid, self._arrays, self._tables = plan, plan.grid, arrays, tables
        # What threads copy goes through a ring too, since that waits for the tcgen05 ops which read a slot.
        self._rings = {
            (pace, by_tma): Ring(
                *(stream.blocked.buffer for stream in streams),
                stages=plan.ring_stages(pace) if by_tma else 1,
                name=f"({', '.join(stream.blocked.name for stream in streams)})",
            )
            for pace in Pace
            for by_tma in (True, False)
            if (streams := plan.inputs(pace, by_tma=by_tma))
        }
        outputs = (stream.blocked for stream in plan.streams if stream.blocked.is_output)
        self._tiles = {blocked: smem(blocked.buffer, name=blocked.name) for blocked in outputs}  # And the slots held.

    def run(self, begin: Callable[[], Any], body: Callable[[list[Ref], Any], None]) -> None:
        """Calls `begin` at the start of each run, and `body` for each step, with the refs and what `begin` gave."""
        if not self._plan.fetches:
            return self._compute(begin, body)

        @role(warps=self._plan.warps)
        def compute() -> None:
            self._compute(begin, body)

        @role(warps=1, registers=FETCH_REGISTERS if self._plan.moves_registers else None)
        def fetch() -> None:
            self._fill(Pace.KERNEL, self._grid.start(block_index(0)), by_tma=True)
            self._each_run(self._fetch_run)

        specialize(compute, fetch)

    def _each_run(self, visit: Callable[[Place], None]) -> None:
        runs, blocks = self._grid.runs, self._plan.blocks
        if blocks == runs:
            return visit(self._grid.start(block_index(0)))
        loop(block_index(0), runs, blocks)(lambda run: visit(self._grid.start(run)))

    def _fetch_run(self, start: Place) -> None:
        self._fill(Pace.RUN, start, by_tma=True)
        if (Pace.STEP, True) in self._rings:
            loop(self._grid.steps)(lambda step: self._fill(Pace.STEP, self._grid.advanced(start, step), by_tma=True))

    def _fill(self, pace: Pace, place: Place, *, by_tma: bool) -> None:
        streams = self._plan.inputs(pace, by_tma=by_tma)
        if found := [self._block(stream, place) for stream in streams]:
            with self._rings[pace, by_tma].produce() as (tiles, full):  # Tables have been read before this wait.
                for stream, block, tile in zip(streams, found, tiles, strict=True):
                    if by_tma:
                        copies.load_by_tma(*block, tile, full, self._plan.multicasts(stream))
                    else:
                        copies.load_by_threads(*block, tile)

    def _compute(self, begin: Callable[[], Any], body: Callable[[list[Ref], Any], None]) -> None:
        tiles, streams = self._tiles, self._plan.streams
        busy = [tiles[stream.blocked] for stream in streams if stream.blocked.is_output and stream.by_tma]
        wait = functools.partial(tma.store_wait, 0, reads_only=True)

        def take_step(place: Place, scratch: Any) -> None:
            with self._holding(Pace.STEP, place), at_point(place, self._grid.sizes) as step:
                shown = {blocked.position: tile for blocked, tile in tiles.items()}
                with lending(step, {b.name: tile for b, tile in tiles.items() if not b.is_output}, busy, wait):
                    body([shown.get(position, array) for position, array in enumerate(self._arrays)], scratch)

        def take_run(start: Place) -> None:
            with at_point(start, self._grid.sizes):
                scratch = begin()

            def advance(step: Value) -> None:
                take_step(place := self._grid.advanced(start, step), scratch)
                for stream in self._plan.outputs(Pace.STEP):
                    when(self._leaves_block(stream, start, step))(functools.partial(self._store, [stream], place))

            with self._holding(Pace.RUN, start):
                loop(self._grid.steps)(advance) if self._grid.sequential else take_step(start, scratch)
            self._store(self._plan.outputs(Pace.RUN), start)

        with self._holding(Pace.KERNEL, self._grid.start(block_index(0))):
            self._each_run(take_run)
        if busy:
            wait()

    @contextlib.contextmanager
    def _holding(self, pace: Pace, place: Place) -> Iterator[None]:
        self._fill(pace, place, by_tma=False)
        with contextlib.ExitStack() as held:
            for by_tma in (False, True):
                if streams := self._plan.inputs(pace, by_tma=by_tma):
                    slot = held.enter_context(self._rings[pace, by_tma].consume())
                    self._tiles.update(zip((stream.blocked for stream in streams), slot, strict=True))
            yield

    def _leaves_block(self, stream: Stream, start: Place, step: Value) -> Value:
        """Whether this is the last step of those in a row that have the same block of an output."""
        last = self._grid.steps - 1
        now, following = (
            self._block(stream, self._grid.advanced(start, at))[2] for at in (step, minimum(step + 1, last))
        )
        return functools.reduce(operator.or_, map(operator.ne, now, following), step == last)

    def _store(self, streams: Sequence[Stream], place: Place) -> None:
        for stream in streams:
            store = copies.store_by_tma if stream.by_tma else copies.store_by_threads
            store(*self._block(stream, place), self._tiles[stream.blocked])
        if any(stream.by_tma for stream in streams):
            tma.commit()

    def _block(self, stream: Stream, place: Place) -> tuple[Blocked, Ref, copies.Indices]:
        blocked = stream.blocked
        return blocked, self._arrays[blocked.position], blocked.indices(place, self._grid.sizes, self._tables)
