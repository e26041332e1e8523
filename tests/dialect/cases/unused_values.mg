// Pure ops go, through chains and regions. An atomic stays, without its result.
// passes: dead_code
mg.kernel @"unused_values"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %s = mg.smem {buffer = #mg.buffer<i32>, name = "s"}
  %one = mg.constant {value = 1, dtype = i32}
  %two = mg.add %one, %one  // -
  mg.for %one, %one, %one ({
  ^bb0(%i):
    %three = mg.add %two, %i  // -
    %old = mg.atomic %s, %i {update = "add"}  // -
    // + mg.atomic %s, %i {update = "add", fetch = false}
  })
}
