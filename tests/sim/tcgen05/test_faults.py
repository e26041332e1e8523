"""Instructions that are illegal whatever the schedule. Each fault has its corrected twin."""

import re

import pytest

from mosaicgpu.errors import CompileError, DeadlockError, SimulationError
from mosaicgpu.nvvm.ptxas import assemble, find_ptxas
from mosaicgpu.targets import BLACKWELL
from tests.sim.checks.twins import assert_caught, at, fix, launch, when
from tests.sim.kernels import CLUSTER_SYNC, TILE, kernel, run
from tests.sim.tcgen05.fragments import (
    WAIT_ST,
    alloc,
    begin,
    commit,
    cp,
    dealloc,
    end,
    finish,
    matrix_descriptor,
    mma,
    registers,
    st,
    tensor_copy,
)
from tests.sim.tcgen05.fragments import instruction_descriptor as shape

OPTIONS = {"target": "sm_100a", "block": 64, "shared_bytes": 16384, "checks": False}
PAIR = {**OPTIONS, "grid": 2, "cluster": 2}
MATRIX = matrix_descriptor()
RELINQUISH = "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
OPERANDS = "[%r1], %rd1, %rd2, %r2"
SCALES, UE8M0 = "[%tmem+64], [%tmem+68], %no", 1 << 23


def assert_refused(wrong, right, message, blocks=1):
    """These need no checks, and do not depend on the seed."""
    options = PAIR if blocks == 2 else OPTIONS
    start, stop = begin(128, blocks), finish(blocks=blocks) + end(128, blocks)
    with pytest.raises(SimulationError, match=re.escape(message)) as caught:
        launch(start + at(1, wrong) + stop, **options)
    assert caught.value.location.line == 1
    launch(start + right + stop, **options)


def half_store(lane):
    return f"tcgen05.st.sync.aligned.16x64b.x1.b32 [%mine+{lane << 16}], {{%r1}};"


@pytest.mark.parametrize(
    ("wrong", "right", "message"),
    [
        (st().replace("%mine", "%tmem"), st(), "lanes 0 to 31 of tensor memory, and this warp can reach only lanes 32"),
        (st(16 << 16), half_store(16), "can reach only"),
        (half_store(8), half_store(0), "needs a multiple of 16"),
        (st(121), st(120), "it reaches column 128 of an allocation of 128"),
        (st(512), st(), "where the block has allocated columns"),
        ("add.s32 %r2, %mine, %lane;" + st().replace("%mine", "%r2"), st(), "differs between the lanes"),
        ("@%lane1 exit;" + st(), st(), "needs every lane of the warp"),
        (cp(124, MATRIX), cp(120, MATRIX), "out-of-bounds tcgen05.cp of 8 columns"),
        (cp(32 << 16, MATRIX, "4x256b"), cp(31 << 16, MATRIX, "4x256b"), "needs at most 31"),
        (cp(0, matrix_descriptor(12288)), cp(0, matrix_descriptor(11264)), "out-of-bounds tcgen05.cp operand"),
        (f"@%owner {alloc(256)}", "", "asks for 256 columns after 128"),
        (f"@%owner {alloc(48)}", "", "takes a power of two"),
        (f"@%owner {RELINQUISH} @%owner {alloc(32)}", f"@%owner {RELINQUISH}", "follows tcgen05.relinquish"),
        (f"@%owner {dealloc(64)}", "", "64 columns of an allocation of 128"),
        (f"add.s32 %r2, %tmem, 32; @%owner {dealloc(32, address='%r2')}", "", "no allocation starts"),
        (when("%owner", dealloc() + st()), "", "which has been deallocated"),
        (commit(blocks=2), "", "cannot mix .cta_group::2 with the .cta_group::1"),
    ],
)
def test_faults(wrong, right, message):
    assert_refused(wrong, right + WAIT_ST, message)


def product(descriptor, a=MATRIX, b=MATRIX, **options):
    return mma(descriptor, a, b, **options)


MXF8, MXF4 = ({"kind": f"{kind}.block_scale", "rest": SCALES} for kind in ("mxf8f6f4", "mxf4"))
NARROW, INTEGER = {"kind": "f8f6f4"}, {"kind": "i8"}


@pytest.mark.parametrize(
    ("wrong", "right", "options", "message"),
    [
        (shape(32, 64), shape(64, 64), {}, "M is 32, and must be 64 or 128"),
        (shape(256, 64), shape(128, 64), {}, "M is 256"),
        (shape(64, 64), shape(128, 64), {"blocks": 2}, "M is 64, and must be 128 or 256"),
        (shape(64, 64, d=0, more=UE8M0), shape(128, 64, d=0, more=UE8M0), MXF8, "bit 26 must be zero"),
        (shape(128, 0), shape(128, 8), {}, "N is 0"),
        (shape(128, 24), shape(128, 16), {"blocks": 2}, "a multiple of 16"),
        (shape(128, 40, d=2), shape(128, 24, d=2), INTEGER, "a multiple of 16"),
        (shape(128, 48, d=2), shape(128, 32, d=2), {**INTEGER, "blocks": 2}, "a multiple of 32"),
        (shape(32, 32), shape(32, 64), {"name": "mma.ws"}, "must be 64, 128 or 256"),
        (shape(128, 136), shape(128, 128), {}, "out-of-bounds tcgen05.mma of 136 columns"),
        (shape(128, 8, 1, 1, d=0), shape(128, 8, d=0), {}, "no product of bf16 and bf16 into f16"),
        (shape(128, 8, 0, 1), shape(128, 8, 1, 1), {}, "no product of f16 and bf16"),
        (shape(128, 8), shape(128, 8, d=2), INTEGER, "no product of u8 and u8 into f32"),
        (shape(128, 8), shape(128, 8, 2, 2), {"kind": "tf32"}, "A has the type code 0"),
        (shape(128, 8, 5, 1, 0, UE8M0), shape(128, 8, 1, 1, 0, UE8M0), MXF4, "A has the type code 5"),
        (shape(128, 8, 1, 1, 0), shape(128, 8, 1, 1, 0, UE8M0), MXF4, "scales of ue4m3 need"),
        (shape(128, 8, 1, 1, 1, UE8M0), shape(128, 8, 1, 1, 2, UE8M0), MXF4, "a scale id is 1"),
        (shape(128, 8, more=8), shape(128, 8), {}, "bit 3 must be zero"),
        (shape(128, 8, d=2, more=1 << 13), shape(128, 8, d=2, more=8), INTEGER, "bit 13 must be zero"),
        (shape(128, 8, more=1 << 16), shape(128, 16, more=1 << 16), NARROW, "an N-major B of 8 bits"),
        (shape(128, 8, 5, more=1 << 15), shape(128, 8, more=1 << 15), NARROW, "e2m1, which must be K-major"),
        (shape(128, 8, more=1 << 15), shape(128, 8), {"a": "[%tmem+64]"}, "cannot be M-major"),
        (shape(128, 8), shape(64, 8), {"d": 16 << 16}, "has lane 16"),
        (shape(128, 8, more=4), shape(128, 8), {}, "sparse tcgen05.mma is not supported"),
    ],
)
def test_illegal_instruction_descriptors(wrong, right, options, message):
    assert_refused(product(wrong, **options), product(right, **options), message, options.get("blocks", 1))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (MATRIX ^ 1 << 46, "bits 46 to 48 must hold 1"),
        (MATRIX | 1 << 52, "bits 52 to 60"),
        (matrix_descriptor(code=3), "no swizzle of code 3"),
        (matrix_descriptor(code=1), "no other operand may have it"),
        (matrix_descriptor(code=6) | 1 << 49, "has a base offset"),
        (matrix_descriptor(stride=4096), "out-of-bounds tcgen05.mma operand"),
        ("[%tmem+0x100040]", "must have the accumulator's"),
    ],
)
def test_illegal_operands(wrong, message):
    assert_refused(product(shape(64, 8), wrong), product(shape(64, 8), MATRIX | 1 << 49), message)


def test_transposed_tf32_needs_its_own_swizzle():
    descriptor = shape(64, 8, 2, 2, more=1 << 16)
    wrong, right = (product(descriptor, b=matrix_descriptor(code=code), kind="tf32") for code in (2, 1))
    assert_refused(wrong, right, "needs the swizzle of code 1")


def test_a_mask_of_columns_is_not_supported():
    wrong, right = (product(shape(64, 64), name="mma.ws", rest=f"%no, {mask}") for mask in (1 << 39, 0))
    assert_refused(wrong, right, "not supported")


def test_a_leak():
    body = at(1, f"@%warp0 {alloc(32)}") + fix(f"ld.shared.b32 %r2, [%smem]; @%warp0 {dealloc(32, address='%r2')}")
    assert_caught(body, "a block exits with 32 columns", (1,), SimulationError, **OPTIONS)


def test_an_allocation_that_cannot_be_granted():
    second = fix(f"@%owner {dealloc(512)}") + at(1, f"@%owner {alloc(512)}")
    assert_caught(begin(512) + second + end(512), "deadlock.*\n.*holds 512 of the 512", (1,), DeadlockError, **OPTIONS)


def test_a_pair_deallocates_on_the_same_side_of_a_barrier():
    free = at(1, f"@%owner {dealloc(128, 2)}")
    body = when("%block0", fix(CLUSTER_SYNC + free, free + CLUSTER_SYNC)) + when("%block1", CLUSTER_SYNC + free)
    assert_caught(begin(128, 2) + body, "deadlock.*\n.*the pair's other block", (1,), DeadlockError, **PAIR)


def test_a_pair_needs_a_cluster_and_one_mind():
    with pytest.raises(SimulationError, match="needs pairs of blocks, and the cluster has 1"):
        launch(begin(128, 2), **OPTIONS)
    with pytest.raises(SimulationError, match="disagree on the columns"):
        launch("shl.b32 %r2, 32, %b; @%warp0 " + alloc("%r2", 2), **PAIR)


@pytest.mark.parametrize(("group", "rank"), [(1, 1), (2, 2)])
def test_a_copy_reports_within_its_block_or_pair(group, rank):
    copy = tensor_copy(group)
    body = f"""@%p0 mbarrier.init.shared.b64 [%smem], 1; {CLUSTER_SYNC} mapa.shared::cluster.u32 %r2, %smem, {rank};
        {when("%block0", f"@%p0 {copy} [{TILE}], [%arg2, {{0}}], [%r2];")} {CLUSTER_SYNC}"""
    with pytest.raises(SimulationError, match=f"a TMA load into block 0 reports to an mbarrier of block {rank}"):
        launch(body, **{**OPTIONS, "grid": 4, "cluster": 4})


@pytest.mark.parametrize(
    ("statement", "target", "message"),
    [
        (WAIT_ST, "sm_90a", "tcgen05.wait::st needs .target sm_100a, not sm_90a"),
        (WAIT_ST, "sm_100", "needs .target sm_100a"),
        (f"{tensor_copy(2)} [%r1], [%rd1, {{0}}], [%r2];", "sm_90a", ".cta_group::2 needs .target sm_100a"),
        ("wgmma.fence.sync.aligned;", "sm_100a", "needs .target sm_90a"),
        ("tcgen05.shift.cta_group::1.down [%r1];", "sm_100a", "tcgen05.shift is not supported"),
        ("tcgen05.mma.sp.cta_group::1.kind::f16 [%r1], %rd1, %rd2, [%r3], %r2, %p1;", "sm_100a", "not supported"),
        ("tcgen05.mma.cta_group::1.kind::f16.ashift [%r1], [%r3], %rd2, %r2, %p1;", "sm_100a", "not supported"),
    ],
)
def test_what_a_target_or_the_simulator_lacks(statement, target, message):
    with pytest.raises(SimulationError, match=re.escape(message)):
        run(statement, target=target)


LEGAL = [
    "tcgen05.alloc.cta_group::1.sync.aligned.b32 [%rd1], %r1;",
    "tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%rd1];",
    f"tcgen05.mma.cta_group::1.kind::tf32.collector::a::fill {OPERANDS}, {{%r3, %r3, %r3, %r3}}, %p1, 15;",
    f"tcgen05.mma.ws.cta_group::1.kind::i8.collector::b2::use {OPERANDS}, %p1, %rd3;",
    f"tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale.scale_vec::1X {OPERANDS}, [%r3], [%r4], %p1;",
    f"tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.scale_vec::2X {OPERANDS}, [%r3], [%r4], %p1;",
    "tcgen05.cp.cta_group::1.64x128b.warpx2::01_23.b8x16.b6x16_p32 [%r1], %rd1;",
    f"tcgen05.ld.sync.aligned.16x256b.x32.b32 {registers(128)}, [%r1];",
]
ILLEGAL = [
    "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cta.b64 [%r1];",
    f"tcgen05.mma.cta_group::1.kind::f16 {OPERANDS}, {{%r3, %r3}}, %p1;",
    f"tcgen05.mma.cta_group::1.kind::f16 {OPERANDS}, %p1, 16;",
    f"tcgen05.mma.ws.cta_group::2.kind::f16 {OPERANDS}, %p1;",
    f"tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale {OPERANDS}, [%r3], [%r4], %p1;",
    f"tcgen05.mma.cta_group::1.kind::mxf4.block_scale.scale_vec::4X {OPERANDS}, [%r3], [%r4], %p1;",
    "tcgen05.cp.cta_group::1.32x128b [%r1], %rd1;",
    "tcgen05.cp.cta_group::1.128x256b [%rd2], %rd1;",
    "tcgen05.cp.cta_group::1.128x256b.warpx4 [%r1], %rd1;",
    f"tcgen05.ld.sync.aligned.16x128b.x2.b32 {registers(2)}, [%r1];",
    f"tcgen05.ld.sync.aligned.16x32bx2.x2.b32 {registers(2)}, [%r1];",
    alloc(32, 1) + alloc(32, 2),
]


def test_legal_spellings_are_decoded():
    run("ret;" + "".join(LEGAL), target="sm_100a")


@pytest.mark.parametrize("statement", ILLEGAL)
def test_illegal_spellings_are_refused(statement):
    with pytest.raises(SimulationError):
        run("ret;" + statement, target="sm_100a")


@pytest.mark.skipif(find_ptxas() is None, reason="needs ptxas")
def test_ptxas_agrees_on_the_spellings():
    assemble(kernel("".join(LEGAL), target="sm_100a"), BLACKWELL)
    for statement in ILLEGAL:
        with pytest.raises(CompileError):
            assemble(kernel(statement, target="sm_100a"), BLACKWELL)


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        (mma(shape(128, 16), MATRIX, MATRIX, rest="%yes"), "give the first product `accumulate=False` (a false enable"),
        (mma(shape(128, 16), "[%tmem+64]", MATRIX), "write it first"),
    ],
    ids=["accumulator", "operand"],
)
def test_only_an_unwritten_accumulator_is_cured_by_not_accumulating(code, hint):
    with pytest.raises(SimulationError, match=r"^uninitialised read") as caught:
        launch(begin(128) + code + finish() + end(128), **{**OPTIONS, "checks": True})
    assert caught.value.hint.startswith(hint)
