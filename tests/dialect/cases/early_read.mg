// A wait that leaves one group pending does not cover the latest.
// passes: accumulators
mg.kernel @"early_read"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %s = mg.smem {buffer = #mg.buffer<64x64xbf16, swizzle 128>, name = "s"}
  %true = mg.constant {value = true, dtype = bool}
  %acc = mg.wgmma.accumulator {shape = [64, 64], dtype = f32, name = "acc"}
  mg.wgmma.mma %acc, %s, %s, %true
  mg.wgmma.wait {pending = 1}
  %v = mg.wgmma.read %acc  // ! may still be writing it
}
