"""Tensor maps that a kernel builds or edits itself. %arg0 is the tensor, and %arg1 the buffer that holds the map."""

import numpy as np
import pytest

from mosaicgpu.errors import SimulationError
from mosaicgpu.sim import TensorMap
from tests.sim.kernels import FINISH_STORES, PROXY_FENCE, TILE, init_barrier, run, wait

DRAFT = "%smem+128"
ZERO = f"{init_barrier()} mad.lo.u32 %r1, %t, 4, %smem; st.shared.b32 [%r1+128], 0; bar.warp.sync -1;"
RELEASE = f"""tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
    [%arg1], [{DRAFT}], 128;"""
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [%arg1], 128;"
PUBLISH = RELEASE + ACQUIRE
LOAD = f"""@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem], 128;
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [{TILE}], [%arg1, {{0, 0}}], [%smem];"""
STORE = f"@%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%arg1, {{0, 0}}], [{TILE}];"
DUMP = f"@%p0 cp.async.bulk.global.shared::cta.bulk_group [%arg2], [{TILE}], 128; {FINISH_STORES}"
READ = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"

# A box of 4 x 8 in the first 3 x 6 of an int32[8, 16]. Lists are innermost first.
FIELDS = {
    "global_address": "%arg0",
    "rank": 1,
    "box_dim": [8, 4],
    "global_dim": [6, 3],
    "global_stride": [64],
    "element_stride": [1, 1],
    "elemtype": 3,
    "interleave_layout": 0,
    "swizzle_mode": 0,
    "fill_mode": 0,
}


def replace(space="shared::cta", place=DRAFT, **fields):
    lines = []
    for field, value in fields.items():
        kind = "b64" if field in ("global_address", "global_stride") else "b32"
        for operands in [f"{i}, {item}" for i, item in enumerate(value)] if isinstance(value, list) else [value]:
            lines.append(f"@%p0 tensormap.replace.tile.{field}.{space}.b1024.{kind} [{place}], {operands};")
    return "\n".join(lines)


def build(**changes):
    return ZERO + replace(**{**FIELDS, **changes})


def tensor():
    return np.arange(-60, 68, dtype=np.int32).reshape(8, 16)


def launch(body, array, *more, **options):
    out = np.zeros((4, 8), array.dtype)
    run(body, array, np.zeros(256, np.uint8), out, *more, **options)
    return out


def test_a_map_built_from_zeros_loads_and_clips():
    out = launch(build() + PUBLISH + LOAD + wait() + DUMP, tensor())
    np.testing.assert_array_equal(out, np.pad(tensor()[:3, :6], [(0, 1), (0, 2)]))


def test_swizzle_atomicity():
    fields = {"box_dim": [32, 1], "global_dim": [32, 1], "swizzle_mode": 3, "swizzle_atomicity": 1}
    body = (build(**fields) + PUBLISH + LOAD + wait() + DUMP).replace(TILE, "%smem+1152")
    out = launch(body, tensor(), target="sm_100a")  # In the second line, adjacent units of 32 bytes swap.
    np.testing.assert_array_equal(out, tensor().reshape(-1, 8)[[1, 0, 3, 2]])
    with pytest.raises(SimulationError, match="needs sm_100"):
        launch(body, tensor())


def test_swizzle_and_fill_mode():
    body = build(elemtype=7, fill_mode=1, swizzle_mode=1) + PUBLISH + LOAD + wait() + DUMP
    array = tensor().astype(np.float32)
    out = launch(body.replace(TILE, "%smem+1152"), array)  # In an odd line, a swizzle of 32 swaps adjacent chunks.
    expected = np.pad(array[:3, :6], [(0, 1), (0, 2)], constant_values=np.nan)
    np.testing.assert_array_equal(out, np.roll(expected, 4, axis=1))


@pytest.mark.parametrize(("elemtype", "dtype"), [(2, np.uint32), (3, np.int32)])
def test_the_element_type_decides_a_reduction(elemtype, dtype):
    array, expected = tensor(), tensor().view(dtype)
    expected[:3, :8] = np.maximum(expected[:3, :8], 5)  # The edge at 6 cuts a 16-byte chunk.
    body = f"""{build(elemtype=elemtype)} {PUBLISH} st.shared.b32 [%r1+1024], 5; {PROXY_FENCE} bar.sync 0;
        @%p0 cp.reduce.async.bulk.tensor.2d.global.shared::cta.max.bulk_group [%arg1, {{0, 0}}], [{TILE}]; {READ}"""
    launch(body, array)
    np.testing.assert_array_equal(array.view(dtype), expected)


@pytest.mark.parametrize(
    "fetch",
    [
        "mad.wide.u32 %rd1, %t, 4, %arg3; ld.b32 %r2, [%rd1];",
        "mov.b64 %rd1, p3; mad.wide.u32 %rd1, %t, 4, %rd1; ld.param.b32 %r2, [%rd1];",
    ],
)
def test_a_copy_of_a_parameter_is_edited_in_a_loop(fetch):
    array, expected = tensor(), tensor()
    for row in range(6):
        expected[row, : 4 if row < 4 else 8] = row  # The map has row + 1 columns, and stores write whole chunks.
    body = f"""{ZERO} {fetch} st.shared.b32 [%r1+128], %r2; mov.b32 %r3, 0;
        LOOP: st.shared.b32 [%r1+1024], %r3; {PROXY_FENCE} bar.sync 0;
        mad.wide.u32 %rd2, %r3, 64, %arg0; add.s32 %r3, %r3, 1;
        {replace(global_address="%rd2", global_dim=["%r3", 1])} {PUBLISH} {STORE} {READ} bar.sync 0;
        setp.lt.u32 %p1, %r3, 6; @%p1 bra LOOP;"""
    launch(body, array, TensorMap(array, box=(4, 8)))
    np.testing.assert_array_equal(array, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"global_stride": [72]}, "at byte 0 of argument 1: a stride of 72 bytes"),
        ({"global_address": "%rd1"}, "its address .* is not a multiple of 16"),
        ({"global_address": 0}, "global address 0x0 is in no argument"),
        ({"global_dim": [6, 0]}, r"shape \(0, 6\) has an extent outside"),
        ({"box_dim": [8, "%r2"]}, r"box \(257, 8\) has an extent outside 1 to 256"),
        ({"box_dim": [6, 4]}, "a row of the box has 24 bytes"),
        ({"rank": "%r2"}, "its rank field is"),
        ({"element_stride": []}, r"element strides are \(0, 0\)"),
        ({"interleave_layout": 1}, "interleaving"),
        ({"fill_mode": 1}, "needs a floating-point type"),
        ({"global_dim": [6, 9]}, "reach from byte 0 to byte 536 of argument 0, which has 512 bytes"),
        ({"elemtype": "%r2"}, "is not a constant"),
    ],
)
def test_illegal_fields(changes, message):
    with pytest.raises(SimulationError, match=message):
        launch(f"add.s64 %rd1, %arg0, 8; mov.b32 %r2, 257; {build(**changes)} {PUBLISH} {LOAD} {wait()}", tensor())


REWRITES = {
    "publish": replace(global_dim=[2]) + RELEASE,
    "replace": replace("global", "%arg1", global_dim=[2]),
    "store": "st.global.b32 [%arg1], 1;",
}


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("copy", [LOAD, STORE, STORE + "cp.async.bulk.commit_group;"], ids=["load", "store", "group"])
def test_a_rewrite_under_a_copy_in_flight_is_an_error(copy, rewrite):
    fill = f"st.shared.b32 [%r1+1024], 5; {PROXY_FENCE} bar.sync 0;"
    with pytest.raises(SimulationError, match="rewritten while a copy that uses it is still in flight, from PTX line"):
        launch(build() + fill + PUBLISH + copy + REWRITES[rewrite], tensor())


@pytest.mark.parametrize(
    "between",
    [wait() + REWRITES["publish"], READ + REWRITES["publish"], RELEASE, "st.global.b32 [%arg1+128], 1;"],
    ids=["landed", "map read", "same bytes", "neighbour"],
)
def test_writes_that_cannot_disturb_a_load(between):
    out = launch(build() + PUBLISH + LOAD + between + wait() + DUMP, tensor())
    np.testing.assert_array_equal(out[:3, :6], tensor()[:3, :6])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (RELEASE + LOAD, "has not acquired the tensor map"),
        (PUBLISH + REWRITES["publish"] + LOAD, "has not acquired the tensor map"),
        (f"cvt.u64.u32 %rd1, %smem; cvta.shared.u64 %arg1, %rd1; {LOAD}", "not from shared memory"),
        (f"@!%p0 ret; {RELEASE}", "needs all 32 lanes"),
        (f"mad.wide.u32 %arg1, %t, 128, %arg1; {RELEASE}", "differs between the lanes"),
        (f"add.s64 %arg1, %arg1, 64; {RELEASE}", "misaligned tensor map"),
        (f"add.s64 %arg1, %arg1, 256; {RELEASE}", "out-of-bounds tensor map"),
        ("prefetch.tensormap [%arg1+16];", "misaligned tensor map"),
    ],
)
def test_misused_maps(body, message):
    with pytest.raises(SimulationError, match=message):
        launch(build() + body, tensor())
