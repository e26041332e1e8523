#memory0 = #mg.memory<digits = [[[32, 4]]], swizzle = 0, alignment = 16, row_alignment = 16>
#memory1 = #mg.memory<digits = [], swizzle = 0, alignment = 16, row_alignment = 16>
#layout0 = #mg.layout<registers = [], lanes = [[1], [2], [4], [8], [16]], warps = []>
#layout1 = #mg.layout<registers = [], lanes = [[], [], [], [], []], warps = []>
mg.kernel @"scale"(%0: !mg.ref<32xf32, global, readonly, #memory0>, %1: !mg.ref<f32, global, readonly, #memory1>, %2: !mg.ref<32xf32, global, #memory0>) {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 1, names = ["x", "by", "out"], buffers = [0, 1, 2], batch = [5, 3], batch_axes = [[1], [0], [0, 1]]} {
  mg.profile.start {marks = 8, blocks = 2}
  mg.profile.mark {region = "all of it", enters = true}
  %3 = mg.load %0 {layout = #layout0} : !mg.array<32xf32, #layout0>
  %4 = mg.load %1 {layout = #layout1} : f32
  %5 = mg.broadcast %4 {shape = [32], layout = #layout0} : !mg.array<32xf32, #layout0>
  %6 = mg.multiply %3, %5 : !mg.array<32xf32, #layout0>
  mg.store %2, %6
  mg.profile.mark {region = "all of it", enters = false}
  mg.profile.finish
}
