"""`tcgen05` instructions that each thread issues for itself: products, copies, and the commit that tracks both."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from mosaicgpu.sim.addressing import locate_shared
from mosaicgpu.sim.checks.accesses import Access, Site, Step
from mosaicgpu.sim.checks.clocks import CLUSTER
from mosaicgpu.sim.checks.tensor_order import Use
from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.instructions.mbarrier import mbarrier_at
from mosaicgpu.sim.instructions.tensor_memory import fence_before_sync
from mosaicgpu.sim.lanes import WARP_SIZE, numbers_of
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.mbarriers import MBarrier
from mosaicgpu.sim.tcgen05.areas import QUARTERS
from mosaicgpu.sim.tcgen05.copies import SHAPES, Copy, route_of
from mosaicgpu.sim.tcgen05.forms import KINDS, Variant, form_of
from mosaicgpu.sim.tcgen05.products import Product, Target
from mosaicgpu.sim.text.syntax import Address, Operand

_COLLECTOR_USES = ("fill", "use", "lastuse", "discard")
_MASK_OR_SHIFT = 1 << 39 | 63 << 56  # The bits of a zero-column mask's descriptor that make it do anything.

# The scales that a row has in one instruction, by spelling. None stands for no spelling.
_SCALE_COUNTS: dict[str, dict[str | None, int]] = {
    "mxf8f6f4": {None: 1, "scale_vec::1X": 1, "block32": 1},
    "mxf4": {None: 2, "scale_vec::2X": 2, "block32": 2},
    "mxf4nvf4": {"scale_vec::2X": 2, "block32": 2, "scale_vec::4X": 4, "block16": 4},
}

_Values = Callable[[Warp], Sequence[int]]  # One for each active lane.


def _site(d: Decoder, *, reads: bool = False, writes: bool = False) -> Site:
    noun = d.name.removesuffix(".ws")
    wait = f"wait on the barrier of the {noun}'s commit"
    return Site(noun, d.statement.origin, reads=reads, writes=writes, collective=True, async_proxy=True, wait=wait)


def _each_thread(issue: Callable[..., None], *operands: _Values) -> Run:
    """`issue` gets the warp, the lane, and the lane's operands."""

    def run(warp: Warp) -> None:
        for values in zip(numbers_of(warp.active), *[operand(warp) for operand in operands], strict=True):
            issue(warp, *values)

    return run


def _start(warp: Warp, lane: int, site: Site, accumulator: Hashable = None) -> Use:
    work = warp.tensor_work
    stream = work.stream(lane)
    use = Use(site, warp.observer.actor, 1 << lane, stream, accumulator)
    if site.writes:
        stream.latest = use
        if work.fences is not None:
            work.fences.await_release(use, 1 << lane)
    return use


def _scale_count(d: Decoder, kind: str) -> int:
    if kind not in _SCALE_COUNTS:
        return 0
    d.choice("block_scale")
    counts = _SCALE_COUNTS[kind]
    return counts[(d.option if None in counts else d.choice)(*filter(None, counts))]


def _variant(d: Decoder) -> tuple[Variant, list[Operand], list[_Values]]:
    """With the five operands that all have, and the others: the scales' addresses, or the words of a mask."""
    is_ws, blocks = d.name.endswith("ws"), d.cta_group()
    kinds = [f"kind::{kind}" for kind in KINDS if not (is_ws and kind in _SCALE_COUNTS)]
    kind = d.choice(*kinds).removeprefix("kind::")
    if is_ws and blocks == 2:
        raise Fault("tcgen05.mma.ws needs .cta_group::1")
    if unsupported := d.option("ashift", "sp"):
        raise Fault(f"tcgen05.mma with .{unsupported} is not supported by the simulator")
    buffers = ("b0", "b1", "b2", "b3") if is_ws else ("a",)
    d.option(*(f"collector::{buffer}::{use}" for buffer in buffers for use in _COLLECTOR_USES))  # Only a cache.
    scales, shift = _scale_count(d, kind), 0
    has_mask = not is_ws and any(isinstance(operand, tuple) for operand in d.statement.operands[4:5])
    count = 7 if scales else 5 + has_mask
    operands = [*d.operands(count, count + (is_ws or kind in ("f16", "tf32")))]
    middle, last = operands[4 : count - 1], operands[count] if len(operands) > count else None
    if scales:
        others = [d.each_address(address, "tensor") for address in middle]
    else:
        others = [d.each_value(word, "b32") for mask in middle for word in d.vector(mask, QUARTERS * blocks)]
    if last is not None and is_ws:
        others = [d.each_value(last, "b64")]
    elif last is not None:
        shift = d.immediate(last, range(16))
    variant = Variant(kind, blocks, is_ws, isinstance(operands[1], Address), scales, shift)
    return variant, [*operands[:4], operands[count - 1]], others


@decodes("tcgen05.mma", "tcgen05.mma.ws")
def _multiply(d: Decoder) -> Run:
    variant, (accumulator, left, right, instruction, predicate), others = _variant(d)
    keeps_slot, location = d.source(predicate, "pred"), d.statement.origin.location
    reading, writing = _site(d, reads=True), (_site(d, writes=True), _site(d, reads=True, writes=True))

    def product_for(warp: Warp, lane: int, target: Target) -> Product:
        """A step that only goes on along K joins the last product, so that they are run and checked together."""
        pipeline, knowledge = warp.block.pipeline, warp.tensor_work.knowledge(1 << lane)
        last, keeps, form = pipeline.open, warp.registers[keeps_slot].item(lane), target.form
        if keeps and isinstance(last, Product) and last.target == target and last.knowledge == knowledge:
            use = last.use
            if use.stream is warp.tensor_work.stream(lane) and location and use.site.origin.location == location:
                use.done = use.actor.timeline.tick()
                return last
        use = _start(warp, lane, writing[keeps], (target.address, form.rows, form.n, form.folds, variant.kind))
        for index, member in enumerate(pipeline.members):
            member.tensor.touch(use, target.area(index), knowledge)
        pipeline.issue(product := Product(use, reading, knowledge, target))
        return product

    def issue(warp: Warp, lane: int, address: int, a: int, b: int, descriptor: int, *rest: int) -> None:
        form, members = form_of(variant, descriptor), warp.block.pipeline.members
        if variant.is_weight_stationary and rest and rest[0] & _MASK_OR_SHIFT:
            raise Fault("a tcgen05.mma.ws that masks or shifts the columns of B is not supported by the simulator")
        words = () if variant.scales or variant.is_weight_stationary else rest
        disabled = sum(word << WARP_SIZE * index for index, word in enumerate(words))
        target = Target(form, address, disabled, rest if variant.scales else ())
        product = product_for(warp, lane, target)
        if not variant.a_in_tensor_memory:
            form.a.check(a, warp.block.shared, reading.noun)
        form.b.check(b, warp.block.shared, reading.noun)
        if variant.a_in_tensor_memory or variant.scales:
            read = _start(warp, lane, reading)
            read.done = product.use.done
            product.reads.append(read)
            for index, member in enumerate(members):
                for area in target.operand_areas(index, a):
                    member.tensor.touch(read, area, product.knowledge)
        product.a.append(a)
        product.b.append(b)

    return _each_thread(
        issue,
        d.each_address(accumulator, "tensor"),
        d.each_address(left, "tensor") if variant.a_in_tensor_memory else _descriptors(d, left),
        _descriptors(d, right),
        d.each_value(instruction, "b32"),
        *others,
    )


def _descriptors(d: Decoder, operand: Operand) -> _Values:
    slot = d.source(operand, "b64")
    return lambda warp: warp.values(slot).tolist()


@decodes("tcgen05.cp")
def _copy(d: Decoder) -> Run:
    d.cta_group()
    shape = d.choice(*SHAPES)
    multicast = d.choice(*SHAPES[shape]) if SHAPES[shape] else None
    route = route_of(shape, multicast, int(d.choice("b6x16_p32", "b4x16_p64")[1]) if d.flag("b8x16") else 0)
    (place, source), reading, writing = d.operands(2), _site(d, reads=True), _site(d, writes=True)

    def issue(warp: Warp, lane: int, address: int, descriptor: int) -> None:
        use, knowledge = _start(warp, lane, writing), warp.tensor_work.knowledge(1 << lane)
        Copy(use, reading, knowledge, route, address, descriptor).issue(warp.block.pipeline)

    return _each_thread(issue, d.each_address(place, "tensor"), _descriptors(d, source))


@decodes("tcgen05.commit")
def _commit(d: Decoder) -> Run:
    d.cta_group()
    d.choice("mbarrier::arrive::one")
    d.choice("b64")
    space = d.space("shared::cluster")
    place, *mask = d.operands(1 + d.flag("multicast::cluster"))
    site = Site(d.name, d.statement.origin, collective=True, wait="wait on the commit's barrier")

    def barriers(warp: Warp, lane: int, address: int, ranks: int | None) -> list[MBarrier]:
        named, offset = locate_shared(warp, space, address)
        blocks = [named] if ranks is None else named.cluster.multicast_blocks(ranks, address, lane)
        return [mbarrier_at(block, offset) for block in blocks]

    def issue(warp: Warp, lane: int, address: int, ranks: int | None = None) -> None:
        observer, stream = warp.observer, warp.tensor_work.stream(lane)
        fence_before_sync(warp)
        # Its issue, its arrival, and the end of the work that it tracks become known in different ways.
        actor = observer.actor
        step, arrival, work = Step(site, actor), Step(site, actor), Access(site, actor, 1 << lane)
        released, arrival.column = stream.completion(observer.release(1 << lane), arrival.done), stream.column
        clocks = [observer.clock(1 << lane).with_column(stream.column, arrival.done)]  # It follows its own commits.
        work.column, work.done = stream.column, 0 if stream.latest is None else stream.latest.done
        land = partial(warp.block.pipeline.run_through, stream.latest)
        for barrier in barriers(warp, lane, address, ranks):
            barrier.arrive_after(land, 1, step, clocks, [(CLUSTER, released)], is_copy=False)
            barrier.order.track_commit(arrival, work, released)
            if stream.latest is not None:
                barrier.block.visitors.note(work)

    return _each_thread(issue, d.each_address(place, space), *(d.each_value(ranks, "b16") for ranks in mask))
