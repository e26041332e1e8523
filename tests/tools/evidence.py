"""Holds a report to the PTX as the simulator parses it, and to what the simulator counts."""

import re
from collections import Counter

from mosaicgpu.sim.text.parser import parse

# How a report spells an instruction, by the parts of its opcode that it keeps.
SPELLINGS = [
    r"((?:atom|red|ld|st)\.(?:relaxed|acquire|release|acq_rel)\..*)",
    r"(ld|st)(\.global|\.shared::cluster|\.shared)\..*",
    r"(ldmatrix|stmatrix)\..*(\.x\d(?:\.trans)?)\..*",
    r"(cp\.async)\.c[ag]\..*",
    r"(cp(?:\.reduce)?\.async\.bulk(?:\.prefetch)?(?:\.tensor)?)(?:\.\dd)?\.(?:shared|global|L2).*",
    r"(shfl\.sync\.\w+)\.b32",
    r"((?:bar\.|barrier\.|fence\.|tcgen05\.(?:ld\.|st\.|fence)).*)",
]


def moved_bytes(statement):
    opcode = statement.opcode
    if re.match(r"cp\.async\.c[ag]\.", opcode):
        return int(statement.operands[2])
    if found := re.match(r"(?:ld|st)matrix.*\.x(\d)", opcode):
        return 4 * int(found[1])
    if found := re.fullmatch(r"(?:ld|st|atom|red)\..*?(?:\.v(\d))?\.(?:bf|[bfsu])(\d+)(?:x(2))?", opcode):
        return int(found[1] or 1) * int(found[2]) // 8 * int(found[3] or 1)
    return None


def in_ptx(kernel):
    found = Counter()
    for statement in parse(kernel.ptx).statements:
        spelled = next(filter(None, (re.fullmatch(pattern, statement.opcode) for pattern in SPELLINGS)), None)
        if spelled and (place := statement.origin.location):
            found[place.file, place.line, "".join(spelled.groups()), moved_bytes(statement)] += 1
    return found


def in_report(report):
    """LLVM folds and drops selects, so they are left out."""
    found = Counter()
    for note in report.notes:
        for each in note.instructions:
            if each.opcode != "selp":
                found[note.file, note.line, each.opcode, each.vector_bytes] += each.repeats * (len(note.roles) or 1)
    return found


def differences(kernel, report):
    """What only the report has, and what only the PTX has, beyond each kernel's shuffle of its warp index and any
    load and shuffle of tensor memory's address."""
    said, there = in_report(report), in_ptx(kernel)
    first = next(s.origin.location for s in parse(kernel.ptx).statements if s.origin.location)
    set_up = [(first.file, first.line, *each) for each in (("shfl.sync.idx", None), ("ld.shared", 4))]
    return dict(said - there), {key: count for key, count in (there - said).items() if key not in set_up}


def extra_passes(report, warps):
    """By line, if every warp runs every instruction once. A request takes a pass for each 4 bytes of a thread's."""
    found = Counter()
    for note in report.notes:
        for each in note.instructions:
            if each.bank_ways:
                found[note.line] += warps * each.repeats * max(each.vector_bytes // 4, 1) * (each.bank_ways - 1)
    return found
