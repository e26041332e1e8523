// Other threads read what is stored, and the next trip stores over what they read.
// passes: hazards
#rows = #mg.layout<registers = [], lanes = [[1], [2], [4], [8], [16]], warps = [[32], [64]]>
#swapped = #mg.layout<registers = [], lanes = [[1], [2], [4], [8], [16]], warps = [[64], [32]]>
mg.kernel @"exchange_in_a_loop"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %s = mg.smem {buffer = #mg.buffer<128xi32>, name = "s"}
  %v = mg.iota {shape = [128], dtype = i32, axis = 0, layout = #rows}
  %zero = mg.constant {value = 0, dtype = i32}
  %four = mg.constant {value = 4, dtype = i32}
  %one = mg.constant {value = 1, dtype = i32}
  mg.for %zero, %four, %one ({
  ^bb0(%i):
    // + mg.sync_threads {automatic = true}
    mg.store %s, %v
    %mine = mg.load %s {layout = #rows}
    // + mg.sync_threads {automatic = true}
    %theirs = mg.load %s {layout = #swapped}
  })
}
