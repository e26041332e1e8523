#memory0 = #mg.memory<digits = [[[64, 128]], [[64, 2]]], swizzle = 0, alignment = 16, row_alignment = 16>
#memory1 = #mg.memory<digits = [], swizzle = 0, alignment = 16, row_alignment = 16>
#memory2 = #mg.memory<digits = [[[2147483392, 0]], [[64, 0]]], swizzle = 0, alignment = 16, row_alignment = 16>
#memory3 = #mg.memory<digits = [[[64, 128]], [[64, 2]]], swizzle = 128, alignment = 1024, row_alignment = 1024>
#memory4 = #mg.memory<digits = [[[64, 0]], [[64, 0]]], swizzle = 0, alignment = 16, row_alignment = 16>
#buffer0 = #mg.buffer<64x64xbf16, tile [64, 64], swizzle 128>
#layout0 = #mg.layout<registers = [[1], [2], [4]], lanes = [[8], [16], [32], [0], [0]], warps = []>
#layout1 = #mg.layout<registers = [[0, 1], [0, 2], [0, 4]], lanes = [[0, 8], [0, 16], [0, 32], [0, 0], [0, 0]], warps = []>
#layout2 = #mg.layout<registers = [[0, 1], [0, 2], [0, 4]], lanes = [[0, 8], [0, 16], [0, 32], [1, 0], [2, 0]], warps = [[4, 0], [8, 0]]>
#layout3 = #mg.layout<registers = [[0, 1], [8, 0]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = [[16, 0], [32, 0]]>
#layout4 = #mg.layout<registers = [[1, 0]], lanes = [[2, 0], [4, 0], [0, 1], [0, 2], [0, 4]], warps = []>
mg.kernel @"every_kind_of_copy_and_signal"(%0: !mg.ref<64x64xbf16, global, readonly, #memory0>, %1: !mg.ref<64x64xbf16, global, #memory0>) {version = 1, arch = "sm_90a", grid = [2, 1, 1], cluster = [2, 1, 1], warps = 4, names = ["x", "out"], buffers = [0, 1]} {
  %2 = mg.index_in_cluster {axis = 0} : i32
  %3 = mg.workspace {shape = [], dtype = i32, name = "flag"} : !mg.ref<i32, global, #memory1>
  %4 = mg.constant {value = 64, dtype = i32} : i32
  %5 = mg.subtract %4, %2 : i32
  %6 = mg.tma.descriptor %0, %5 {shape = [none, 64], strides = [64, 1], block = #buffer0, nan_fill = true, name = "view"} : !mg.ref<2147483392x64xbf16, described, readonly, #memory2>
  %7 = mg.smem {buffer = #buffer0, name = "smem@70"} : !mg.ref<64x64xbf16, shared, #memory3>
  %8 = mg.barrier {arrivals = 1, name = "barrier@70", count = 2} : !mg.barrier<2>
  %9 = mg.named_barrier {warps = 4, name = "gates", count = 2} : !mg.barrier<named, 2>
  %10 = mg.ref.slice %6 {starts = [0, 0], sizes = [64, 64]} : !mg.ref<64x64xbf16, described, readonly, #memory4>
  %11 = mg.constant {value = 0, dtype = i32} : i32
  %12 = mg.less %11, %2 : bool
  mg.tma.prefetch %10, %12
  %13 = mg.constant {value = 1, dtype = i32} : i32
  %14 = mg.subtract %13, %2 : i32
  %15 = mg.peer %7, %14 : !mg.ref<64x64xbf16, peer, #memory3>
  %16 = mg.constant {value = 1, dtype = i32} : i32
  %17 = mg.subtract %16, %2 : i32
  %18 = mg.peer %8, %17 : !mg.barrier<peer, 2>
  %19 = mg.constant {value = 0, dtype = i32} : i32
  %20 = mg.barrier.index %18, %19 : !mg.barrier<peer>
  mg.async_fence {covers_global = false, automatic = true}
  mg.tma.load %7, %15, %20 {multicast = none, bulk = true, arrive = false}
  %21 = mg.constant {value = 0, dtype = i32} : i32
  %22 = mg.barrier.index %8, %21 : !mg.barrier
  %23 = mg.constant {value = 8192, dtype = i32} : i32
  mg.barrier.expect %22, %23
  mg.barrier.arrive %22
  %24 = mg.constant {value = 0, dtype = i32} : i32
  %25 = mg.barrier.index %8, %24 : !mg.barrier
  %26 = mg.constant {value = 0, dtype = i32} : i32
  mg.barrier.wait %25, %26
  %27 = mg.constant {value = 1, dtype = i32} : i32
  %28 = mg.barrier.index %8, %27 : !mg.barrier
  %29 = mg.constant {value = 9, dtype = i32} : i32
  %30 = mg.iota {shape = [64], dtype = i32, axis = 0, layout = #layout0} : !mg.array<64xi32, #layout0>
  %31 = mg.broadcast %29 {shape = [64], layout = #layout0} : !mg.array<64xi32, #layout0>
  %32 = mg.less %30, %31 : !mg.array<64xbool, #layout0>
  %33 = mg.expand %32 {axes = [0]} : !mg.array<1x64xbool, #layout1>
  %34 = mg.broadcast %33 {shape = [64, 64], layout = #layout2} : !mg.array<64x64xbool, #layout2>
  mg.sync_threads {automatic = true}
  mg.cp_async.load %0, %7, %34, %28 {layout = #layout2, masked = true, commit = false}
  mg.cp_async.commit
  mg.cp_async.wait {pending = 0}
  %35 = mg.constant {value = 0, dtype = i32} : i32
  %36 = mg.barrier.index %9, %35 : !mg.barrier<named>
  mg.named_barrier.arrive %36
  %37 = mg.barrier.index %9, %2 : !mg.barrier<named>
  mg.named_barrier.wait %37
  mg.cluster_arrive
  %38 = mg.wgmma.accumulator {shape = [64, 64], dtype = f32, name = "accumulator@81"} : !mg.accumulator<!mg.array<64x64xf32, #layout3>>
  %39 = mg.constant {value = 0.0, dtype = f32} : f32
  %40 = mg.load %7 {layout = #layout3} : !mg.array<64x64xbf16, #layout3>
  %41 = mg.load %7 {layout = #layout4} : !mg.array<64x64xbf16, #layout4>
  %42 = mg.broadcast %39 {shape = [64, 64], layout = #layout3} : !mg.array<64x64xf32, #layout3>
  %43 = mg.mma %40, %41, %42 : !mg.array<64x64xf32, #layout3>
  mg.wgmma.write %38, %43
  mg.cluster_wait
  %44 = mg.constant {value = true, dtype = bool} : bool
  mg.async_fence {covers_global = false, automatic = true}
  mg.tma.store %7, %1, %44, %2 {reduce = "add", commit = false}
  mg.tma.commit
  mg.memory_fence {among = "cluster"}
  mg.atomic %3, %2 {update = "wait", fetch = false, order = "acquire"}
}
