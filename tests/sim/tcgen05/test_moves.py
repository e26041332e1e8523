"""What loads, stores and copies move, and where allocations lie."""

import numpy as np
import pytest

from mosaicgpu.sim import TensorMap
from tests.sim.kernels import CLUSTER_SYNC, FINISH_STORES, TILE, per_thread, run, wait
from tests.sim.tcgen05.fragments import (
    DONE,
    WAIT_LD,
    WAIT_ST,
    alloc,
    begin,
    commit,
    cp,
    dealloc,
    end,
    finish,
    ld,
    registers,
    st,
    tensor_copy,
)
from tests.sim.tcgen05.images import Tiles, after, packed, random_cells

POISON = 0xFFF7FFF7
SPLIT = 10

# A shape's repeats for four registers, the digits of its lanes and columns, and their order in [thread, register].
SHAPES = {
    "32x32b": (4, (32, 4), (0, 1)),
    "16x64b": (4, (2, 8, 4, 2), (1, 3, 0, 2)),
    "16x128b": (2, (2, 8, 2, 4), (1, 3, 2, 0)),
    "16x256b": (1, (2, 8, 4, 2), (1, 2, 0, 3)),
    "16x32bx2": (4, (16, 2, 4), (1, 0, 2)),
}


def cells_of(shape, lane, halves):
    """The flat index of each cell, as [warp, thread, register, half]."""
    _, digits, order = SHAPES[shape]
    height = int(shape[:2])
    columns = 3 + np.arange(128 // height * halves)
    if shape == "16x32bx2":
        columns = 3 + (np.array([[0], [SPLIT]]) + np.arange(4 * halves)).ravel()
    tile = np.arange(128 * 32).reshape(4, 32, 32)[:, lane : lane + height, columns]
    return tile.reshape(4, *digits, halves).transpose(0, *np.add(order, 1), -1).reshape(4, 32, 4, halves)


@pytest.mark.parametrize("halves", [1, 2], ids=["whole", "packed"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_register_meets_its_cell(shape, halves):
    """A load, then a store of other values to the same place."""
    lane, cells = 0 if shape == "32x32b" else 16, random_cells()
    values = np.random.default_rng(2).integers(0, 1 << 32, (4, 32, 4), np.uint32)
    form, place = f"sync.aligned.{shape}.x{SHAPES[shape][0]}", f"[%mine+{lane << 16 | 3}]"
    place += f", {SPLIT}" * (shape == "16x32bx2")
    body = f"""mad.wide.u32 %rd2, %t, 16, %arg2; ld.global.v4.b32 {{%r4, %r5, %r6, %r7}}, [%rd2];
        tcgen05.ld.{form}{".pack::16b" * (halves - 1)}.b32 {registers(4)}, {place}; {WAIT_LD}
        tcgen05.st.{form}{".unpack::16b" * (halves - 1)}.b32 {place}, {{%r4, %r5, %r6, %r7}}; {WAIT_ST}
        st.global.v4.b32 [%rd2], {registers(4)};"""
    loaded, index, expected = values.copy(), cells_of(shape, lane, halves), cells.flatten()
    result = after(body, cells, None, loaded)
    part = np.uint32 if halves == 1 else np.uint16
    np.testing.assert_array_equal(loaded.view(part).reshape(index.shape), expected[index].astype(part))
    expected[index] = values.view(part).reshape(index.shape) | np.uint32((halves - 1) * 0xFFF70000)
    np.testing.assert_array_equal(result.ravel(), expected)


QUARTERS_OF_COPY = {
    "128x256b": [0, 1, 2, 3],
    "128x128b": [0, 1, 2, 3],
    "64x128b.warpx2::02_13": [0, 1, 0, 1],
    "64x128b.warpx2::01_23": [0, 0, 1, 1],
    "32x128b.warpx4": [0, 0, 0, 0],
}


def random_bytes(*shape, limit=256):
    return np.random.default_rng(3).integers(0, limit, shape, np.uint8)


@pytest.mark.parametrize(("blocks", "code"), [(1, 0), (2, 2), (1, 6)])
@pytest.mark.parametrize("shape", QUARTERS_OF_COPY)
def test_a_copy_spreads_rows_over_quarters(shape, blocks, code):
    rows, bits = map(int, shape.partition("b")[0].split("x"))
    source, tiles, cells = random_bytes(blocks, rows, bits // 8), Tiles(blocks), random_cells(blocks)
    body = cp(8, tiles.add(source, code)[0], shape, blocks) + finish(blocks=blocks)
    result = after(body, cells, tiles.image)
    quarters = source.view(np.uint32).reshape(blocks, -1, 32, bits // 32)[:, QUARTERS_OF_COPY[shape]]
    cells[:, :, 8 : 8 + bits // 32] = quarters.reshape(blocks, 128, -1)
    np.testing.assert_array_equal(result, cells)


def test_a_copy_of_four_rows_gives_one_to_each_quarter():
    source, tiles, cells = random_bytes(1, 8, 32), Tiles(), random_cells()
    result = after(cp(5 << 16, tiles.add(source)[0], "4x256b") + finish(), cells, tiles.image)
    cells[:, 5::32, :8] = source[:, :4].view(np.uint32)
    np.testing.assert_array_equal(result, cells)


@pytest.mark.parametrize(("form", "bits", "shift"), [("b4x16_p64", 4, 2), ("b6x16_p32", 6, 0)])
def test_a_copy_widens_narrow_elements(form, bits, shift):
    codes, tiles = random_bytes(1, 128, 32, limit=1 << bits), Tiles()
    body = cp(0, tiles.add(packed(codes, bits, padded=True))[0], f"128x256b.b8x16.{form}") + finish()
    np.testing.assert_array_equal(after(body, random_cells(), tiles.image)[:, :, :8], (codes << shift).view(np.uint32))


def seen(body, blocks=1, columns=32, **options):
    """Each thread's %acc0."""
    text = f"{begin(columns, blocks)} {body} mov.b32 %r0, %acc0; {end(columns, blocks)}"
    return per_thread(text, grid=blocks, cluster=blocks, target="sm_100a", **options).view(np.uint32)


def test_the_base_varies_with_the_seed_and_is_the_same_in_a_pair():
    bases = [seen("mov.b32 %acc0, %tmem;", 2, 64, seed=seed) for seed in range(8)]
    assert all((base == base[0, 0]).all() and base[0, 0] in range(0, 512, 64) for base in bases)
    assert len({base[0, 0] for base in bases}) > 2


def test_allocations_do_not_overlap_and_wait_for_room():
    body = f"""setp.lt.u32 %p1, %t, 32; @%p1 {alloc(256)} @%p1 {alloc(256, place="%smem+4")} bar.sync 0;
        ld.shared.v2.b32 {{%r1, %r2}}, [%smem]; @%p1 {dealloc(256, address="%r1")}
        @!%p1 {alloc(256, place="%smem+8")} bar.sync 0; ld.shared.b32 %r3, [%smem+8];
        @%p1 {dealloc(256, address="%r2")} @%p1 {dealloc(256, address="%r3")} add.s32 %r0, %r2, %r3;"""
    for seed in range(4):
        assert (per_thread(body, block=64, target="sm_100a", seed=seed) == 256).all()


@pytest.mark.parametrize(
    "early", ["", "mov.b32 %acc0, 1;" + st(), cp(0, Tiles().add(np.zeros((1, 8, 32), np.uint8))[0]) + commit()]
)
def test_with_no_checks_cells_hold_poison_until_their_writer_is_waited_for(early):
    fill = f"mad.lo.u32 %r2, %t, 16, %smem; st.shared.v4.b32 [%r2+1024], {{1, 1, 1, 1}}; {early}"
    late = f"{WAIT_ST} {wait(DONE) * ('commit' in early)} {ld()}"
    assert seen(fill + ld(), checks=False, shared_bytes=8192)[0] == POISON
    assert seen(fill + late, checks=False, shared_bytes=8192)[0] == (1 if early else POISON)


@pytest.mark.parametrize("multicasts", [False, True])
def test_copies_of_a_pair_report_to_its_even_block(multicasts):
    """Four blocks get a row each, or else blocks 0 and 1 each send one to themselves and to the next pair."""
    rows, out = np.arange(128, dtype=np.int32).reshape(4, 32), np.zeros((4, 32), np.int32)
    copy = tensor_copy(2, rank=2)
    operands = f"[{TILE}], [%arg0, {{0, %b}}], [%r2]"
    issue = f"{copy} {operands};"
    if multicasts:
        issue = f"""setp.lt.u32 %p2, %b, 2; mov.b16 %rs1, 5; shl.b16 %rs1, %rs1, %b;
            @%p2 {copy}.multicast::cluster {operands}, %rs1;"""
    body = f"""mbarrier.init.shared.b64 [%smem], 1; {CLUSTER_SYNC} and.b32 %r2, %smem, 0xFEFFFFFF; {issue}
        setp.ne.u32 %p1, %r2, %smem; @%p1 bra ODD; mbarrier.arrive.expect_tx.shared.b64 _, [%smem], 256; {wait()}
        ODD: {CLUSTER_SYNC} mad.wide.u32 %rd1, %b, 128, %arg1;
        cp.async.bulk.global.shared::cta.bulk_group [%rd1], [{TILE}], 128; {FINISH_STORES}"""
    for seed in range(3):
        run(body, TensorMap(rows, (1, 32)), out, grid=4, cluster=4, block=1, target="sm_100a", seed=seed)
        np.testing.assert_array_equal(out, rows[[0, 1, 0, 1]] if multicasts else rows)


def test_loads_and_stores_are_counted():
    body = f"{begin()} .loc 1 7 0\n{st(0, 16)} {WAIT_ST} {ld(0, 8)} {WAIT_LD}\n.loc 1 8 0\n{end()}"
    counters = run(body, block=128, target="sm_100a")
    assert [(c.line, c.tensor_requests, c.tensor_bytes) for c in counters if c.file] == [(7, 8, 128 * 24 * 4)]
    assert str(counters).splitlines()[0].endswith("tensor requests  tensor bytes")
    assert str(counters).split()[-2:] == ["8", "12288"]
