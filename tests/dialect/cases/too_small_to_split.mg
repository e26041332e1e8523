// A warpgroup needs 64 rows and 8 columns.
// passes: partition
mg.kernel @"too_small_to_split"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 8, names = [], buffers = []} {
  %a = mg.smem {buffer = #mg.buffer<64x64xbf16, swizzle 128>, name = "a"}
  %b = mg.smem {buffer = #mg.buffer<8x64xbf16, swizzle 128>, name = "b"}
  %bt = mg.ref.transpose %b {axes = [1, 0]}
  %true = mg.constant {value = true, dtype = bool}
  mg.specialize {roles = [#mg.role<name = "multiply", warps = 4, copies = 1, registers = none, groups = 2>]} ({
  ^bb0(%copy):
    %acc = mg.wgmma.accumulator {shape = [64, 8], dtype = f32, name = "acc"}
    mg.wgmma.mma %acc, %a, %bt, %true  // ! has 64 rows, and each group needs a multiple of 64
  })
}
