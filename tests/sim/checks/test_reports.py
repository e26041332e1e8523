"""What a report says, in the author's terms."""

import numpy as np
import pytest

from mosaicgpu import RaceError
from mosaicgpu.sim import run_ptx
from tests.sim.checks.twins import MAX_REPORT_LINES, PROLOGUE, SEEDS, SYNC, at, launch, when
from tests.sim.kernels import FINISH_STORES, TILE, kernel

ROLES = [{"name": "load", "first_warp": 0, "warps": 1}, {"name": "compute", "first_warp": 1, "warps": 1}]


def tile(stages=1, **elements):
    size = 1024 * stages
    table = {"shape": [8, 64], "bits": 16, **elements}
    return [{"name": "tile", "offset": 1024, "size": size, "stride": 1024, "stages": stages, "elements": table}]


def clash_at(offset):
    store, load = f"st.shared.b16 [%smem+{1024 + offset}], 1;", f"ld.shared.b16 %rs1, [%smem+{1024 + offset}];"
    return at(1, f"@%p0 {store}") + at(2, f"setp.eq.u32 %p1, %t, 37; @%p1 {load}")


def report_of(body, **options):
    with pytest.raises(RaceError) as caught:
        launch(body, **options)
    return caught.value


@pytest.mark.parametrize("seed", SEEDS)
def test_a_report_has_all_its_parts(seed, tmp_path):
    source = tmp_path / "kernel.py"
    source.write_text("tile[2, 5] = 1\nx = tile[2, 5]\n")
    args = [np.zeros(32, np.int32)]
    ptx = kernel(PROLOGUE + when("%block2", clash_at(2 * 128 + 5 * 2)), args).replace("kernel.py", str(source))
    symbols = {"kernel": "gemm", "roles": ROLES, "shared": tile()}
    with pytest.raises(RaceError) as caught:
        run_ptx(ptx, grid=3, block=64, shared_bytes=2048, args=args, symbols=symbols, seed=seed)
    report = str(caught.value)
    assert report.startswith("race in kernel 'gemm'")
    assert "element [2, 5] of shared buffer 'tile'" in report
    assert f"store, by block 2, role 'load' (warp 0, lane 0):\n  at {source}:1\n    tile[2, 5] = 1\n" in report
    assert f"load, by block 2, role 'compute' (warp 1, lane 5):\n  at {source}:2\n    x = tile[2, 5]\n" in report
    assert report.splitlines()[-1].startswith("Fix: arrive on a barrier")
    assert len(report.splitlines()) <= MAX_REPORT_LINES


@pytest.mark.parametrize(
    ("shared", "offset", "place"),
    [
        (tile(stages=3), 2048 + 128, "element [1, 0] of shared buffer 'tile' (stage 2)"),
        # In row 3, chunk 1 of 16 bytes holds the logical chunk 1 ^ 3.
        (tile(swizzle=128), 3 * 128 + 16 + 2, "element [3, 17] of shared buffer 'tile'"),
        (tile(swizzle=128, swizzle_unit=32), 5 * 128 + 64 + 2, "element [5, 49] of shared buffer 'tile'"),
        (tile(digits=[[[8, 2]], [[64, 16]]]), 5 * 16 + 3 * 2, "element [3, 5] of shared buffer 'tile'"),
        ([{"name": "tile", "offset": 1024, "size": 64}], 6, "byte 6 of shared buffer 'tile'"),
        ([], 6, "byte 1030 of shared memory"),
    ],
    ids=["staged", "swizzled", "wide units", "column-major", "no shape", "no name"],
)
def test_the_logical_element_of_shared_memory(shared, offset, place):
    assert place in report_of(clash_at(offset), block=64, symbols={"shared": shared}).message


def test_the_element_of_an_argument_and_the_blocks_of_a_grid():
    body = "mov.u32 %r2, %ctaid.y;" + at(1, "st.global.b32 [%arg0+148], %r2;")
    options = {"arguments": lambda: [np.zeros((4, 16), np.int32)], "symbols": {"params": ["out"]}}
    report = str(report_of(body, grid=(1, 2), block=1, **options))
    assert "element [2, 5] of argument 'out'" in report
    assert "block (0, 0" in report
    assert "block (0, 1" in report


def test_ptx_without_source_lines_is_quoted():
    args = [np.zeros(32, np.int32)]
    ptx = kernel("st.global.b32 [%arg0], %b;\nld.global.b32 %r2, [%arg0+4];\nst.global.b32 [%arg0+4], 1;", args)
    line = 1 + ptx.splitlines().index("st.global.b32 [%arg0], %b;")
    with pytest.raises(RaceError, match=rf"PTX line {line}: st.global.b32 \[%arg0\], %b"):
        run_ptx(ptx, grid=2, block=1, args=args)


STORE = f"@%p0 cp.async.bulk.global.shared::cta.bulk_group [%arg0], [{TILE}], 128;"
FILL = "st.shared.b32 [%own], 1;"


@pytest.mark.parametrize(
    ("body", "options", "advice"),
    [
        (FILL + "ld.shared.b32 %r2, [%smem+1024];", {}, "bar.warp.sync"),
        (clash_at(0), {"block": 64}, "(bar.sync)"),
        ("st.global.b32 [%arg0], %b;", {"grid": 2}, "give each block its own elements"),
        ("red.relaxed.cta.global.add.u32 [%arg0], 1;", {"grid": 2}, "widen the scope"),
        (FILL + SYNC + STORE + FINISH_STORES, {}, "fence.proxy.async"),
        ("cp.async.ca.shared.global [%own], [%word], 4;" + FILL, {}, "cp.async.wait_group"),
    ],
    ids=["lanes", "warps", "blocks", "scope", "proxy", "in flight"],
)
def test_the_fix_fits_the_fault(body, options, advice):
    assert advice in report_of(body, **options).hint
