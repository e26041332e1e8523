// The tensor cores read through the async proxy.
// passes: hazards
mg.kernel @"fence_before_wgmma"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %s = mg.smem {buffer = #mg.buffer<64x64xbf16, swizzle 128>, name = "s"}
  %first = mg.ref.slice %s {starts = [0, 0], sizes = [none, none]}
  %one = mg.constant {value = 1.0, dtype = bf16}
  %true = mg.constant {value = true, dtype = bool}
  %acc = mg.wgmma.accumulator {shape = [64, 64], dtype = f32, name = "acc"}
  mg.store %first, %one
  // + mg.async_fence {covers_global = false, automatic = true}
  // + mg.sync_threads {automatic = true}
  mg.wgmma.mma %acc, %s, %s, %true
}
