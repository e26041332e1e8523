"""Pieces of PTX for tensor memory. %tmem is the allocation, and %mine the same in the warp's own lanes."""

from tests.sim.kernels import CLUSTER_SYNC, wait

BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
WAIT_LD, WAIT_ST = "tcgen05.wait::ld.sync.aligned;", "tcgen05.wait::st.sync.aligned;"
DONE = "%smem+8"  # An mbarrier of one arrival. So is the one after it.
OTHER = "%smem+16"
TILES = 2048  # The shared address of what `TILE` names: dynamic shared memory starts at 1024.


def sync(blocks=1):
    return BEFORE + (CLUSTER_SYNC if blocks > 1 else "bar.sync 0;") + AFTER


def alloc(columns=128, blocks=1, place="%smem"):
    return f"tcgen05.alloc.cta_group::{blocks}.sync.aligned.shared::cta.b32 [{place}], {columns};"


def dealloc(columns=128, blocks=1, address="%tmem"):
    return f"tcgen05.dealloc.cta_group::{blocks}.sync.aligned.b32 {address}, {columns};"


def begin(columns=128, blocks=1):
    """%issuer is thread 0 of each block or pair, and %owner the warp that allocates."""
    return f""".reg .b32 %tmem, %mine, %rank; .reg .pred %issuer, %owner, %zero, %yes, %no;
        setp.lt.u32 %owner, %t, 32; setp.eq.u32 %zero, %t, 0; setp.eq.u32 %yes, 0, 0; not.pred %no, %yes;
        mov.u32 %rank, %cluster_ctarank; and.b32 %r1, %rank, {blocks - 1}; setp.eq.and.u32 %issuer, %r1, 0, %zero;
        @%zero mbarrier.init.shared.b64 [{DONE}], 1; @%zero mbarrier.init.shared.b64 [{OTHER}], 1;
        @%owner {alloc(columns, blocks)} {sync(blocks)}
        ld.shared.b32 %tmem, [%smem]; and.b32 %r1, %t, 96; shl.b32 %r1, %r1, 16; add.s32 %mine, %tmem, %r1;"""


def end(columns=128, blocks=1):
    return f"{sync(blocks)} @%owner {dealloc(columns, blocks)}"


def registers(count):
    return "{" + ", ".join(f"%acc{i}" for i in range(count)) + "}"


def ld(column=0, count=8):
    return f"tcgen05.ld.sync.aligned.32x32b.x{count}.b32 {registers(count)}, [%mine+{column}];"


def st(column=0, count=8):
    return f"tcgen05.st.sync.aligned.32x32b.x{count}.b32 [%mine+{column}], {registers(count)};"


def commit(barrier=DONE, blocks=1, by="%issuer"):
    """A pair's goes to both its blocks."""
    opcode = f"@{by} tcgen05.commit.cta_group::{blocks}.mbarrier::arrive::one.shared::cluster"
    if blocks == 1:
        return f"{opcode}.b64 [{barrier}];"
    return f"mov.b16 %rs1, 3; shl.b16 %rs1, %rs1, %rank; {opcode}.multicast::cluster.b64 [{barrier}], %rs1;"


def finish(barrier=DONE, blocks=1):
    return commit(barrier, blocks) + wait(barrier) + AFTER


def matrix_descriptor(offset=0, leading=128, stride=256, code=0):
    return (TILES + offset) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | 1 << 46 | code << 61


def instruction_descriptor(m, n, a=0, b=0, d=1, more=0):
    return d << 4 | a << 7 | b << 10 | n >> 3 << 17 | m >> 4 << 24 | more


def mma(descriptor, a, b, *, d=0, kind="f16", blocks=1, rest="%no", by="%issuer", name="mma"):
    """`a` is a descriptor, or an address in brackets."""
    return f"@{by} tcgen05.{name}.cta_group::{blocks}.kind::{kind} [%tmem+{d}], {a}, {b}, {descriptor}, {rest};"


def cp(column, descriptor, shape="128x256b", blocks=1, by="%issuer"):
    return f"@{by} tcgen05.cp.cta_group::{blocks}.{shape} [%tmem+{column}], {descriptor};"


def tensor_copy(blocks, rank=1):
    return f"cp.async.bulk.tensor.{rank}d.cta_group::{blocks}.shared::cluster.global.mbarrier::complete_tx::bytes"
