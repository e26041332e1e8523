#memory0 = #mg.memory<digits = [[[64, 128]], [[64, 2]]], swizzle = 0, alignment = 16, row_alignment = 16>
#memory1 = #mg.tensor_memory<digits = [[[64, 262144]], [[64, 2]]], alignment = 32, row_alignment = 33554432, column_alignment = 8, copies = 64, packed = true>
#memory2 = #mg.memory<digits = [[[64, 128]], [[64, 2]]], swizzle = 128, alignment = 1024, row_alignment = 1024>
#memory3 = #mg.tensor_memory<digits = [[[32, 262144], [4, 4]], [[4, 1]]], alignment = 32, row_alignment = 33554432, column_alignment = 8, copies = 96, packed = true>
#memory4 = #mg.tensor_memory<digits = [[[128, 262144]], [[8, 4]]], alignment = 32, row_alignment = 33554432, column_alignment = 8, copies = 0, packed = true>
#memory5 = #mg.tensor_memory<digits = [[[16, 262144], [4, 8388608]], [[8, 4]]], alignment = 32, row_alignment = 33554432, column_alignment = 8, copies = 0, packed = false>
#memory6 = #mg.tensor_memory<digits = [[[64, 262144]], [[32, 4], [2, 16777216]]], alignment = 32, row_alignment = 33554432, column_alignment = 8, copies = 0, packed = true>
#memory7 = #mg.memory<digits = [[[8, 128]], [[32, 4]]], swizzle = 128, alignment = 1024, row_alignment = 1024, swizzle_unit = 32>
#memory8 = #mg.memory<digits = [[[32, 128]], [[64, 2]]], swizzle = 128, alignment = 1024, row_alignment = 1024>
#memory9 = #mg.memory<digits = [[[64, 2]], [[32, 128]]], swizzle = 128, alignment = 1024, row_alignment = 1024>
#buffer0 = #mg.tensor_buffer<shape = [64, 64], dtype = f32, split = 2, copies = 1, packed = true, holds_scales = false>
#buffer1 = #mg.buffer<8x32xf32, tile [8, 32], swizzle 128 unit 32>
#buffer2 = #mg.tensor_buffer<shape = [64, 64], dtype = bf16, split = 1, copies = 2, packed = true, holds_scales = false>
#buffer3 = #mg.buffer<64x64xbf16, tile [64, 64], swizzle 128>
#buffer4 = #mg.tensor_buffer<shape = [128, 4], dtype = e8m0, split = 1, copies = 4, packed = true, holds_scales = true>
#buffer5 = #mg.tensor_buffer<shape = [128, 8], dtype = f32, split = 1, copies = 1, packed = true, holds_scales = false>
#buffer6 = #mg.tensor_buffer<shape = [64, 8], dtype = bf16, split = 1, copies = 1, packed = false, holds_scales = false>
#layout0 = #mg.layout<registers = [], lanes = [[1, 0], [2, 0], [4, 0], [8, 0], [16, 0]], warps = []>
#layout1 = #mg.layout<registers = [[0, 1], [8, 0]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = [[16, 0], [32, 0]]>
#layout2 = #mg.layout<registers = [[0, 1], [0, 2], [0, 4], [0, 8], [0, 16]], lanes = [[1, 0], [2, 0], [4, 0], [8, 0], [16, 0]], warps = [[32, 0], [0, 32]]>
mg.kernel @"every_kind_of_tcgen05_op"(%0: !mg.ref<64x64xbf16, global, readonly, #memory0>, %1: !mg.ref<64x64xbf16, global, #memory0>) {version = 1, arch = "sm_100a", grid = [2, 1, 1], cluster = [2, 1, 1], warps = 4, names = ["x", "out"], buffers = [0, 1]} {
  %2 = mg.ring {buffers = [#buffer0, #buffer1], stages = 2, name = "ring"} : !mg.ring<2 x [#buffer0, #buffer1]>
  %3 = mg.tmem {buffer = #buffer2, name = "left"} : !mg.ref<64x64xbf16, tensor, #memory1>
  %4 = mg.smem {buffer = #buffer3, name = "tile"} : !mg.ref<64x64xbf16, shared, #memory2>
  %5 = mg.barrier {arrivals = 1, name = "done"} : !mg.barrier
  %6 = mg.tmem {buffer = #buffer4, name = "tmem@92"} : !mg.ref<128x4xe8m0, tensor, #memory3>
  %7 = mg.constant {value = 1.0, dtype = e8m0} : e8m0
  %8 = mg.broadcast %7 {shape = [128, 4], layout = #layout0} : !mg.array<128x4xe8m0, #layout0>
  mg.tcgen05.store %6, %8
  %9 = mg.tmem {buffer = #buffer5, name = "tmem@93"} : !mg.ref<128x8xf32, tensor, #memory4>
  %10 = mg.ref.reinterpret %9 {buffer = #buffer6} : !mg.ref<64x8xbf16, tensor, #memory5>
  %11 = mg.constant {value = 0.0, dtype = bf16} : bf16
  %12 = mg.broadcast %11 {shape = [64, 8], layout = #layout1} : !mg.array<64x8xbf16, #layout1>
  mg.tcgen05.store %10, %12
  mg.tcgen05.copy %4, %3 {collective = true}
  %13, %14, %15 = mg.ring.produce %2 : !mg.ref<64x64xf32, tensor, #memory6>, !mg.ref<8x32xf32, shared, #memory7>, !mg.barrier<slot>
  %16 = mg.ref.slice %4 {starts = [0, 0], sizes = [32, 64]} : !mg.ref<32x64xbf16, shared, #memory8>
  %17 = mg.ref.transpose %16 {axes = [1, 0]} : !mg.ref<64x32xbf16, shared, #memory9>
  %18 = mg.constant {value = false, dtype = bool} : bool
  mg.tcgen05.fence {after_sync = true, automatic = true}
  mg.tcgen05.mma %13, %3, %17, %18 {collective = true}
  mg.tcgen05.fence {after_sync = false, automatic = true}
  mg.ring.commit %2
  mg.tcgen05.commit %5 {collective = true, multicast = 1}
  %19, %20 = mg.ring.acquire %2 {scoped = true} : !mg.ref<64x64xf32, tensor, #memory6>, !mg.ref<8x32xf32, shared, #memory7>
  mg.tcgen05.fence {after_sync = true, automatic = true}
  %21 = mg.tcgen05.load %19 {layout = #layout2} : !mg.array<64x64xf32, #layout2>
  %22 = mg.cast %21 {dtype = bf16} : !mg.array<64x64xbf16, #layout2>
  mg.store %1, %22
  mg.tcgen05.fence {after_sync = false, automatic = true}
  mg.ring.release %2
}
