"""The mutation test is only as good as its search for instructions, and its judgement of reports."""

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.errors import Location
from tests.mutation.harness import time_limit
from tests.mutation.mutants import mutants_of
from tests.mutation.outcomes import Source, deadlock, race
from tests.support import i32, spec

PTX = """
    .loc 1 10 0
    ld.param.u64 %rd1, [mbarrier_wait_param_0];
    .loc 1 11 5
    // bar.sync 1, 64;
    @!%p1 wgmma.wait_group.sync.aligned 1;
    .loc 1 12 5
    { .reg .b32 t; ld.acquire.gpu.global.b32 t, [%rd1]; }
    .loc 1 13 5
    bar.warp.sync -1;
    bar.warp.sync 15;
    .loc 1 11 5
    wgmma.wait_group.sync.aligned 0;
    .loc 2 13 5
    bar.warp.sync -1;
    .file 1 "kernel.py"
    .file 2 "helper.py"
"""


def test_instructions_are_found_behind_guards_and_in_braces_and_copies_change_together():
    changed = [
        (
            str(m.line),
            m.name,
            [new.strip() for old, new in zip(PTX.split("\n"), m.ptx.split("\n"), strict=True) if old != new],
        )
        for m in mutants_of(PTX)
    ]
    assert changed == [
        ("kernel.py:11", "wgmma wait removed", ["", ""]),
        (
            "kernel.py:11",
            "wgmma wait for one group fewer",
            ["@!%p1 wgmma.wait_group.sync.aligned 2;", "wgmma.wait_group.sync.aligned 1;"],
        ),
        ("kernel.py:12", "atomic relaxed", ["{ .reg .b32 t; ld.relaxed.gpu.global.b32 t, [%rd1]; }"]),
        ("kernel.py:12", "atomic with block scope", ["{ .reg .b32 t; ld.acquire.cta.global.b32 t, [%rd1]; }"]),
        ("kernel.py:13", "warp sync removed", [""]),
        ("kernel.py:13", "#2 warp sync removed", [""]),
        ("helper.py:13", "warp sync removed", [""]),
    ]


@pytest.mark.parametrize("opcode", ["griddepcontrol.wait", "fence.proxy.alias", "membar.gl"])
def test_an_instruction_with_no_mutation_is_not_passed_over(opcode):
    with pytest.raises(LookupError, match=opcode):
        mutants_of(f"{PTX}\n{opcode};")


def test_a_report_fits_only_with_its_kind_and_all_its_lines(tmp_path):
    path, helper = tmp_path / "kernel.py", tmp_path / "helper.py"
    path.write_text("write()\nwait()\nread()\n")
    helper.write_text("store()\n")
    error = mg.RaceError("race in kernel 'f'", Location(str(path), 3), related=[("And:", Location(str(helper), 1))])
    reports = race("store", "read"), race("store", "wait"), race("write", "read"), deadlock("store", "read")
    assert [report.fits(error, Source(path, helper)) for report in reports] == [True, False, False, False]


def test_the_time_limit_ends_an_endless_simulation():
    @mg.kernel(out_shape=spec((), i32), warps=1)
    def endless(step, out):
        out[...] = mg.while_loop(lambda i: i != 1, lambda i: i + step[...], 0)

    assert mg.simulate(endless, np.int32(1)).result == 1  # Compiles it, so that the limit falls within the run.
    with pytest.raises(TimeoutError), time_limit(0.5):
        mg.simulate(endless, np.int32(2), checks=False)
