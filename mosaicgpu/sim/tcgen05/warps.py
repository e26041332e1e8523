"""What a warp has under way in tensor memory."""

from __future__ import annotations

from collections.abc import Callable

from mosaicgpu.sim.checks.observers import Observer
from mosaicgpu.sim.checks.tensor_order import Fences, Knowledge, Stream, Use
from mosaicgpu.sim.lanes import ALL_LANES
from mosaicgpu.sim.tcgen05.allocation import Request


class TensorWork:
    def __init__(self, observer: Observer, *, checks_fences: bool) -> None:
        self.fences = Fences(observer.actor.timeline.blank) if checks_fences else None
        self.request: Request | None = None  # The one that it waits to be granted.
        self.loads: list[Use] = []
        self.stores: list[tuple[Use, Callable[[], None]]] = []  # Each with what lands it.
        self._observer = observer
        self._streams: dict[int, Stream] = {}

    def stream(self, lane: int) -> Stream:
        if lane not in self._streams:
            self._streams[lane] = Stream(self._observer.actor.timeline)
        return self._streams[lane]

    def knowledge(self, lanes: int) -> Knowledge:
        return Knowledge(self._observer.clock(lanes), None if self.fences is None else self.fences.admitted(lanes))

    def finish_loads(self) -> None:
        for use in self.loads:
            self._finish(use)
        self.loads.clear()

    def finish_stores(self) -> None:
        for use, land in self.stores:
            land()
            self._finish(use)
        self.stores.clear()

    def _finish(self, use: Use) -> None:
        use.done, use.has_run = use.actor.timeline.now, True
        if self.fences is not None:
            self.fences.await_release(use, ALL_LANES)
