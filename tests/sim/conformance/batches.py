"""Many forms in one kernel. Each thread loads one row of inputs, and stores one row of results."""

import itertools
from dataclasses import dataclass

import numpy as np

from mosaicgpu.sim import run_ptx
from tests.sim.conformance.forms import Form, input_registers, result_registers
from tests.sim.conformance.inputs import count_edges, draw

ENTRY = "conformance"
THREADS = 128
CELL_BYTES = 16  # What each thread has for its atomics, in global and in shared memory.


def module(body, target="sm_90a", version="8.7"):
    registers = " ".join(f".reg .b{bits} %in{bits}_<40>, %out{bits}_<128>;" for bits in (8, 16, 32, 64))
    return f""".version {version}
.target {target}
.address_size 64
.visible .entry {ENTRY}(.param .u64 inputs, .param .u64 results, .param .u64 cells) .reqntid {THREADS} {{
.shared .align 1024 .b8 tiles[16384];
.reg .pred %p, %in1_<8>, %out1_<2>; {registers}
.reg .b32 %t<2>, %thread, %row, %shared, %shared_cell;
.reg .b64 %w<2>, %inputs, %results, %global_cell, %generic_shared_cell;
{body}
}}
"""


def _load(register, bits, place):
    if bits == 1:
        return f"ld.global.b32 %t0, {place}; setp.ne.b32 {register}, %t0, 0;"
    return f"ld.global.b{bits} {register}, {place};"


def _store(register, bits, place):
    if bits == 1:
        return f"selp.b32 %t0, 1, 0, {register}; st.global.b32 {place}, %t0;"
    return f"st.global.b{bits} {place}, {register};"


@dataclass(frozen=True)
class Batch:
    """Forms that take the same inputs. In memory, every register has eight bytes to itself."""

    name: str
    forms: tuple[Form, ...]

    @property
    def widths(self):
        return [bits for form in self.forms for bits in form.results]

    def count_rows(self, *, recorded):
        """The record covers the edges and the first random rows. A run beside a card goes on from there."""
        first = self.forms[0]
        return -(-(count_edges(first.inputs) + first.random_rows[not recorded]) // THREADS) * THREADS

    def inputs(self, *, recorded):
        """[row, register], as uint64."""
        return draw(self.forms[0].inputs, self.count_rows(recorded=recorded))

    def ptx(self):
        """Inputs come from memory and each result goes straight back, so ptxas can neither fold nor fuse."""
        inputs = self.forms[0].inputs
        sources = zip(
            itertools.chain(*input_registers(inputs)), (i.bits for i in inputs for _ in range(i.count)), strict=True
        )
        loads = [_load(register, bits, f"[%inputs+{8 * index}]") for index, (register, bits) in enumerate(sources)]
        strides = {"inputs": 8 * len(loads), "results": 8 * len(self.widths)}
        lines = [
            f"mov.u32 %thread, %tid.x; mov.u32 %row, %ctaid.x; mad.lo.u32 %row, %row, {THREADS}, %thread;",
            *(f"ld.param.u64 %{n}, [{n}]; mad.wide.u32 %{n}, %row, {size}, %{n};" for n, size in strides.items()),
            f"ld.param.u64 %global_cell, [cells]; mad.wide.u32 %global_cell, %row, {CELL_BYTES}, %global_cell;",
            f"mov.u32 %shared, tiles; mad.lo.u32 %shared_cell, %thread, {CELL_BYTES}, %shared;",
            "cvt.u64.u32 %w0, %shared_cell; cvta.shared.u64 %generic_shared_cell, %w0;",
            *loads,
            self.forms[0].setup,
        ]
        offsets = itertools.count(step=8)
        for form in self.forms:
            lines.append(f"{form.before} {form.statement} {form.after}")
            for register, bits in zip(result_registers(form.results), form.results, strict=True):
                lines.append(_store(register, bits, f"[%results+{next(offsets)}]"))
        return module("\n".join(lines))

    def by_form(self, results):
        """From the kernel's [row, register] to each form's, without the bytes that a narrow store left alone."""
        kept = results & np.array([(1 << (32 if bits == 1 else bits)) - 1 for bits in self.widths], np.uint64)
        ends = np.cumsum([len(form.results) for form in self.forms])
        return {form.name: part for form, part in zip(self.forms, np.split(kept, ends[:-1], axis=1), strict=True)}

    def simulate(self, inputs, *, checks=True):
        rows = len(inputs)
        results, cells = np.zeros((rows, len(self.widths)), np.uint64), np.zeros((rows, CELL_BYTES), np.uint8)
        run_ptx(self.ptx(), grid=rows // THREADS, block=THREADS, args=[inputs, results, cells], checks=checks)
        return self.by_form(results)
