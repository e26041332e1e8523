// The block itself keeps the first of the 16.
// passes: named_barriers
mg.kernel @"too_many_named_barriers"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %many = mg.named_barrier {warps = 4, name = "many", count = 15}
  %more = mg.named_barrier {warps = 4, name = "more"}  // ! needs 17 named barriers
}
