"""`mma.sync`: a matrix product in the registers of one warp."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.dot_products import ACCUMULATOR_DTYPES, OPERAND_BITS, PARTNERS, multiply_add, operand_values
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import ALL_LANES, WARP_SIZE, Array
from mosaicgpu.sim.machine import Warp

_SHAPES = {"m8n8k16": (8, 16), **{f"m16n8k{k}": (16, k) for k in (4, 8, 16, 32)}}  # M and K. N is always 8.
_BITS_ALONG_K = 128  # What one register of each of four adjacent lanes holds.


def _operand(warp: Warp, slots: Sequence[int], rows: int, ptx_type: str) -> Array:
    """A register holds a word of row `lane / 4`. Further registers go down by 8 rows first, and then along K."""
    words = np.array([warp.registers[slot] for slot in slots]).reshape(-1, rows, 4)
    return operand_values(words.transpose(1, 0, 2).reshape(rows, -1), ptx_type)


@decodes("mma.sync")
def _multiply(d: Decoder) -> Run:
    for required in ("aligned", "row", "col"):
        d.choice(required)
    if ".row.col" not in d.statement.opcode:
        raise Fault(f"unknown form {d.statement.opcode}: A must be .row and B .col")
    shape, d_type, a_type = d.choice(*_SHAPES), d.choice(*ACCUMULATOR_DTYPES), d.choice(*PARTNERS)
    b_type, (m, k) = d.choice(*PARTNERS[a_type][1]), _SHAPES[shape]
    d.choice(d_type)  # C has the type of D.
    steps = k * OPERAND_BITS[a_type] // _BITS_ALONG_K
    if d_type not in PARTNERS[a_type][0] or steps not in (1, 2) or (m == 8 and d_type != "s32"):
        raise Fault(f"there is no mma of shape {shape} from {a_type} into {d_type}")
    saturates, dtype = d_type == "s32" and d.flag("satfinite"), ACCUMULATOR_DTYPES[d_type]
    # A lane holds two adjacent columns of each row: in one register if they are f16, and otherwise in two.
    words, word_type = (1, "b32") if d_type == "f16" else (2, d_type)
    targets, a, b, c = d.operands(4)
    results = [d.destination(name, word_type) for name in d.vector(targets, m // 8 * words)]
    a_slots = [d.source(name, "b32") for name in d.vector(a, m // 8 * steps)]
    b_slots = [d.source(name, "b32") for name in d.vector(b, steps)]
    c_slots = [d.source(name, word_type) for name in d.vector(c, len(results))]
    d.converge()

    def run(warp: Warp) -> None:
        if warp.active != ALL_LANES:
            raise Fault(f"mma needs all {WARP_SIZE} lanes of the warp, and some have exited")
        addend = np.array([warp.registers[slot] for slot in c_slots]).reshape(-1, words, WARP_SIZE)
        matrix = multiply_add(
            _operand(warp, a_slots, m, a_type),
            _operand(warp, b_slots, 8, b_type),
            addend.transpose(0, 2, 1).reshape(m, -1).view(dtype),
            saturates=saturates,
        )
        fragments = matrix.view(np.uint32).reshape(-1, WARP_SIZE, words).transpose(0, 2, 1)
        for slot, value in zip(results, np.ascontiguousarray(fragments).reshape(-1, WARP_SIZE), strict=True):
            warp.registers[slot] = value

    return run
