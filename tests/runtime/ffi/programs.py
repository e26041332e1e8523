"""Two small kernels of 128 threads, each of which writes one float."""

_HEADER = """
.version 8.0
.target {target}
.address_size 64
"""

ADD_ONE = (
    _HEADER.format(target="sm_80")
    + """
.visible .entry add_one(.param .u64 x, .param .u64 out)
{
    .reg .b32 %r<1>;
    .reg .b64 %rd<3>;
    .reg .f32 %f<1>;
    ld.param.u64 %rd0, [x];
    ld.param.u64 %rd1, [out];
    mov.u32 %r0, %tid.x;
    mul.wide.u32 %rd2, %r0, 4;
    add.s64 %rd0, %rd0, %rd2;
    add.s64 %rd1, %rd1, %rd2;
    ld.global.f32 %f0, [%rd0];
    add.f32 %f0, %f0, 0f3F800000;
    st.global.f32 [%rd1], %f0;
    ret;
}
"""
)

# Copies the box of 512 bytes at the origin of a tensor map of rank 2.
COPY_BOX = (
    _HEADER.format(target="sm_90")
    + """
.visible .entry copy_box(.param .align 64 .b8 map[128], .param .u64 out)
{
    .shared .align 128 .b8 box[512];
    .shared .align 8 .b64 full;
    .reg .pred %p<2>;
    .reg .b32 %r<5>;
    .reg .b64 %rd<3>;
    .reg .f32 %f<1>;
    mov.u32 %r0, %tid.x;
    mov.u32 %r1, box;
    mov.u32 %r2, full;
    mov.u32 %r3, 0;
    mov.b64 %rd0, map;
    cvta.param.u64 %rd0, %rd0;
    setp.eq.u32 %p0, %r0, 0;
    @%p0 mbarrier.init.shared::cta.b64 [%r2], 1;
    fence.proxy.async.shared::cta;
    bar.sync 0;
    @%p0 mbarrier.arrive.expect_tx.shared::cta.b64 _, [%r2], 512;
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%r1], [%rd0, {%r3, %r3}], [%r2];
WAIT:
    mbarrier.try_wait.parity.shared::cta.b64 %p1, [%r2], 0;
    @!%p1 bra WAIT;
    mad.lo.u32 %r4, %r0, 4, %r1;
    ld.shared.f32 %f0, [%r4];
    ld.param.u64 %rd1, [out];
    mul.wide.u32 %rd2, %r0, 4;
    add.s64 %rd1, %rd1, %rd2;
    st.global.f32 [%rd1], %f0;
    ret;
}
"""
)
