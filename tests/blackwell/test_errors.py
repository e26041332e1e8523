"""What the hardware would get silently wrong is refused at the author's line."""

import time

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.tcgen05 import commit, copy, layout, mma
from tests.blackwell.support import compiled, e2m1, e4m3, e8m0, finish
from tests.support import bf16, coalesced, f16, f32, i32, refused, spec

i8 = np.int8
PAIR, WS = {"collective": True}, {"weight_stationary": True}


def tmem(*shape, dtype=f32, **options):
    return mg.tmem(mg.TensorBuffer(shape, dtype, **options))


def smem(*shape, dtype=bf16, **options):
    return mg.smem(mg.Buffer.swizzled(shape, dtype, **options))


def scale(*shape, dtype=e8m0, **options):
    return mg.tmem(mg.TensorBuffer.scales(shape, dtype, **options))


def operands(m, n, k, dtype=bf16):
    return smem(m, k, dtype=dtype), smem(n, k, dtype=dtype).T


def scaled(m=128, n=128, dtype=e8m0):
    return {"a_scale": scale(m, 4, dtype=dtype), "b_scale": scale(n, 4, dtype=dtype)}


def halves(ref):
    return ref.reshape(4, 2, 16, -1).transpose(1, 0, 2, 3).reshape(2, 64, -1)


def check(mistake, message, kind=mg.KernelError, **options):
    def body(x, out):
        mistake()

    with refused(message, kind):
        compiled(body, spec(()), spec((128, 64), bf16), **{"grid": 2, "cluster": 2, **options})


# fmt: off
SHAPES = [
    (lambda: mma(tmem(128, 64), smem(128, 32), smem(64, 32)), r"shapes must be \[M,K\], \[K,N\]"),  # <-
    (lambda: mma(tmem(128, 64), *operands(128, 64, 32), **PAIR), "each block of a pair has half of b"),  # <-
    (lambda: mma(tmem(2, 128, 64), *operands(128, 64, 32)), "the shapes must be"),  # <-
    (lambda: mma(tmem(128, 64), smem(128, 32).at[:, :8], smem(8, 64)), "K must be a multiple of 16"),  # <-
    (lambda: mma(tmem(128, 12), *operands(128, 12, 32)), "N must be a multiple of 8, up to 256"),  # <-
    (lambda: mma(tmem(128, 264), *operands(128, 264, 32)), "up to 256"),  # <-
    (lambda: mma(tmem(128, 24), *operands(128, 12, 32), **PAIR), "N must be a multiple of 16"),  # <-
    (lambda: mma(tmem(128, 24), tmem(128, 32, dtype=bf16), smem(24, 32).T), "tensor memory, N must be a mul"),  # <-
    (lambda: mma(tmem(128, 40, dtype=i32), *operands(128, 40, 32, i8)), "integers, N must be a multiple of 16"),  # <-
    (lambda: mma(tmem(32, 64, split=4), *operands(32, 64, 32)), "M must be 64 or 128"),  # <-
    (lambda: mma(tmem(64, 32, split=2), *operands(64, 32, 32), **WS), "N must be 64, 128 or 256"),  # <-
    (lambda: mma(tmem(128, 64), *operands(128, 32, 32), **WS, **PAIR), "neither collective nor scaled"),  # <-
    (lambda: mma(tmem(64, 128), *operands(64, 128, 128, e4m3), **scaled(64)), "M must be 128"),  # <-
    (lambda: mma(tmem(64, 96, split=2), *operands(64, 48, 128, e4m3), **scaled(64, 96), **PAIR), "of 64"),  # <-
    (lambda: mma(tmem(64, 64, split=2), smem(2, 64, 32), smem(32, 64), **WS), "a leading axis"),  # <-
    (lambda: mma(tmem(128, 128), *operands(128, 128, 64, e4m3), **scaled(n=64)), r"scales must be \[M,K/V\]"),  # <-
    (lambda: copy(smem(128, 32), tmem(128, 64, dtype=bf16)), "one shape and type at both ends"),  # <-
    (lambda: mg.TensorBuffer((96, 8), f32), "does not fit the 128 lanes"),  # <-
    (lambda: mg.TensorBuffer(128, f32), "holds matrices"),  # <-
    (lambda: mg.TensorBuffer((128, 3), bf16), "N must be a multiple of 2"),  # <-
    (lambda: mg.TensorBuffer((128, 8), f32, copies=2), "does not fit"),  # <-
    (lambda: mg.TensorBuffer((128, 8), f32, split=0), "`split`"),  # <-
    (lambda: mg.TensorBuffer.scales((100, 4), e8m0), "multiple of 32 rows"),  # <-
    (lambda: mg.Buffer.scales((64, 4), e8m0), "128 rows by 4 blocks"),  # <-
    (lambda: tmem(128, 8).at[:, mg.ds(4, 8)][...], "outside axis 1"),  # <-
]
TYPES = [
    (lambda: mma(tmem(128, 64), smem(128, 32), smem(32, 64, dtype=f16)), "no product of these types"),  # <-
    (lambda: mma(tmem(128, 64, dtype=f16, packed=False), *operands(128, 64, 32)), "no product of these types"),  # <-
    (lambda: mma(tmem(128, 64), *operands(128, 64, 64, e2m1)), "with scales, any of e4m3"),  # <-
    (lambda: mma(tmem(128, 128), *operands(128, 128, 128), **scaled()), "with the scales e8m0"),  # <-
    (lambda: mma(tmem(128, 128), *operands(128, 128, 64, e4m3), **scaled()), "two of e2m1 with an e4m3"),  # <-
    (lambda: mma(tmem(128, 128), *operands(128, 128, 128, e2m1), **scaled(dtype=e4m3)), "with the scales e4m3"),  # <-
    (lambda: mma(tmem(128, 128), *operands(128, 128, 128, e4m3), a_scale=scale(128, 4)), "together"),  # <-
    (lambda: mma(smem(128, 64, dtype=f32), *operands(128, 64, 32)), "accumulator of tcgen05 must be in tensor"),  # <-
    (lambda: mma(tmem(128, 64), smem(128, 64), tmem(64, 64, dtype=bf16)), "b of tcgen05 must be in shared"),  # <-
    (lambda: mma(tmem(128, 64), smem(128, 32)[...], smem(32, 64)), "Expected a ref"),  # <-
    (lambda: mma(tmem(128, 64), *operands(128, 64, 32), accumulate=1), "must be a bool scalar"),  # <-
    (lambda: copy(tmem(128, 8), tmem(128, 8)), "source of a tcgen05 copy must be in shared"),  # <-
    (lambda: mg.TensorBuffer((128, 8), np.int64), "up to 32 bits"),  # <-
    (lambda: mg.TensorBuffer((128, 8), i8, packed=False), "always packed"),  # <-
    (lambda: tmem(128, 8).store(mg.zeros((128, 8), i32)), "cannot be stored"),  # <-
    (lambda: mg.tmem(mg.Buffer((128, 8), f32)), "Expected an `mg.TensorBuffer"),  # <-
    (lambda: mg.smem(mg.TensorBuffer((128, 8), f32)), "goes to `mg.tmem`"),  # <-
    (lambda: tmem(128, 8).reinterpret(mg.Buffer(8, f32)), "Expected an `mg.TensorBuffer"),  # <-
    (lambda: tmem(128, 8).peer(1), "must be in shared memory"),  # <-
    (lambda: mg.tma.store(tmem(128, 8), smem(128, 8, dtype=f32)), "must be in shared memory"),  # <-
    (lambda: mg.mma(tmem(128, 16, dtype=bf16), smem(16, 16)), "in tensor memory"),  # <-
    (lambda: tmem(128, 8).load(mask=mg.iota(8) < 3), "no mask"),  # <-
    (lambda: tmem(128, 8).atomic_add(1), "or atomic"),  # <-
    (lambda: tmem(128, 8)[mg.iota(128)], "index array"),  # <-
    (lambda: layout(smem(128, 32)), "must be in tensor memory"),  # <-
    (lambda: layout(tmem(128, 8), "8x8"), "`instruction` is one of"),  # <-
    (lambda: commit(mg.Barrier(), multicast_axis=3), "axis of the cluster"),  # <-
    (lambda: commit(mg.Barrier().peer(1)), "use this block's own barrier"),  # <-
]
LAYOUTS = [
    (lambda: mma(tmem(64, 64), *operands(64, 64, 32), **WS), r"as TensorBuffer\(\(64, 64\), f32, split=2\)"),  # <-
    (lambda: mma(tmem(64, 64), *operands(64, 32, 32), **PAIR), "split=2"),  # <-
    (lambda: mma(tmem(128, 64, dtype=f16), *operands(128, 64, 32, f16)), "packed=False"),  # <-
    (lambda: mma(tmem(128, 64).at[:64], *operands(64, 64, 32)), "must be laid out as"),  # <-
    (lambda: mma(tmem(128, 128).T, *operands(128, 128, 32)), "must be laid out as"),  # <-
    (lambda: mma(tmem(128, 64).at[:, 4:36], *operands(128, 32, 32)), "multiple of 8 columns"),  # <-
    (lambda: mma(tmem(64, 64, split=2), tmem(64, 32, dtype=bf16), smem(32, 64), **WS), "copies=2"),  # <-
    (lambda: mma(halves(tmem(128, 64)).at[1], tmem(64, 32, dtype=bf16), smem(32, 64)), "the same lanes"),  # <-
    (lambda: mma(tmem(128, 64), mg.smem(mg.Buffer((128, 32), bf16)), smem(32, 64)), "cannot read"),  # <-
    (lambda: mma(tmem(128, 64), smem(128, 32, dtype=f32), smem(32, 64, dtype=f32)), "unit=32"),  # <-
    (lambda: mma(tmem(128, 64), smem(128, 64, unit=32), smem(64, 64)), "for nothing else"),  # <-
    (lambda: mma(tmem(128, 128), *[smem(128, 128, dtype=e2m1)] * 2, **scaled()), "only with K innermost"),  # <-
    (lambda: mma(tmem(128, 128), smem(128, 128, dtype=e2m1), smem(128, 128, dtype=e4m3), **scaled()), "unused"),  # <-
    (lambda: mma(tmem(128, 128), *operands(128, 128, 128, e4m3), a_scale=tmem(128, 4, dtype=e8m0),  # <-
                 b_scale=scale(128, 4)), r"`a_scale` must be laid out as TensorBuffer\.scales"),
    (lambda: mma(tmem(128, 128), *operands(128, 128, 64, e2m1), a_scale=scale(128, 4).at[:, 1:3],  # <-
                 b_scale=scale(128, 4).at[:, :2]), "multiple of 128 rows and of 2 blocks"),
    (lambda: mma(tmem(128, 32), *operands(128, 32, 128, e4m3), a_scale=scale(128, 4),  # <-
                 b_scale=scale(128, 4).at[32:64]), "multiple of 128 rows"),
    (lambda: copy(smem(64, 32), tmem(64, 32, dtype=bf16)), "fills all 128 lanes"),  # <-
    (lambda: copy(smem(32, 128).T, tmem(128, 32, dtype=bf16)), "side by side"),  # <-
    (lambda: copy(smem(128, 32), tmem(128, 32, dtype=bf16, packed=False)), "not packed"),  # <-
    (lambda: copy(mg.smem(mg.Buffer((128, 8), e8m0)), scale(128, 8)), "cannot copy"),  # <-
    (lambda: tmem(128, 8).load(mg.Layout.wgmma(4)), "its own 32 lanes"),  # <-
    (lambda: tmem(128, 32).store(coalesced(smem(128, 32, dtype=f32))), "mg.tcgen05.layout"),  # <-
    (lambda: tmem(128, 8)[:32], "all four quarters"),  # <-
    (lambda: tmem(128, 8, dtype=bf16)[:, 1:3], "not known to start a cell"),  # <-
    (lambda: tmem(128, 8, dtype=f16, packed=False)[:, 1:3], "and of 2 columns"),  # <-
    (lambda: layout(tmem(64, 16).at[:, 4:12], "16x256b"), "and of 8 columns"),  # <-
    (lambda: tmem(128, 8).bitcast(np.int64)[...], "at most the 32 bits of a cell"),  # <-
    (lambda: layout(tmem(128, 4), "16x256b"), "in the shape 16x256b"),  # <-
    (lambda: tmem(128, 8).reinterpret(mg.TensorBuffer((128, 16), f32)), "not its own"),  # <-
    (lambda: tmem(64, 8).reinterpret(mg.TensorBuffer((128, 8), f32)), "not its own"),  # <-
    (lambda: mg.Swizzle(64, unit=32), "32 in rows of 128"),  # <-
]
ON_HOPPER = [
    lambda: mg.tmem(mg.TensorBuffer((128, 8), f32)),  # <-
    lambda: mg.Ring(mg.TensorBuffer((128, 8), f32), stages=2),  # <-
    lambda: mma(smem(128, 64, dtype=f32), *operands(128, 64, 32)),  # <-
    lambda: commit(mg.Barrier()),  # <-
    lambda: mg.tcgen05.fence_after_sync(),  # <-
]
# fmt: on


@pytest.mark.parametrize(("mistake", "message"), SHAPES + TYPES)
def test_illegal_shapes_and_types(mistake, message):
    check(mistake, message)


@pytest.mark.parametrize(("mistake", "message"), LAYOUTS)
def test_illegal_layouts(mistake, message):
    check(mistake, message, mg.LayoutError)


@pytest.mark.parametrize("mistake", ON_HOPPER)
def test_hopper_has_no_tcgen05(mistake):
    check(mistake, r'(?s)sm_90a \(Hopper\) has no tcgen05.*"sm_100a".*`mg.wgmma`', mg.TargetError, arch="sm_90a")


@pytest.mark.parametrize("mistake", [lambda: mg.wgmma.Accumulator((64, 64)), lambda: mg.wgmma.wait(0)])  # <-
def test_blackwell_has_no_wgmma(mistake):
    check(mistake, r'(?s)sm_100a \(Blackwell\) has no wgmma.*arch="sm_90a".*`mg.tcgen05`', mg.TargetError)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: mg.tma.load(x, smem(128, 64, unit=32), mg.Barrier()), "no swizzle with 32-byte units"),  # <-
        (lambda x: mg.tma.load(x, smem(128, 64), mg.Barrier().peer(0)), "on Blackwell the tensor copies"),  # <-
    ],
)
def test_what_only_the_tma_of_blackwell_does(mistake, message):
    with refused(message):
        compiled(lambda x, out: mistake(x), spec(()), spec((128, 64), bf16), grid=2, cluster=2, arch="sm_90a")


def test_the_budget_of_columns_is_listed_by_buffer():
    def too_many():
        scores = mg.tmem(mg.TensorBuffer((128, 136), f32))
        results = mg.Ring(mg.TensorBuffer((128, 192), f32), stages=2)  # <-
        with results.produce(), results.consume():
            scores[...] = 0

    listing = r"(?s)needs 520 columns .* has 512.\nBy buffer.* 384  results\[0\]: 2 stages x TensorBuffer.* 136  scores"
    check(too_many, listing, mg.ResourceError)


def test_a_vast_buffer_is_refused_at_once():
    started = time.monotonic()
    check(lambda: mg.TensorBuffer((2**40, 128, 2**20), f32), "tensor memory has 512", mg.ResourceError)  # <-
    assert time.monotonic() - started < 5


def test_only_whole_warpgroups_load():
    check(lambda: tmem(128, 8)[...], "whole warpgroups, but the code here is run by 2", warps=2)  # <-


def test_collective_ops_need_pairs():
    check(lambda: commit(mg.Barrier(), **PAIR), "pairs of blocks along axis 0", grid=(1, 2), cluster=(1, 2))  # <-


def test_collective_and_single_forms_do_not_mix():
    def mixed():
        mma(tmem(128, 64), *operands(128, 32, 32), **PAIR)
        commit(mg.Barrier())  # <-

    check(mixed, r"(?s)cannot mix collective and single forms.*This one is:.*mma\(tmem")


def in_paired_ring(fill, consume):
    def body(x, out):
        ring, acc = mg.Ring(mg.Buffer((128, 64), bf16, (mg.Tile(128, 8),)), stages=2), tmem(128, 256)
        with ring.produce() as ((tile,), full):
            fill(x, tile, full)
        with ring.consume() as (tile,):
            mma(acc, tile, tile.T, **PAIR)
            consume(tile)
        finish(**PAIR)

    compiled(body, spec(()), spec((128, 64), bf16), grid=2, cluster=2)


@pytest.mark.parametrize(
    ("fill", "consume", "message"),
    [
        (mg.tma.load, lambda tile: tile.store(0), "only collective ops can use its slots"),  # <-
        (lambda *ends: mg.cp_async.load(*ends), repr, "only a tensor copy can end on the barrier of another"),  # <-
        (lambda x, tile, full: commit(full, **PAIR), repr, "A ring itself commits"),  # <-
    ],
)
def test_what_a_ring_of_pairs_cannot_do(fill, consume, message):
    with refused(message):
        in_paired_ring(fill, consume)
