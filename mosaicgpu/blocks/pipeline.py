"""The kernel behind `mg.block_call`: one warp fetches blocks into rings, and the others run the body on them."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mosaicgpu import tma
from mosaicgpu.blocks import copies
from mosaicgpu.blocks.grid import Grid
from mosaicgpu.blocks.sizing import ring_stages
from mosaicgpu.blocks.streams import Pace, Stream
from mosaicgpu.language.allocation import smem
from mosaicgpu.language.control import loop, when
from mosaicgpu.language.functions import minimum
from mosaicgpu.language.grid import block_index
from mosaicgpu.language.lending import lending
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.ring import Ring
from mosaicgpu.language.roles import role, specialize
from mosaicgpu.language.values import Value
from mosaicgpu.targets import WARPGROUP_WARPS

FETCH_REGISTERS = 40

Place = Sequence[Value]
Tiles = dict[int, Ref]  # By the position of their arrays.


@dataclass(frozen=True)
class Plan:
    streams: Sequence[Stream]
    grid: Grid
    blocks: int
    stages: int
    warps: int
    fills_multiprocessor: bool

    def inputs(self, pace: Pace, *, by_tma: bool) -> list[Stream]:
        return [s for s in self.streams if not s.is_output and s.by_tma == by_tma and s.pace(self.grid) is pace]

    def outputs(self, pace: Pace) -> list[Stream]:
        return [s for s in self.streams if s.is_output and s.pace(self.grid) is pace]

    @property
    def fetches(self) -> bool:
        return any(self.inputs(pace, by_tma=True) for pace in Pace)

    @property
    def moves_registers(self) -> bool:
        """The fetching warp would otherwise keep a third or so of all registers idle, with its whole warpgroup."""
        return self.fills_multiprocessor and self.warps > WARPGROUP_WARPS and self.warps % WARPGROUP_WARPS == 0

    @property
    def launched_warps(self) -> int:
        return self.warps + self.fetches * (WARPGROUP_WARPS if self.moves_registers else 1)


class Pipeline:
    """Made inside the kernel, from a ref to each array. `tables` are what index maps may read."""

    def __init__(self, plan: Plan, arrays: Sequence[Ref], tables: Sequence[Any]) -> None:
        self._plan, self._grid, self._arrays, self._tables = plan, plan.grid, arrays, tables
        self._rings: dict[Pace, Ring] = {}
        for pace in Pace:
            if fetched := [stream.blocked for stream in plan.inputs(pace, by_tma=True)]:
                name = f"({', '.join(blocked.name for blocked in fetched)})"
                stages = ring_stages(pace, plan.streams, plan.grid, plan.stages)
                self._rings[pace] = Ring(*(blocked.buffer for blocked in fetched), stages=stages, name=name)
        unfetched = (stream for stream in plan.streams if stream.is_output or not stream.by_tma)
        self._staged = {stream.position: smem(stream.blocked.buffer, name=stream.blocked.name) for stream in unfetched}

    def run(self, begin: Callable[[], Any], body: Callable[[list[Ref], Any], None]) -> None:
        """Calls `begin` at the start of each run, and `body` for each step, with the refs and what `begin` gave."""
        if not self._rings:
            return self._compute(begin, body)

        @role(warps=self._plan.warps)
        def compute() -> None:
            self._compute(begin, body)

        @role(warps=1, registers=FETCH_REGISTERS if self._plan.moves_registers else None)
        def fetch() -> None:
            self._fetch()

        specialize(compute, fetch)

    def _each_run(self, visit: Callable[[Place], None]) -> None:
        runs, blocks = self._grid.runs, self._plan.blocks
        if blocks == runs:
            return visit(self._grid.start(block_index(0)))
        loop(block_index(0), runs, blocks)(lambda run: visit(self._grid.start(run)))

    def _fetch(self) -> None:
        def fill(pace: Pace, place: Place) -> None:
            if streams := self._plan.inputs(pace, by_tma=True):
                found = [self._block(stream, place) for stream in streams]  # Tables are read before the wait.
                with self._rings[pace].produce() as (tiles, full):
                    for block, tile in zip(found, tiles, strict=True):
                        copies.load_by_tma(*block, tile, full)

        def fill_run(start: Place) -> None:
            fill(Pace.RUN, start)
            if Pace.STEP in self._rings:
                loop(self._grid.steps)(lambda step: fill(Pace.STEP, self._grid.advanced(start, step)))

        fill(Pace.KERNEL, self._grid.start(block_index(0)))
        self._each_run(fill_run)

    def _compute(self, begin: Callable[[], Any], body: Callable[[list[Ref], Any], None]) -> None:
        tiles, streams = dict(self._staged), self._plan.streams
        busy = [tiles[stream.position] for stream in streams if stream.is_output and stream.by_tma]
        wait = functools.partial(tma.store_wait, 0, reads_only=True)

        def take_step(place: Place, scratch: Any) -> None:
            with self._holding(Pace.STEP, place, tiles):
                inputs = [tiles[stream.position] for stream in streams if not stream.is_output]
                with lending(place, self._grid.sizes, inputs, busy, wait):
                    body([tiles.get(position, array) for position, array in enumerate(self._arrays)], scratch)

        def take_run(start: Place) -> None:
            scratch = begin()

            def advance(step: Value) -> None:
                take_step(place := self._grid.advanced(start, step), scratch)
                for stream in self._plan.outputs(Pace.STEP):
                    when(self._leaves_block(stream, start, step))(functools.partial(self._store, [stream], place))

            with self._holding(Pace.RUN, start, tiles):
                loop(self._grid.steps)(advance) if self._grid.sequential else take_step(start, scratch)
            self._store(self._plan.outputs(Pace.RUN), start)

        with self._holding(Pace.KERNEL, self._grid.start(block_index(0)), tiles):
            self._each_run(take_run)
        if busy:
            wait()

    @contextlib.contextmanager
    def _holding(self, pace: Pace, place: Place, tiles: Tiles) -> Iterator[None]:
        for stream in self._plan.inputs(pace, by_tma=False):
            copies.load_by_threads(*self._block(stream, place), tiles[stream.position])
        with self._rings[pace].consume() if pace in self._rings else contextlib.nullcontext(()) as slot:
            tiles.update(zip((stream.position for stream in self._plan.inputs(pace, by_tma=True)), slot, strict=True))
            yield

    def _leaves_block(self, stream: Stream, start: Place, step: Value) -> Value:
        """Whether this is the last step of those in a row that have the same block of an output."""
        last = self._grid.steps - 1
        now, following = (
            stream.blocked.indices(self._grid.advanced(start, at), self._tables)
            for at in (step, minimum(step + 1, last))
        )
        return functools.reduce(operator.or_, map(operator.ne, now, following), step == last)

    def _store(self, streams: Sequence[Stream], place: Place) -> None:
        for stream in streams:
            store = copies.store_by_tma if stream.by_tma else copies.store_by_threads
            store(*self._block(stream, place), self._staged[stream.position])
        if any(stream.by_tma for stream in streams):
            tma.commit()

    def _block(self, stream: Stream, place: Place) -> tuple[Any, Ref, copies.Indices]:
        return stream.blocked, self._arrays[stream.position], stream.blocked.indices(place, self._tables)
