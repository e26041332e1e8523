"""What a report says of each line agrees with the PTX, and with the simulator's counters."""

import functools
import linecache
import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu import kernels
from mosaicgpu.dialect import ir
from mosaicgpu.language.tracing import emit
from mosaicgpu.lowering.context import RULES
from tests.support import bf16, compiled, f16, f32, fetch, i32, send, spec
from tests.tools.evidence import differences, extra_passes

pytestmark = pytest.mark.usefixtures("no_ptxas")
EXAMPLES = Path(__file__).parents[2] / "examples"
WGMMA, ROWS = mg.Layout.wgmma(), mg.Layout.strided((64, 32), vector=4)


def checked(body, out_shape, *arguments, **options):
    kernel = compiled(body, out_shape, *arguments, **options)
    report = mg.report(kernel)
    assert differences(kernel, report) == ({}, {})
    return report


def mark(place):
    """The comment that ends a line."""
    return linecache.getline(place.file, place.line).partition("  # ")[2].strip()


def marked(report, *kinds):
    return [(mark(note), note) for note in report.notes if note.kind in kinds and mark(note)]


def test_widths_and_instructions_of_accesses():
    def body(x, ids, out, counts):
        tile, raw = mg.smem(mg.Buffer.swizzled((64, 64), f16)), mg.smem(mg.Buffer((64, 64), f16))
        mg.cp_async.load(x, raw, layout=mg.Layout.strided((64, 64), vector=8))  # copy
        mg.cp_async.wait(0)
        v = raw.load(WGMMA)  # matrices
        tile.T[...] = v  # transposed
        rows = ids[...]  # indices
        out.atomic_add(tile.load(mg.Layout.strided((64, 64), vector=4)))  # sums
        old = counts.at[rows].atomic_max(rows.astype(jnp.int8))  # swaps
        out.store(v, mask=mg.iota((64, 64), 1) < old.sum())  # masked

    report = checked(body, (spec((64, 64), f16), spec((128,), jnp.int8)), spec((64, 64), f16), spec((128,), i32))
    found = marked(report, "load", "store", "atomic", "cp.async")
    # 4,096 elements of 2 bytes make 64 bytes for each of 128 threads.
    assert [(name, *each[:3]) for name, note in found for each in note.instructions] == [
        ("copy", "cp.async", 4, 16),
        ("matrices", "ldmatrix.x4", 4, 16),
        ("transposed", "stmatrix.x4.trans", 4, 16),
        ("indices", "ld.global", 1, 4),
        ("sums", "ld.shared", 8, 8),
        ("sums", "red.relaxed.gpu.global.add.noftz.v2.f16x2", 8, 8),
        ("swaps", "atom.relaxed.gpu.global.cas.b32", 1, 4),
        ("masked", "st.global", 16, 4),
        ("masked", "st.global", 32, 2),
    ]
    assert "compare-and-swap loop" in str(report)


def test_conflicts_and_sectors_are_those_that_the_simulator_counts():
    @mg.kernel(out_shape=spec((64, 32)))
    def banks(x, out):
        v = x.load(ROWS)
        plain = mg.smem(mg.Buffer((64, 32), f32))
        padded, swizzled = mg.smem(mg.Buffer((64, 36), f32)).at[:, :32], mg.smem(mg.Buffer.swizzled((64, 32), f32))
        plain[...], padded[...], swizzled[...] = v, v, v
        columns = mg.Layout.blocked((1, 1), (32, 1), (2, 2))
        total = plain.load(columns)
        total += padded.load(columns)
        total += swizzled.load(columns)
        total += plain.load(WGMMA).to_layout(columns)
        plain.atomic_add(total)
        out[...] = total + total[::-1].to_layout(columns)

    x = np.ones((64, 32), np.float32)
    report, counters = mg.report(mg.compile(banks, x)[0]), mg.simulate(banks, x, checks=False).counters
    conflicts = {entry.line: entry.bank_conflicts for entry in counters if entry.bank_conflicts}
    assert +extra_passes(report, warps=4) == conflicts
    assert len(conflicts) >= 5
    ranking = str(report).partition("What costs most\n")[2].splitlines()
    assert f":{max(conflicts, key=conflicts.get)} " in ranking[0] and "32-way bank conflict" in ranking[0]
    loaded, stored = (entry for entry in counters if entry.global_requests)
    assert loaded.sectors == loaded.least_sectors and "load `x` f32[64,32]\n" in str(report)
    touched, least = (sectors // stored.global_requests for sectors in (stored.sectors, stored.least_sectors))
    assert f"store `out` f32[64,32]: uncoalesced: {touched} sectors for {least}" in str(report)


def test_layouts_that_leave_most_threads_holding_copies():
    def body(odd, x, bias, ids, square, out):
        mg.device_assert(odd[...] > 0, "")  # odd
        v = x.load(mg.Layout.strided((16, 40), vector=8))  # runs
        out[:16, :40] = v  # stored
        out[0, :8] = x.at[0, :8].load(mg.Layout.strided((8,), vector=8))  # few
        columns = bias.load(mg.Layout.wgmma_columns())  # broadcast
        rows = ids.load(mg.Layout.wgmma_columns())  # indices
        out[...] = square.at[:, rows].load(WGMMA).astype(f32) + 2 * columns
        out[...] = mg.mma(square, square)  # operands

    arguments = spec((1001,)), spec((16, 40)), spec((64,)), spec((64,), i32), spec((64, 64), f16)
    report = mg.report(compiled(body, spec((64, 64)), *arguments))
    flags = [(name, flag) for name, note in marked(report, "load", "store") for flag in note.flags]
    assert [(name, flag.label) for name, flag in flags if "distinct" in flag.label] == [
        ("odd", "only 1 of 128 threads holds distinct elements"),
        ("runs", "only 16 of 128 threads hold distinct elements"),
        ("stored", "only 16 of 128 threads hold distinct elements"),
    ]
    assert "!! load `x` f32[16,40]" in str(report) and "Each thread holds 1,001." in str(report)


def test_an_access_that_only_its_start_keeps_narrow_says_so():
    def body(start, x, out):
        i = start[...]
        out[0] = x[mg.ds(i, 1024)]  # unknown
        out[1] = x[mg.ds(2 * i, 1024)]  # even
        out[2] = x[mg.ds(mg.multiple_of(i, 4), 1024)]  # asserted
        out[3] = x.at[mg.ds(i, 1024)].load(mg.Layout.strided((1024,)))  # narrow anyway

    report = mg.report(compiled(body, spec((4, 1024)), spec((), i32), spec((4096,))))
    remarks = {name: remark for name, note in marked(report, "load", "store") for remark in note.remarks}
    assert list(remarks) == ["unknown", "even"]
    assert "multiple of 4 B. Aligned, it would move 16 B" in remarks["unknown"] and "of 8 B" in remarks["even"]


def test_each_conversion_has_its_way():
    def body(x, out, counter):
        w = x.load(ROWS)
        w += w.sum(axis=1, keepdims=True)  # shuffle
        w += w.max(axis=0)  # shared
        w += mg.concatenate([w[1:], w[:1]], 0).to_layout(ROWS)  # shared
        w = mg.associative_scan(lambda a, b: a + b, w, axis=1)  # shuffle
        w += counter.atomic_add(mg.zeros((32,), layout=ROWS.reduce(0)))  # shared
        out[...] = w.to_layout(WGMMA)  # shared

    def in_registers(x, out):
        v = x.load(mg.Layout.blocked((1, 2), (32, 1), (1, 1)))
        twisted = mg.Layout(registers=[(0, 1)], lanes=[(1, 1), (2, 0), (4, 0), (8, 0), (16, 0)], warps=[])
        out[...] = v.to_layout(twisted, at_most="registers")

    report = checked(body, (spec((64, 32)), spec((32,))), spec((64, 32)))
    found = marked(report, "conversion")
    assert {(name, note.way) for name, note in found if note.way != "registers"} == {("shuffle",) * 2, ("shared",) * 2}
    assert len({note.line for _, note in found}) == 6
    (note,) = (n for n in checked(in_registers, spec((32, 2)), spec((32, 2)), warps=1).notes if n.kind == "conversion")
    assert (note.way, [each[:2] for each in note.instructions]) == ("registers", [("selp", 2)])


def test_inserted_barriers_name_the_other_line_of_their_hazard():
    def body(x, out):
        tile = mg.smem(mg.Buffer((64, 64), f32))
        fetch(x, tile)

        @mg.loop(3)
        def _(i):
            v = tile.T[...]  # read
            tile[...] = v  # write

        send(tile, out)
        mg.sync_threads()  # own
        mg.inline_ptx("fence.acq_rel.gpu; mov.b32 $0, $1;", i32, mg.block_index(0), pure=False)  # inline

    report = checked(body, spec((64, 64)), spec((64, 64)))
    found = [(name, n.inserted, [mark(cause) for cause in n.causes]) for name, n in marked(report, "barrier", "fence")]
    assert found == [("read", True, ["write"]), ("write", True, ["read"]), ("own", False, []), ("inline", False, [])]
    in_helper = [note for note in report.notes if note.file.endswith("support.py") and note.inserted]
    assert [(note.kind, mark(note.causes[-1])) for note in in_helper] == [("fence", "write"), ("barrier", "write")]
    assert "Box 64 x 64, 16,384 B" in str(report) and "(3 trips)" in str(report)


def test_a_barrier_inside_an_op_that_the_report_does_not_know_has_its_name(monkeypatch):
    monkeypatch.setattr(ir, "OP_KINDS", {})
    new = ir.define("mg.new")(lambda scope: None)
    monkeypatch.setitem(RULES, new, lambda context, op: context.sync())

    def body(out):
        mg.Barrier().arrive()
        mg.loop(3)(lambda i: (emit(new), None)[1])

    found = [(note.subject, note.trips) for note in checked(body, spec(())).notes if note.kind == "barrier"]
    assert found == [("as the block starts or ends", ()), ("inside mg.new", (3,))]


def test_without_automatic_barriers_only_scratch_is_guarded():
    def body(x, out):
        tile = mg.smem(mg.Buffer((64, 32), f32))
        tile[...] = x[...]
        v = tile.load(WGMMA).to_layout(ROWS)  # first
        out[...] = v.to_layout(WGMMA)  # second

    ((name, note),) = marked(checked(body, spec((64, 32)), spec((64, 32)), auto_barriers=False), "barrier")
    assert (name, note.inserted, list(map(mark, note.causes))) == ("second", True, ["first"])


def test_the_groups_of_a_split_role_share_notes_and_their_meeting_is_inserted():
    def body(a, b, out):
        left, right = (mg.smem(mg.Buffer.swizzled(ref.shape, bf16)) for ref in (a, b))

        @mg.role(warps=4, groups=2)
        def multiply():
            left[...], right[...] = a[...], b[...]
            acc = mg.wgmma.Accumulator((128, 16))
            mg.wgmma.mma(acc, left, right)  # product
            mg.wgmma.wait(0)
            out[...] = acc.read()  # result

        mg.specialize(multiply)

    report = checked(body, spec((128, 16)), spec((128, 16), bf16), spec((16, 16), bf16), warps=8)
    ((_, stored),) = marked(report, "store")
    assert stored.roles == ("multiply[0]", "multiply[1]")
    assert {(name, note.inserted) for name, note in marked(report, "barrier")} == {("product", True)}
    assert "where the groups of `multiply` meet" in str(report)


def example(name, function):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[function]


@pytest.mark.parametrize(
    ("function", "shapes", "arch"),
    [
        (lambda *x: example("attention", "attention")(*x), [(1, 256, 1, 64)] * 3, "sm_90a"),
        (lambda *x: example("folded_scores", "scores")(*x), [(64, 512)] * 2, "sm_100a"),
        (functools.partial(kernels.matmul, arch="sm_100a"), [(512, 64), (64, 256)], "sm_100a"),
    ],
    ids=["attention", "folded scores", "matmul"],
)
def test_whole_kernels_agree_with_their_ptx(function, shapes, arch):
    (kernel,) = mg.compile(function, *(spec(shape, bf16) for shape in shapes), arch=arch)
    report = mg.report(kernel)
    assert differences(kernel, report) == ({}, {})
    assert {"tma", "store", "barrier", "fence"} <= {note.kind for note in report.notes}
