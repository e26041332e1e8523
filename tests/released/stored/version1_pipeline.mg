#memory0 = #mg.memory<digits = [[[64, 128]], [[64, 2]]], swizzle = 0, alignment = 16, row_alignment = 16>
#memory1 = #mg.memory<digits = [[[64, 128]], [[64, 2]]], swizzle = 128, alignment = 1024, row_alignment = 1024>
#memory2 = #mg.memory<digits = [[[64, 2]], [[64, 128]]], swizzle = 128, alignment = 1024, row_alignment = 1024>
#buffer0 = #mg.buffer<64x64xbf16, tile [64, 64], swizzle 128>
#layout0 = #mg.layout<registers = [[0, 1], [8, 0]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = [[16, 0], [32, 0]]>
mg.kernel @"every_kind_of_step_in_a_pipeline"(%0: !mg.ref<64x64xbf16, global, readonly, #memory0>, %1: !mg.ref<64x64xbf16, global, #memory0>) {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 5, names = ["x", "out"], buffers = [0, 1]} {
  %2 = mg.ring {buffers = [#buffer0], stages = 2, name = "ring"} : !mg.ring<2 x [#buffer0]>
  mg.specialize {roles = [#mg.role<name = "multiply", warps = 4, copies = 1, registers = none>, #mg.role<name = "fetch", warps = 1, copies = 1, registers = none>]} ({
  ^bb0(%3: i32):
    %4 = mg.wgmma.accumulator {shape = [64, 64], dtype = f32, name = "acc"} : !mg.accumulator<!mg.array<64x64xf32, #layout0>>
    %5 = mg.constant {value = 0, dtype = i32} : i32
    %6 = mg.constant {value = 3, dtype = i32} : i32
    %7 = mg.constant {value = 1, dtype = i32} : i32
    mg.for %5, %6, %7 ({
    ^bb0(%8: i32):
      %9 = mg.ring.acquire %2 {scoped = false} : !mg.ref<64x64xbf16, shared, #memory1>
      %10 = mg.ref.transpose %9 {axes = [1, 0]} : !mg.ref<64x64xbf16, shared, #memory2>
      %11 = mg.constant {value = 0, dtype = i32} : i32
      %12 = mg.less %11, %8 : bool
      mg.wgmma.mma %4, %9, %10, %12
      mg.wgmma.wait {pending = 1}
      mg.while ({
        %13 = mg.ring.held %2 : i32
        %14 = mg.constant {value = 1, dtype = i32} : i32
        %15 = mg.less %14, %13 : bool
        mg.yield %15
      }, {
        mg.ring.release %2
      })
    })
    mg.wgmma.wait {pending = 0}
    mg.ring.release %2
    %16 = mg.wgmma.read %4 : !mg.array<64x64xf32, #layout0>
    %17 = mg.cast %16 {dtype = bf16} : !mg.array<64x64xbf16, #layout0>
    mg.store %1, %17
  }, {
  ^bb0(%18: i32):
    %19 = mg.constant {value = 0, dtype = i32} : i32
    %20 = mg.constant {value = 3, dtype = i32} : i32
    %21 = mg.constant {value = 1, dtype = i32} : i32
    mg.for %19, %20, %21 ({
    ^bb0(%22: i32):
      %23, %24 = mg.ring.produce %2 : !mg.ref<64x64xbf16, shared, #memory1>, !mg.barrier<slot>
      %25 = mg.constant {value = 3, dtype = i32} : i32
      %26 = mg.less %22, %25 : bool
      mg.if %26 ({
        mg.tma.load %0, %23, %24 {multicast = none}
      }, {
      })
      mg.ring.commit %2
    })
    mg.ring.drain %2
    mg.tma.store_wait {pending = 0, reads_only = false}
  })
}
