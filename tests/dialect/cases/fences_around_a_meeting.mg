// A barrier orders uses of tensor memory only with a fence on each side. A commit serves as the first.
// passes: tensor_fences
mg.kernel @"fences_around_a_meeting"() {version = 1, arch = "sm_100a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %s = mg.smem {buffer = #mg.buffer<128x32xf32, swizzle 128>, name = "s"}
  %t = mg.tmem {buffer = #mg.tensor_buffer<shape = [128, 32], dtype = f32, split = 1, copies = 1, packed = true, holds_scales = false>, name = "t"}
  %done = mg.barrier {arrivals = 1, name = "done"}
  mg.tcgen05.copy %s, %t
  // + mg.tcgen05.fence {after_sync = false, automatic = true}
  mg.sync_threads
  // + mg.tcgen05.fence {after_sync = true, automatic = true}
  mg.tcgen05.copy %s, %t
  mg.tcgen05.commit %done
  mg.sync_threads
}
