"""Overlaps a Hopper consumer's stores with its next products.

Where a rounded tile fits in registers beside the accumulator, it waits there, and each of the next tile's first steps
stores one panel of it. The tensor cores then pause only for the rounding. The first consumer also takes a tile's last
steps before the second, so that each rounds, or stores at once, while the other multiplies.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import mosaicgpu as mg
from mosaicgpu.kernels.gemm.problem import Tiling
from mosaicgpu.kernels.gemm.results import Finish, PanelStores
from mosaicgpu.kernels.gemm.work import Place, Task, Work

LEAD = 2  # Steps.

Sums = Callable[[Task, Callable[[mg.Value], None]], mg.Value]  # It calls its second argument during each step.


def staggering(tile: Tiling, consumer: mg.Value) -> Callable[[Task, mg.Value], None]:
    """Gives what each consumer calls once it has started a step, and freed the slot of the one before."""
    if tile.consumers == 1:
        return lambda task, step: None
    # The second holds one slot while it waits, so the first must find all that it still needs in the others.
    first_is_done, lead = mg.NamedBarrier(warps=8), min(LEAD, tile.stages - 1)

    def stagger(task: Task, step: mg.Value) -> None:
        # In a tile that the ring holds whole, the first could come here again before the second has.
        @mg.when((step == task.steps - 1 - consumer * lead) & (task.steps > tile.stages))
        def _() -> None:
            mg.cond(consumer == 0, first_is_done.arrive, first_is_done.wait)

    return stagger


def multiply_and_store(
    work: Work, table: mg.Ref, sums_of: Sums, finish: Finish, out: mg.Ref, corner: tuple[Any, Any]
) -> None:
    """For the share of each of the block's tiles that starts at `corner`."""
    tile = work.tile
    stores = PanelStores(out, tile.share, tile.panel(out.dtype))

    def at_once(task: Task) -> None:
        sums, place = sums_of(task, lambda step: None), task.place.moved(*corner)
        for number, value in enumerate(stores.finished(sums, finish, place)):
            stores.store(number, value, place)

    def store_one(values: list[mg.Value], place: Place, number: mg.Value) -> None:
        mg.switch(number, [functools.partial(stores.store, i, value, place) for i, value in enumerate(values)])

    def one_tile_late(task: Task, owed: mg.Value, values: list[mg.Value], place: Place) -> tuple[Any, ...]:
        store = functools.partial(store_one, values, place)
        sums = sums_of(task, lambda step: mg.when(step < owed)(lambda: store(step)))
        if isinstance(task.steps, mg.Value) or task.steps < len(values):
            mg.loop(task.steps, owed)(store)
        place = task.place.moved(*corner)
        return len(values), list(stores.finished(sums, finish, place)), place

    if work.most_tasks > work.clusters and tile.has_room_to_overlap(work.problem):
        layout = mg.Layout.wgmma().T if tile.swapped else mg.Layout.wgmma()
        nothing = [mg.zeros(stores.panel, out.dtype, layout=layout) for _ in stores.corners]
        owed, values, place = work.for_each(table, one_tile_late, 0, nothing, work.origin)
        mg.loop(owed)(functools.partial(store_one, values, place))
    else:
        work.for_each(table, at_once)
    stores.finish()
