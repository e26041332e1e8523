"""The ways to remove or weaken each kind of instruction. Each gives the PTX that takes its place, or None."""

import re
from typing import NamedTuple

from mosaicgpu.errors import Location
from tests.mutation.instructions import synchronising_sites


def removed(instruction):
    return ""


def repeated(instruction):
    return f"{instruction} {instruction}"


def without_multicast(instruction):
    opcode = instruction.opcode.replace(".multicast::cluster", "")
    return (
        None
        if opcode == instruction.opcode
        else str(instruction._replace(opcode=opcode, operands=instruction.operands[:1]))
    )


def never_waits(instruction):
    return f"{instruction.guard}setp.eq.u32 {instruction.operands[0]}, 0, 0;"


def last_operand(operation, amount, default=None):
    def change(instruction):
        *others, last = instruction.operands
        if last.startswith("["):
            others, last = [*others, last], default
        changed = instruction._replace(operands=(*others, "mutated"))
        return f"{{ .reg .b32 mutated; {operation} mutated, {last}, {amount}; {changed} }}"

    return change


def one_group_fewer(instruction):
    return str(instruction._replace(operands=(str(int(instruction.operands[0]) + 1),)))


def respelled(pattern, replacement):
    def change(instruction):
        opcode, count = re.subn(pattern, replacement, instruction.opcode, count=1)
        return str(instruction._replace(opcode=opcode)) if count else None

    return change


def relaxed_mbarrier(instruction):
    """The order and the scope are stated together or not at all."""
    if re.search(r"\.(acquire|release)\b", instruction.opcode):
        return RELAXED(instruction)
    return respelled(r"\.shared", ".relaxed.cta.shared")(instruction)


RELAXED = respelled(r"\.(acquire|release|acq_rel)\b", ".relaxed")
NARROWER = {"with block scope": respelled(r"\.(cluster|gpu|sys)\b", ".cta")}
REMOVED = {"removed": removed}
BYTES = {"with more bytes": last_operand("add.s32", 16), "with fewer bytes": last_operand("sub.s32", 16)}
COUNTS = {"with a higher count": last_operand("add.s32", 1), "with a lower count": last_operand("sub.s32", 1)}
MBARRIER_ORDER = {"relaxed": relaxed_mbarrier, **NARROWER}
GROUP_WAIT = {**REMOVED, "for one group fewer": one_group_fewer}
WARP_FEWER = {"for one warp fewer": last_operand("sub.s32", 32)}

# By the start of the opcode. The first that fits counts, and its name is the one that the tables of outcomes use.
KINDS = [
    ("init", r"mbarrier\.init", REMOVED | COUNTS),
    ("wait", r"mbarrier\.(try|test)_wait\.parity", {
        "removed": never_waits, "with the other parity": last_operand("xor.b32", 1), **MBARRIER_ORDER,
    }),
    ("arrive.expect_tx", r"mbarrier\.arrive\.expect_tx", REMOVED | BYTES | MBARRIER_ORDER),
    ("expect_tx", r"mbarrier\.expect_tx", REMOVED | BYTES),
    ("arrive", r"mbarrier\.arrive", {**REMOVED, "twice": last_operand("shl.b32", 1, default="1"), **MBARRIER_ORDER}),
    ("warp sync", r"bar\.warp\.sync", REMOVED),
    ("bar.sync", r"bar\.sync", {**REMOVED, "as an arrival": respelled("sync", "arrive"), **WARP_FEWER}),
    ("bar.arrive", r"bar\.arrive", REMOVED | WARP_FEWER),
    ("cluster arrive", r"barrier\.cluster\.arrive", {
        **REMOVED, "relaxed": respelled(r"arrive(\.release|(?!\.relaxed))", "arrive.relaxed"),
    }),
    ("cluster wait", r"barrier\.cluster\.wait", REMOVED),
    ("init fence", r"fence\.mbarrier_init", REMOVED),
    ("proxy fence", r"fence\.proxy\.async", {**REMOVED, "of global memory": respelled(r"shared::\w+", "global")}),
    ("fence", r"fence\.(sc|acq_rel|acquire|release)", REMOVED | NARROWER),
    ("wgmma fence", r"wgmma\.fence", REMOVED),
    ("wgmma commit", r"wgmma\.commit_group", REMOVED),
    ("wgmma wait", r"wgmma\.wait_group", GROUP_WAIT),
    ("tcgen05 commit", r"tcgen05\.commit", {**REMOVED, "twice": repeated, "to this block alone": without_multicast}),
    ("fence before", r"tcgen05\.fence::before", REMOVED),
    ("fence after", r"tcgen05\.fence::after", REMOVED),
    ("tcgen05 wait", r"tcgen05\.wait", REMOVED),
    ("dealloc", r"tcgen05\.dealloc", REMOVED),
    ("store commit", r"cp\.async\.bulk\.commit_group", REMOVED),
    ("store wait", r"cp\.async\.bulk\.wait_group", {
        **GROUP_WAIT, "for reads only": respelled(r"wait_group$", "wait_group.read"),
    }),
    ("cp.async commit", r"cp\.async\.commit_group", REMOVED),
    ("cp.async wait", r"cp\.async\.wait_group", GROUP_WAIT),
    ("cp.async arrive", r"cp\.async\.mbarrier\.arrive", REMOVED),
    ("atomic", r"(ld|st|atom|red)\.", {"relaxed": RELAXED, **NARROWER}),
]  # fmt: skip


class Mutant(NamedTuple):
    line: Location
    name: str  # Such as "wgmma wait removed", "init of ring.full with a lower count" or "#2 bar.sync removed".
    ptx: str


def mutants_of(ptx, shared_buffers=()):
    sites, mutants = synchronising_sites(ptx, shared_buffers), []

    def add(site, kind, how, replacements):
        name = " ".join(filter(None, (f"#{site.repeat}" * (site.repeat > 1), kind, site.detail, how)))
        mutants.append(Mutant(site.line, name, _replaced(ptx, replacements)))

    for site, following in zip(sites, [*sites[1:], None], strict=False):
        kind, mutations = _kind_of(site)
        for how, mutate in mutations.items():
            replacements = {copy.span: mutate(copy) for copy in site.copies}
            if None not in replacements.values():
                add(site, kind, how, replacements)
        # With one half gone the other is merely misused, which says nothing of what the pair protects.
        if kind == "cluster arrive" and following and _kind_of(following)[0] == "cluster wait":
            add(site, "cluster sync", "removed", {copy.span: "" for copy in site.copies + following.copies})
    return mutants


def _kind_of(site):
    opcode = site.copies[0].opcode
    for kind, pattern, mutations in KINDS:
        if re.match(pattern, opcode):
            return kind, mutations
    raise LookupError(f"`{opcode}` synchronises, but KINDS has no way to mutate it")


def _replaced(ptx, replacements):
    for (start, end), text in sorted(replacements.items(), reverse=True):
        ptx = ptx[:start] + text + ptx[end:]
    return re.sub(r"\.version 8\.[0-5]\b", ".version 8.6", ptx)  # The first with relaxed arrivals and waits.
