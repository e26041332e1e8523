"""The ordering and cache modifiers of memory accesses. None changes a value, but only some go together."""

from __future__ import annotations

from mosaicgpu.sim.checks.accesses import Site
from mosaicgpu.sim.checks.clocks import GPU, SCOPE_NAMED, WEAK
from mosaicgpu.sim.closures import Run, no_effect
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.text.syntax import Operand

SCOPES = ("cta", "cluster", "gpu", "sys")
_ORDERINGS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel")
L2_PREFETCH_SIZES = ("L2::64B", "L2::128B", "L2::256B")
_PRIORITIES = ("evict_normal", "evict_unchanged", "evict_first", "evict_last")
_L1_EVICTION = tuple(f"L1::{priority}" for priority in (*_PRIORITIES, "no_allocate"))
_L2_EVICTION = tuple(f"L2::{priority}" for priority in _PRIORITIES)


def access_site(d: Decoder, noun: str, *, reads: bool, writes: bool, default: str = "weak") -> Site:
    """What the ordering and the scope among the modifiers make of an access. It takes neither."""
    ordering = next((modifier for modifier in d.modifiers if modifier in _ORDERINGS), default)
    scope = next((SCOPE_NAMED[modifier] for modifier in d.modifiers if modifier in SCOPES), GPU)
    is_strong = ordering != "weak"
    return Site(
        f"atomic {noun}" if is_strong and default == "weak" else noun,
        d.statement.origin,
        reads=reads,
        writes=writes,
        scope=scope if is_strong else WEAK,
        observes=is_strong and d.name in ("ld", "atom"),
        acquires=ordering in ("acquire", "acq_rel"),
        releases=ordering in ("release", "acq_rel"),
    )


def access_operands(d: Decoder, space: str) -> list[Operand]:
    """Takes the hints of a load or a store, and returns the two operands that matter."""
    if not d.modifiers:
        return [*d.operands(2)]
    loads = d.name != "st"
    ordering = d.option("weak", "volatile", "relaxed", "acquire" if loads else "release")
    if ordering not in (None, "weak", "volatile"):
        scope = d.choice(*SCOPES)
        if (ordering, scope) == ("relaxed", "sys") and space in ("global", "generic") and d.flag("mmio"):
            return [*d.operands(2)]
    incoherent = d.option("nc") if loads and space == "global" else None
    operator = d.option("ca", "cg", "cs", "lu", "cv") if loads else d.option("wb", "cg", "cs", "wt")
    eviction, l2_eviction = d.option(*_L1_EVICTION), d.option(*_L2_EVICTION)
    if l2_eviction:
        d.require_blackwell()
    prefetch = d.option(*L2_PREFETCH_SIZES) if loads else None
    policy = "L2::cache_hint" if "L2::cache_hint" in d.modifiers else None
    for first, second in (
        (operator, eviction or l2_eviction),
        (incoherent, ordering or (operator if operator in ("lu", "cv") else None)),
        (ordering if ordering != "weak" else None, operator),
        (ordering if ordering == "volatile" else None, eviction or policy),
        (space if space not in ("global", "generic") else None, eviction or l2_eviction or prefetch),
    ):
        if first and second:
            raise Fault(f"unknown form {d.statement.opcode}: .{first} cannot go with .{second}")
    return operands_before_policy(d, space, 2)


def operands_before_policy(d: Decoder, space: str, count: int) -> list[Operand]:
    """The first `count` operands. With `.L2::cache_hint`, a policy follows them."""
    if space not in ("global", "generic") or not d.flag("L2::cache_hint"):
        return [*d.operands(count)]
    *operands, policy = d.operands(count + 1)
    d.source(policy, "b64")
    return operands


@decodes("prefetch", "prefetchu")
def _prefetch(d: Decoder) -> Run:
    d.choice("L1", "L2", "L2::evict_last", "L2::evict_normal")
    d.address(d.operands(1)[0], d.space("global", "local"))
    return no_effect


@decodes("createpolicy")
def _create_cache_policy(d: Decoder) -> Run:
    """A policy is opaque and changes no value, so the register keeps whatever it holds."""
    form = d.choice("fractional", "range", "cvt")
    if form == "cvt":
        d.choice("L2")
        target, access_property = d.operands(2)
        d.source(access_property, "b64")
    else:
        d.choice(*_L2_EVICTION)
        d.option("L2::evict_first", "L2::evict_unchanged")
        if form == "range":
            target, place, *sizes = d.operands(4)
            d.address(place, d.space("global"))
            for size in sizes:
                d.source(size, "u32")
        else:
            target, fraction = d.operands(1, 2)
            d.source(fraction or "1.0", "f32")
    d.destination(target, d.choice("b64"))
    return no_effect
