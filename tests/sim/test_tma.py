"""Tensor maps and bulk copies."""

import math

import numpy as np
import pytest

from mosaicgpu.errors import DeadlockError, SimulationError
from mosaicgpu.sim import TensorMap
from tests.sim.kernels import CLUSTER_SYNC, FINISH_STORES, PROXY_FENCE, TILE, init_barrier, per_thread, run, wait


def operand(argument, corner):
    return f"[%arg{argument}, {{{', '.join(map(str, corner[::-1]))}}}]"


def load(corner, size, tile=TILE):
    return f"""{init_barrier()} mbarrier.arrive.expect_tx.shared.b64 _, [%smem], {size};
        cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.mbarrier::complete_tx::bytes
            [{tile}], {operand(0, corner)}, [%smem];"""


def store(argument, corner):
    return f"cp.async.bulk.tensor.{len(corner)}d.global.shared::cta.bulk_group {operand(argument, corner)}, [{TILE}];"


def shared_image(array, box, corner, target="sm_90a", **options):
    """The bytes that a load leaves in shared memory, as elements of the box's shape."""
    out = np.zeros(box, array.dtype)
    dump = f"cp.async.bulk.global.shared::cta.bulk_group [%arg1], [{TILE}], {out.nbytes}; {FINISH_STORES}"
    run(
        f"{load(corner, out.nbytes)} {wait()} {dump}", TensorMap(array, box=box, **options), out, block=1, target=target
    )
    return out


def numbered(shape, dtype=np.int16):
    return (1 + np.arange(math.prod(shape))).astype(dtype).reshape(shape)


@pytest.mark.parametrize("rank", range(1, 6))
@pytest.mark.parametrize("corner", [(0, 0, 0, 0, 0), (1, -1, 2, 1, 16), (0, 1, 0, -1, -8), (0, 0, 0, 0, 32)])
def test_loads_are_clipped_and_filled_with_zeros(rank, corner):
    array = numbered((2, 3, 3, 3, 24)[-rank:])[..., :21]
    box, corner = (2, 2, 2, 3, 16)[-rank:], corner[-rank:]
    margins = (4, 4, 4, 4, 32)[-rank:]
    padded = np.pad(array, [(margin, margin) for margin in margins])
    window = tuple(slice(m + start, m + start + size) for m, start, size in zip(margins, corner, box, strict=True))
    np.testing.assert_array_equal(shared_image(array, box, corner), padded[window])


def test_nan_fill():
    image = shared_image(np.ones(6, np.float32), (8,), (0,), nan_fill=True)
    np.testing.assert_array_equal(image, [1] * 6 + [np.nan] * 2)


def test_a_swizzle_unit_of_32_permutes_pairs_of_chunks():
    array = numbered((8, 64))
    lines = shared_image(array, array.shape, (0, 0), "sm_100a", swizzle=128, swizzle_unit=32).reshape(8, 4, 16)
    for line, unit in np.ndindex(8, 4):
        np.testing.assert_array_equal(lines[line, unit ^ line % 4], array.reshape(8, 4, 16)[line, unit])
    with pytest.raises(SimulationError, match="swizzle unit of 32, which sm_90 lacks"):
        shared_image(array, array.shape, (0, 0), swizzle=128, swizzle_unit=32)
    with pytest.raises(SimulationError, match="or 32 under a swizzle of 128"):
        TensorMap(array, (8, 32), swizzle=64, swizzle_unit=32)


@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_swizzles_permute_chunks_by_line(swizzle):
    array = numbered((16, swizzle // 2))
    lines = shared_image(array, array.shape, (0, 0), swizzle=swizzle).reshape(-1, 8, 8)
    for line, chunk in np.ndindex(lines.shape[:2]):
        np.testing.assert_array_equal(lines[line, chunk ^ line % (swizzle // 16)], array.reshape(-1, 8, 8)[line, chunk])


def test_stores_are_clipped_to_the_view():
    source, whole = numbered((8, 64)), np.full((10, 80), 7, np.int16)
    maps = [TensorMap(array, box=(8, 64), swizzle=128) for array in (source, whole[:9, :56])]
    run(f"{load((0, 0), 1024)} {wait()} {store(1, (4, 16))} {FINISH_STORES}", *maps, block=1)
    expected = np.full_like(whole, 7)
    expected[4:9, 16:56] = source[:5, :40]
    np.testing.assert_array_equal(whole, expected)


def test_a_store_that_would_write_on_past_the_end_of_its_array_is_reported():
    maps = [TensorMap(numbered((length,)), box=(64,)) for length in (64, 61)]
    with pytest.raises(SimulationError, match=r"reaches byte 128 of .* which has 122"):
        run(f"{load((0,), 128)} {wait()} {store(1, (0,))} {FINISH_STORES}", *maps, block=1)


@pytest.mark.parametrize("seed", range(3))
def test_multicast_reaches_every_block_of_its_mask(seed):
    body = f"""{init_barrier()} {CLUSTER_SYNC} mbarrier.arrive.expect_tx.shared.b64 _, [%smem], 256;
        mad.lo.u32 %r1, %b, 128, %smem; shl.b32 %r2, %b, 5; mov.b16 %rs1, 3;
        cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint
            [%r1+1024], [%arg0, {{%r2}}], [%smem], %rs1, %rd1;
        {wait()} ld.shared.b32 %r3, [{TILE}]; ld.shared.b32 %r4, [%smem+1152]; mad.lo.s32 %r0, %r3, 100, %r4;"""
    tensor = TensorMap(numbered((64,), np.int32), box=(32,))
    assert per_thread(body, tensor, grid=2, cluster=2, block=1, seed=seed).ravel().tolist() == [133, 133]


def test_a_load_has_not_landed_before_its_wait():
    body = f"st.shared.b32 [{TILE}], 1; {load((0,), 16)} ld.shared.b32 %r0, [{TILE}]; {wait()}"
    early = per_thread(body, TensorMap(np.ones(4, np.float32), box=(4,)), block=1, checks=False)
    assert np.isnan(early.view(np.float32))


@pytest.mark.parametrize(("allowed", "expected"), [(0, 1), (1, 2)])
def test_a_store_reads_shared_memory_at_its_wait(allowed, expected):
    out = np.zeros(4, np.int32)
    body = f"""st.shared.v2.b64 [{TILE}], {{1, 0}}; {PROXY_FENCE} {store(0, (0,))} cp.async.bulk.commit_group;
        cp.async.bulk.wait_group.read {allowed}; st.shared.b32 [{TILE}], 2; cp.async.bulk.wait_group.read 0;"""
    run(body, TensorMap(out, box=(4,)), block=1, checks=allowed == 0)
    assert out[0] == expected


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (load((0, 3), 128), SimulationError, "starts 6 bytes into a row"),
        (load((0, 0), 128, "%smem+1040"), SimulationError, "misaligned TMA copy .* multiple of 128"),
        (load((0, 0), 128, "%smem+4096"), SimulationError, "out-of-bounds TMA copy"),
        (load((0,), 128), SimulationError, "1d copy is given a tensor map of rank 2"),
        (load((0, 0), 128), SimulationError, "exits with a TMA load into byte 0 of shared buffer 'tile'"),
        (
            load((0, 0), 128) + wait() + store(0, (0, 0)),
            SimulationError,
            "exits with a TMA store from byte 0 of shared buffer 'tile'",
        ),
        (store(0, (-1, 0)), SimulationError, "only loads take negative coordinates"),
        (load((0, 0), 256) + wait(), DeadlockError, "128 tx bytes outstanding"),
        (load((0, 0), 64) + wait(), SimulationError, "expects 64 bytes, and is sent 128"),
    ],
)
def test_bad_copies(body, error, message):
    symbols = {"shared": [{"name": "tile", "offset": 1024, "size": 128}]}
    with pytest.raises(error, match=message):
        run(body, TensorMap(numbered((8, 16)), box=(4, 16)), block=1, symbols=symbols)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (numbered((4, 255)), {"box": (4, 8)}, "stride of 510 bytes"),
        (numbered((4, 16))[:, ::2], {"box": (4, 8)}, "last stride is 4"),
        (numbered((1,) * 5 + (8,)), {"box": (1,) * 5 + (8,)}, "rank is 6"),
        (numbered((0,)), {"box": (8,)}, "extent outside 1 to 2"),
        (numbered((16,)), {"box": (1, 8)}, "does not have the rank"),
        (numbered((16,)), {"box": (264,)}, "outside 1 to 256"),
        (numbered((16,)), {"box": (4,)}, "has 8 bytes"),
        (numbered((16,)), {"box": (32,), "swizzle": 32}, "more than the swizzle's 32"),
        (numbered((16,)), {"box": (8,), "swizzle": 16}, "swizzle is 16"),
        (numbered((16,)), {"box": (8,), "nan_fill": True}, "floating-point"),
    ],
)
def test_tensor_maps_that_the_driver_refuses(array, options, message):
    with pytest.raises(SimulationError, match=message):
        TensorMap(array, **options)


def test_prefetches_change_nothing():
    array = numbered((4, 8), np.int32)
    body = """prefetch.tensormap [%arg0]; prefetch.param.tensormap [p0];
        cp.async.bulk.prefetch.tensor.2d.L2.global.tile.L2::cache_hint [%arg0, {-4, 100}], %rd1;
        cp.async.bulk.prefetch.L2.global [%arg1+16], 112; ld.global.b32 %r0, [%arg1+20];"""
    assert per_thread(body, TensorMap(array, box=(2, 4)), array, block=1) == 6


@pytest.mark.parametrize(
    ("prefetch", "message"),
    [
        ("tensor.2d.L2.global [%arg0, {1, 0}]", "starts 4 bytes into a row"),
        ("tensor.1d.L2.global [%arg0, {0}]", "tensor map of rank 2"),
        ("L2.global [%arg1+8], 16", "misaligned"),
        ("L2.global [%arg1], 24", "multiple of 16"),
        ("L2.global [%arg1], 144", "out-of-bounds"),
    ],
)
def test_bad_prefetches(prefetch, message):
    array = numbered((4, 8), np.int32)
    with pytest.raises(SimulationError, match=message):
        run(f"cp.async.bulk.prefetch.{prefetch};", TensorMap(array, box=(2, 4)), array, block=1)
